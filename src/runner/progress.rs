//! Shows that the run is alive: a bar on a terminal, an occasional line elsewhere.

use std::collections::HashSet;
use std::io::IsTerminal;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use indicatif::{HumanDuration, ProgressBar, ProgressStyle};

use crate::text;

const LINE_INTERVAL: Duration = Duration::from_secs(10);
const REDRAW_INTERVAL: Duration = Duration::from_secs(1);

pub struct Progress {
    bar: ProgressBar,
    doing: Arc<Mutex<(String, Instant)>>,
    warned: HashSet<String>,
    /// Dropping it ends the drawing thread.
    _alive: Sender<()>,
}

impl Progress {
    /// Drawing happens on a thread of its own, so that a slow terminal delays no measurement.
    pub fn start() -> Self {
        let on_terminal = std::io::stderr().is_terminal();
        let bar = if on_terminal { ProgressBar::new(0) } else { ProgressBar::hidden() };
        bar.set_length(0);
        bar.set_style(ProgressStyle::with_template("{bar:24} {wide_msg}").expect("the template is valid"));
        let doing = Arc::new(Mutex::new((String::new(), Instant::now())));
        let (alive, ended) = mpsc::channel();
        let (drawn, shown, began) = (bar.clone(), Arc::clone(&doing), Instant::now());
        std::thread::spawn(move || {
            let interval = if on_terminal { REDRAW_INTERVAL } else { LINE_INTERVAL };
            while ended.recv_timeout(interval) == Err(RecvTimeoutError::Timeout) {
                let Ok((what, since)) = shown.lock().map(|doing| doing.clone()) else { return };
                let state = state(drawn.position(), drawn.length().unwrap_or(0), began.elapsed());
                let line = format!("{state}: {} ({} s)", text::printable(&what), since.elapsed().as_secs());
                if on_terminal { drawn.set_message(line) } else { text::note(&line) }
            }
        });
        Self { bar, doing, warned: HashSet::new(), _alive: alive }
    }

    pub fn expect(&self, work: u64) {
        self.bar.inc_length(work);
    }

    pub fn advance(&self, work: u64) {
        self.bar.inc(work);
    }

    pub fn doing(&self, what: String) {
        if let Ok(mut doing) = self.doing.lock() {
            *doing = (what, Instant::now());
        }
    }

    pub fn note(&self, message: &str) {
        self.bar.suspend(|| text::note(message));
    }

    /// Shows the first of these warnings that has not been shown yet.
    pub fn warn_once(&mut self, warnings: impl IntoIterator<Item = String>) {
        if let Some(warning) = warnings.into_iter().find(|warning| self.warned.insert(warning.clone())) {
            self.note(&format!("warning: {warning}"));
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}

/// The time left is extrapolated from the whole run so far, since single cases differ too much.
fn state(done: u64, total: u64, elapsed: Duration) -> String {
    let percent = (100 * done).checked_div(total).unwrap_or(0);
    match done {
        0 => format!("{percent}%"),
        _ => format!(
            "{percent}%, about {} left",
            HumanDuration(elapsed.mul_f64(total.saturating_sub(done) as f64 / done as f64))
        ),
    }
}
