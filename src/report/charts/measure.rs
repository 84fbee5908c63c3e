//! The figures that charts draw, each with its words and its axis.

use super::plot::{Axis, Spacing};
use crate::document::Sheet;
use crate::model::Cell;
use crate::report::view::View;
use crate::verdict::figures::{self, Figure};
use crate::verdict::{case_title, flag_names, number};

pub struct Measure {
    pub key: &'static str,
    pub title: &'static str,
    pub unit: &'static str,
    pub reading: &'static str,
    /// Lower is better, and figures span decades.
    pub is_time: bool,
    pub figure: Figure,
}

pub const DECODE: Measure = Measure {
    key: "decode",
    title: "Decode rate",
    unit: "tok/s",
    reading: "Tokens generated a second, from the first output to the last. Higher is better.",
    is_time: false,
    figure: figures::DECODE,
};

pub const PREFILL: Measure = Measure {
    key: "prefill",
    title: "Prefill rate",
    reading: "Prompt tokens over the time to the first token. Higher is better.",
    figure: figures::PREFILL,
    ..DECODE
};

pub const TTFT: Measure = Measure {
    key: "ttft",
    title: "Time to first token",
    unit: "seconds",
    reading: "From sending the request to its first output. Lower is better.",
    is_time: true,
    figure: figures::TTFT,
};

pub const ACCEPTANCE: Measure = Measure {
    key: "acceptance",
    title: "Acceptance length",
    unit: "tokens a step",
    reading: "Tokens gained in each decode step. Without drafting it is 1.",
    is_time: false,
    figure: figures::ACCEPTANCE_LENGTH,
};

impl Measure {
    pub fn heading(&self) -> String {
        format!("{}, {}", self.title, self.unit)
    }

    pub fn axis(&self) -> Axis {
        Axis::new(&self.heading(), if self.is_time { Spacing::Log } else { Spacing::Linear })
    }

    pub fn is_acceptance(&self) -> bool {
        self.key == ACCEPTANCE.key
    }

    /// Whether these cells hold anything worth drawing.
    pub fn applies(&self, cells: &[&Cell]) -> bool {
        let floor = if self.is_acceptance() { 1.0 } else { 0.0 };
        cells.iter().any(|cell| self.figure.of(cell) > Some(floor))
    }

    pub fn table(&self, view: &View, cells: &[&Cell]) -> Sheet {
        let line = |cell: &&Cell| {
            let accepted = number::percent(cell.figures.acceptance_rate.filter(|_| self.is_acceptance()));
            let prompt = number::integer(cell.figures.prompt_tokens);
            vec![
                view.full_name(&cell.arm),
                case_title(cell),
                prompt,
                self.figure.shown(cell),
                accepted,
                flag_names(&cell.flags.clone()),
            ]
        };
        let heading = if self.is_time { self.title.to_owned() } else { self.heading() };
        Sheet::of_rows(&["Arm", "Case", "Prompt tokens", &heading, "Drafts accepted", "Flags"], cells.iter().map(line))
    }
}
