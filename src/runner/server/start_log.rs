//! Follows a server's output while it starts. Some engines tell only there that they have given up.

use tokio::sync::mpsc::{self, UnboundedReceiver};

use crate::plan::Redactor;
use crate::preset::Pattern;
use crate::runner::arm::Launcher;
use crate::text;

/// The latest output is kept up to this size. Before it may come hours of a download's progress bar.
const KEPT_BYTES: usize = 256 << 10;
const CAUSE_CHARS: usize = 500;

pub enum Trouble {
    /// The engine's own words for why its model did not load.
    Failed(String),
    /// The context exceeded the model's window, and the launcher now asks for less.
    ContextLowered,
}

pub struct StartLog<'a> {
    launcher: &'a Launcher,
    lines: UnboundedReceiver<String>,
    text: String,
    /// Dropped at its first match, which is of the model. A later one may be of its drafter.
    window: Option<Pattern>,
    trouble: Option<Trouble>,
}

impl<'a> StartLog<'a> {
    /// Also returns the function through which each line must pass on its way to the log's file.
    pub fn new(
        launcher: &'a Launcher,
        window: Option<Pattern>,
        redactor: Redactor,
    ) -> (Self, impl Fn(&str) -> String + Send + use<>) {
        let (sender, lines) = mpsc::unbounded_channel();
        let copy = move |line: &str| {
            let line = redactor.text(line);
            // Nobody listens once the server is up.
            let _ = sender.send(line.clone());
            line
        };
        (Self { launcher, lines, text: String::new(), window, trouble: None }, copy)
    }

    pub async fn until_trouble(&mut self) {
        while self.trouble.is_none() {
            match self.lines.recv().await {
                Some(line) => self.read(&line),
                None => std::future::pending().await,
            }
        }
    }

    /// The output so far, and any trouble in it.
    pub fn finish(mut self) -> (String, Option<Trouble>) {
        self.lines.close();
        while let Ok(line) = self.lines.try_recv() {
            self.read(&line);
        }
        (self.text, self.trouble)
    }

    pub fn look_for_window(&mut self, said: &str) {
        if let Some(window) = self.window.as_ref().and_then(|pattern| pattern.find(said)?.parse().ok()) {
            self.window = None;
            if self.launcher.lower_context(window) {
                self.trouble = Some(Trouble::ContextLowered);
            }
        }
    }

    fn read(&mut self, line: &str) {
        self.text.extend([line, "\n"]);
        if self.text.len() > 2 * KEPT_BYTES {
            self.text.drain(..self.text.floor_char_boundary(self.text.len() - KEPT_BYTES));
        }
        self.look_for_window(line);
        if self.trouble.is_none() {
            let cause = self.launcher.preset.startup.failure.iter().find_map(|pattern| pattern.find(line));
            self.trouble = cause.map(|cause| Trouble::Failed(text::shorten(cause, CAUSE_CHARS)));
        }
    }
}
