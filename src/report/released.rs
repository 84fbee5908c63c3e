//! The functions of the first release, which take an [`Input`]. Each is a thin call to a [`Report`].

use std::borrow::Cow;
use std::fmt;
use std::path::Path;

use anyhow::Result;
use clap::ValueEnum;

use super::embed::Host;
use super::subject::{self, Subject};
use super::{Input, Options, Report, format};

/// The formats of the first release. Callers match on it, so newer ones are offered by `bench report` alone.
#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Format {
    Table,
    Json,
    Csv,
    #[value(alias = "md")]
    Markdown,
    Html,
    Svg,
    Badge,
    Claims,
    Sentences,
    Tasks,
    Matrix,
    Context,
    Load,
    Single,
}

impl Format {
    /// The format that a file's extension names.
    pub fn of_file(path: &Path) -> Option<Self> {
        Self::from_str(&format::Format::of_file(path)?.to_string(), false).ok()
    }

    pub fn is_published(self) -> bool {
        self.today().is_published()
    }

    pub(crate) fn today(self) -> format::Format {
        ValueEnum::from_str(&self.to_string(), false).expect("no format is ever removed")
    }
}

impl fmt::Display for Format {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.to_possible_value().map_or(Ok(()), |value| out.write_str(value.get_name()))
    }
}

fn report(inputs: &[Input], private: bool) -> Report<'_> {
    Report::of_subjects(inputs.iter().map(Subject::of_input).collect(), private)
}

/// For the formats that every input suits.
fn always(inputs: &[Input], format: Format) -> String {
    render(inputs, format, &Options::default()).expect("this format reads no file and refuses no input")
}

pub fn render(inputs: &[Input], format: Format, options: &Options) -> Result<String> {
    report(inputs, options.private).render(format.today(), options)
}

/// What the user should hear that the file cannot say: the choices made for them, and a bare array's doubts.
pub fn caveats(inputs: &[Input], format: Format, options: &Options) -> Vec<String> {
    report(inputs, options.private).caveats(format.today(), options)
}

/// The inputs as a report may show them.
pub fn shown(inputs: &[Input], private: bool) -> Cow<'_, [Input]> {
    if private { inputs.iter().cloned().map(made_private).collect() } else { inputs.into() }
}

fn made_private(mut input: Input) -> Input {
    match &mut input {
        Input::Run { run, summary } => {
            subject::hide_texts(summary);
            subject::hide_commands_and_reasons(summary);
            for manifest in run.parts.iter_mut().map(|part| &mut part.manifest).chain([&mut run.manifest]) {
                manifest.cases.iter_mut().for_each(|case| case.expect = None);
                manifest.arms.iter_mut().for_each(|arm| subject::hide(&mut arm.errors));
            }
        }
        Input::Imported { file, .. } => subject::hide_in_file(file),
    }
    input
}

impl Host<'_> {
    /// A report in the form that keeps it text in this kind of file.
    pub fn render(&self, inputs: &[Input], format: Format, options: &Options) -> Result<String> {
        report(inputs, options.private).embedded(self, format.today(), options)
    }
}

pub mod badge {
    use super::{Format, Input};

    /// The headline claim as a badge for a README.
    pub fn svg(inputs: &[Input]) -> String {
        super::always(inputs, Format::Badge)
    }
}

pub mod chart {
    use super::{Format, Input, Options, Result};
    pub use crate::report::charts::Chart;

    /// Every chart that the inputs have data for.
    pub fn all(inputs: &[Input]) -> Result<Vec<Chart>> {
        super::report(inputs, false).charts()
    }

    /// One chart as a file. With no name it is the first.
    pub fn svg(inputs: &[Input], name: Option<&str>) -> Result<String> {
        super::render(inputs, Format::Svg, &Options { chart: name.map(str::to_owned), ..Options::default() })
    }
}

pub mod claims {
    use super::{Format, Input, Options, Result};
    pub use crate::findings::{Conditions, Count, Extreme, Figures, LeftOut};
    pub use crate::report::claim::{Claim, Verdict, Withheld};

    /// Every claim as JSON. The first is the headline.
    pub fn json(inputs: &[Input]) -> Result<String> {
        super::render(inputs, Format::Claims, &Options::default())
    }

    /// A paragraph for each claim.
    pub fn sentences(inputs: &[Input]) -> String {
        super::always(inputs, Format::Sentences)
    }
}

pub mod html {
    use super::{Format, Input, Options, Result};

    /// With `private`, prompts and outputs are left out.
    pub fn page(inputs: &[Input], private: bool) -> Result<String> {
        super::render(inputs, Format::Html, &Options { private, ..Options::default() })
    }
}

pub mod published {
    pub use crate::formats::{
        Context, Extras, Load, Matrix, Published, Single, Tasks, context, load, matrix, single, tasks,
    };
}

pub mod table {
    use crate::model::{FullSummary, Summary};
    use crate::report::{Terminal, after_run};

    /// A summary alone holds no verdict on the text, so this table has none.
    pub fn render(summary: &Summary, colour: bool) -> String {
        let full = FullSummary { summary: summary.clone(), ..FullSummary::default() };
        after_run(full, false, Terminal { colour, ..Terminal::default() })
    }
}
