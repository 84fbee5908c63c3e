//! What a user sees on stderr during slow steps.

use std::io::Write;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// One line, which also reaches a log where bars do not. A closed stderr is no reason to stop.
pub(super) fn note(line: &str) {
    let _ = writeln!(std::io::stderr(), "{line}");
}

/// A bar over `total` bytes, drawn only on a terminal and erased when dropped.
pub(super) fn bytes(verb: &'static str, total: u64) -> ProgressBar {
    let style = ProgressStyle::with_template("{msg} {wide_bar} {bytes}/{total_bytes}, {bytes_per_sec}, {eta} left")
        .expect("the template is valid");
    ProgressBar::new(total).with_style(style).with_message(verb).with_finish(ProgressFinish::AndClear)
}
