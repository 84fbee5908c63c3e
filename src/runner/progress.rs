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
    outlook: Arc<Mutex<Outlook>>,
    warned: HashSet<String>,
    /// Dropping it ends the drawing thread.
    _alive: Sender<()>,
}

/// What bears on the time left, beside the share of the work that is done.
#[derive(Debug, Clone, Copy, Default)]
pub struct Outlook {
    /// The starts of servers that are planned, those that are done, and the time that these took.
    pub starts: u32,
    pub started: u32,
    pub starting: Duration,
    pub deadline: Option<Instant>,
    /// In a series, about how many such runs are to follow.
    pub runs_ahead: usize,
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
        let outlook = Arc::new(Mutex::new(Outlook::default()));
        let foreseen = Arc::clone(&outlook);
        let (drawn, shown, began) = (bar.clone(), Arc::clone(&doing), Instant::now());
        std::thread::spawn(move || {
            let interval = if on_terminal { REDRAW_INTERVAL } else { LINE_INTERVAL };
            while ended.recv_timeout(interval) == Err(RecvTimeoutError::Timeout) {
                let Ok((what, since)) = shown.lock().map(|doing| doing.clone()) else { return };
                let Ok(outlook) = foreseen.lock().map(|outlook| *outlook) else { return };
                let state = state(drawn.position(), drawn.length().unwrap_or(0), began.elapsed(), outlook);
                let line = format!("{state}: {} ({} s)", text::printable(&what), since.elapsed().as_secs());
                if on_terminal { drawn.set_message(line) } else { text::note(&line) }
            }
        });
        Self { bar, doing, outlook, warned: HashSet::new(), _alive: alive }
    }

    pub fn expect(&self, work: u64) {
        self.bar.inc_length(work);
    }

    /// Takes this for the work that is left, whatever was expected before.
    pub fn expect_only(&self, work: u64) {
        self.bar.set_length(self.bar.position() + work);
    }

    pub fn foresee(&self, change: impl FnOnce(&mut Outlook)) {
        if let Ok(mut outlook) = self.outlook.lock() {
            change(&mut outlook);
        }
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
fn state(done: u64, total: u64, elapsed: Duration, outlook: Outlook) -> String {
    if done == 0 {
        return "0%".to_owned();
    }
    let working = elapsed.saturating_sub(outlook.starting).mul_f64(total.saturating_sub(done) as f64 / done as f64);
    let starting = outlook.starting / outlook.started.max(1) * outlook.starts.saturating_sub(outlook.started);
    let allowed = outlook.deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
    let left = allowed.filter(|allowed| !allowed.is_zero()).unwrap_or(Duration::MAX).min(working + starting);
    let percent = (100.0 * elapsed.div_duration_f64(elapsed + left)) as u32;
    let state = format!("{percent}%, about {} left", HumanDuration(left));
    if outlook.runs_ahead == 0 {
        return state;
    }
    format!(
        "{state}, and {} for the whole series",
        HumanDuration(left + (elapsed + left).mul_f64(outlook.runs_ahead as f64))
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_time_left_counts_the_starts_and_the_runs_that_are_to_come() {
        let minutes = |n: u64| Duration::from_secs(60 * n);
        let loaded = Outlook { starts: 2, started: 2, starting: minutes(9), ..Outlook::default() };
        assert_eq!(state(1, 11, minutes(10), loaded), "50%, about 10 minutes left");
        assert_eq!(state(1, 11, minutes(10), Outlook { starts: 4, ..loaded }), "34%, about 19 minutes left");
        assert!(
            state(1, 11, minutes(10), Outlook { runs_ahead: 2, ..loaded }).ends_with("50 minutes for the whole series")
        );
    }
}
