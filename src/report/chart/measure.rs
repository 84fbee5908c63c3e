//! The figures that charts draw, each with its words and its axis.

use super::plot::{Axis, Spacing};
use crate::model::Cell;
use crate::report::number;
use crate::report::view::{Sheet, View, case_title, flag_names};

pub struct Measure {
    pub key: &'static str,
    pub title: &'static str,
    pub unit: &'static str,
    pub reading: &'static str,
    /// Lower is better, and figures span decades.
    pub is_time: bool,
    pub of: fn(&Cell) -> Option<f64>,
    pub show: fn(Option<f64>) -> String,
}

pub const DECODE: Measure = Measure {
    key: "decode",
    title: "Decode rate",
    unit: "tok/s",
    reading: "Tokens generated a second, from the first output to the last. Higher is better.",
    is_time: false,
    of: |cell| cell.figures.decode_tok_s,
    show: number::rate,
};

pub const PREFILL: Measure = Measure {
    key: "prefill",
    title: "Prefill rate",
    reading: "Prompt tokens over the time to the first token. Higher is better.",
    of: |cell| cell.figures.prefill_tok_s,
    ..DECODE
};

pub const TTFT: Measure = Measure {
    key: "ttft",
    title: "Time to first token",
    unit: "seconds",
    reading: "From sending the request to its first output. Lower is better.",
    is_time: true,
    of: |cell| cell.figures.ttft_s,
    show: number::seconds,
};

pub const ACCEPTANCE: Measure = Measure {
    key: "acceptance",
    title: "Acceptance length",
    unit: "tokens a step",
    reading: "Tokens gained in each decode step. Without drafting it is 1.",
    is_time: false,
    of: |cell| cell.figures.acceptance_length,
    show: number::decimal,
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
        cells.iter().any(|cell| (self.of)(cell) > Some(floor))
    }

    pub fn table(&self, view: &View, cells: &[&Cell]) -> Sheet {
        let line = |cell: &&Cell| {
            let accepted = number::percent(cell.figures.acceptance_rate.filter(|_| self.is_acceptance()));
            let prompt = number::integer(cell.figures.prompt_tokens);
            vec![
                view.full_name(&cell.arm),
                case_title(cell),
                prompt,
                (self.show)((self.of)(cell)),
                accepted,
                flag_names(&cell.flags),
            ]
        };
        let heading = if self.is_time { self.title.to_owned() } else { self.heading() };
        Sheet::new(&["Arm", "Case", "Prompt tokens", &heading, "Drafts accepted", "Flags"], cells.iter().map(line))
    }
}
