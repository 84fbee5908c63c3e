//! A report of ours against its runs. Its stamp says how to write it again.
//!
//! Only the version that wrote a report can write its words and drawings again, so no other vouches for them.

use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::Value;

use super::data::{Data, Way, oldest_definitions};
use super::earlier::{self, Compared};
use super::{Findings, difference, first_difference};
use crate::analysis::Definitions;
use crate::report::embed::{Host, Slot};
use crate::report::format::Format;
use crate::report::raster::{self, Picture};
use crate::report::{Options, Presentation, Report, Source, Stamp, Terminal, UnknownStamp, VERSION};
use crate::text::count;

/// What the reports were written from.
pub struct Inputs {
    pub paths: Vec<PathBuf>,
    pub sources: Vec<Source>,
}

/// A report as someone states it.
struct Stated<'a> {
    text: &'a str,
    file: &'a Path,
    /// Where it stands, if between markers.
    slot: Option<(&'a Host<'a>, &'a Slot)>,
    inputs: &'a Inputs,
}

pub fn report(file: &Path, inputs: &Inputs) -> Result<Findings> {
    let mut findings = Findings::about(file);
    if raster::is_png(file) {
        // A PNG holds the drawing that it was made from. That is checked first, so that no stranger's is ever drawn.
        let picture = Picture::read(file)?;
        Stated { text: &picture.source, file, slot: None, inputs }.check("picture", &mut findings)?;
        if findings.hold() && findings.unchecked.is_none() {
            findings.mismatches.extend(picture.difference_from(&picture.source));
        }
        return Ok(findings);
    }
    let host = Host::read(file)?;
    let whole = Stated { text: host.text(), file, slot: None, inputs };
    // Only a file that is no report as a whole is searched for markers: a prompt may quote one.
    let is_a_report = whole.json().is_some() || whole.stamp().is_some() || Data::parse(whole.text).is_some();
    let slots = if is_a_report { Vec::new() } else { host.slots()? };
    if slots.is_empty() {
        return whole.check("report", &mut findings).map(|()| findings);
    }
    for slot in &slots {
        Stated { text: &host.content(slot), file, slot: Some((&host, slot)), inputs }.check("report", &mut findings)?;
    }
    findings.confirmed =
        format!("every figure of {} between markers follows from the run", count(slots.len(), "report"));
    findings.note("the text outside the markers was not checked");
    Ok(findings)
}

impl Stated<'_> {
    fn json(&self) -> Option<Value> {
        serde_json::from_str(self.text).ok().filter(|_| self.slot.is_none())
    }

    fn stamp(&self) -> Option<Result<Stamp, UnknownStamp>> {
        self.json().map_or_else(|| Stamp::of_text(self.text), |json| Stamp::of_json(&json))
    }

    /// A picture's drawing and a README's lines are words, whatever they look like.
    fn data(&self) -> Option<Data> {
        Data::parse(self.text).filter(|_| self.slot.is_none() && !raster::is_png(self.file))
    }

    fn check(&self, noun: &str, findings: &mut Findings) -> Result<()> {
        let (sources, data) = (&self.inputs.sources, self.data());
        let confirm = |format: Format| format!("every figure of this {format} {noun} follows from the run");
        let stamp = match (self.stamp(), &data) {
            (Some(Ok(stamp)), _) => stamp,
            (Some(Err(unknown)), _) if unknown.version == VERSION => {
                findings.mismatches.push(unknown.to_string());
                return Ok(());
            }
            (Some(Err(unknown)), _) => return self.cannot_check(unknown.to_string(), None, findings),
            (None, Some(data)) => {
                findings.confirmed = confirm(data.format);
                data.check(data.unstamped_ways(sources), sources, findings);
                return Ok(());
            }
            (None, None) => return self.cannot_check(NO_STAMP.to_owned(), None, findings),
        };
        findings.confirmed = confirm(stamp.format);
        let mut report = match Report::new(sources, Definitions::TODAY, stamp.private, stamp.presentation.clone()) {
            Ok(report) => report,
            Err(error) => {
                findings.mismatches.push(first_line(&error));
                return Ok(());
            }
        };
        report.terminal = stamp.width.map_or_else(Terminal::default, Terminal::of_width);
        let selection = data.as_ref().map(Data::selection).unwrap_or_default();
        let options = Options { chart: stamp.chart.clone(), selection: selection.clone(), ..Options::default() };
        let is_earlier =
            earlier::is_release(&stamp.version, stamp.definitions) && stamp.definitions >= oldest_definitions(sources);

        if report.stamp(stamp.format, &options).is_none_or(|ours| ours.sources != stamp.sources) {
            findings.mismatches.push(OTHER_SOURCES.to_owned());
        } else if stamp.version == VERSION {
            self.compare(&report, stamp.format, &options, findings);
            findings.remark_on_authors_words(&stamp.presentation);
        } else if let Some(data) = data.filter(|data| is_earlier && data.format == stamp.format) {
            let Stamp { definitions, private: is_private, presentation, .. } = stamp;
            data.check(vec![Way { definitions, is_earlier, is_private, presentation, selection }], sources, findings);
        } else {
            self.cannot_check(of_another_version(&stamp), Some(&stamp), findings)?;
        }
        Ok(())
    }

    /// JSON is compared field by field, and other text line by line.
    fn compare(&self, report: &Report, format: Format, options: &Options, findings: &mut Findings) {
        let derived = match self.slot {
            Some((host, _)) => report.embedded(host, format, options),
            None => report.render(format, options),
        };
        let derived = match derived {
            Ok(derived) => derived,
            Err(error) => return findings.mismatches.push(first_line(&error)),
        };
        match self.json().zip(serde_json::from_str(&derived).ok()) {
            Some((stated, _)) if difference::repeats_a_key(self.text, &stated) => {
                findings.mismatches.push("it repeats a key, which can hide an edit".to_owned());
            }
            Some((stated, derived)) => Compared::exactly(&stated, &derived).tell("", "the run gives", findings),
            None => {
                let difference = first_difference(self.text, &derived, self.slot.map_or(0, |(_, slot)| slot.line));
                findings.mismatches.extend(difference.map(|difference| format!("{difference} (as --format {format})")));
            }
        }
    }

    fn cannot_check(&self, why: String, stamp: Option<&Stamp>, findings: &mut Findings) -> Result<()> {
        let baseline = stamp.and_then(|stamp| stamp.presentation.baseline.clone());
        let presentation = Presentation { baseline, ..Presentation::default() };
        let mut today = Report::new(&self.inputs.sources, Definitions::TODAY, false, presentation)?;
        today.is_stamped = false;
        let headlines = today.render(Format::Headline, &Options::default())?;

        let mut command: Vec<String> = self.inputs.paths.iter().map(|path| path.display().to_string()).collect();
        command.extend(stamp.map(Stamp::flags).unwrap_or_default());
        if stamp.is_none() && self.json().is_some_and(|json| json["claims"].is_array()) {
            command.extend(["--format", "claims"].map(str::to_owned));
        }
        command.push(if self.slot.is_some() { "--update" } else { "-o" }.to_owned());
        command.push(self.file.display().to_string());
        if let Some((_, slot)) = self.slot.filter(|(_, slot)| !slot.name.is_empty()) {
            command.extend(["--marker".to_owned(), slot.name.clone()]);
        }
        let headlines = headlines.lines().filter(|line| !line.is_empty()).map(str::to_owned);
        findings.cannot_check(why, headlines.collect(), &command);
        Ok(())
    }
}

pub(super) const NO_STAMP: &str = "it has no stamp, so this version did not write it, and its words cannot be checked";
pub(super) const OTHER_SOURCES: &str = "it was written from other runs or files, or from these in another order";

pub(super) fn of_another_version(stamp: &Stamp) -> String {
    format!("its stamp names bench {}, and only that version can check its words; this is {VERSION}", stamp.version)
}

fn first_line(error: &anyhow::Error) -> String {
    error.to_string().lines().take(1).collect()
}

impl Findings {
    pub(crate) fn remark_on_authors_words(&mut self, Presentation { names, title, card_url, .. }: &Presentation) {
        let mut words: Vec<String> = title.iter().map(|title| format!("the title: {title}")).collect();
        words.extend(names.iter().map(|(arm, name)| format!("the name of arm `{arm}`: {name}")));
        words.extend(card_url.iter().map(|url| format!("the picture that a link to it shows: {url}")));
        if !words.is_empty() {
            self.remark(
                "the author chose these words, and the run does not vouch for them or any figure in them:",
                words,
            );
        }
    }
}
