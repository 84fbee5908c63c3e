//! What a user sees on stderr during slow steps.

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// A bar over `total` bytes, drawn only on a terminal and erased when dropped.
pub(super) fn bytes(verb: &'static str, total: u64) -> ProgressBar {
    let style = ProgressStyle::with_template("{msg} {wide_bar} {bytes}/{total_bytes}, {bytes_per_sec}, {eta} left")
        .expect("the template is valid");
    ProgressBar::new(total).with_style(style).with_message(verb).with_finish(ProgressFinish::AndClear)
}
