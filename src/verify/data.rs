//! A file of figures against its runs: a summary, a spreadsheet or a published format, of this release or an earlier one.

use anyhow::Result;
use clap::ValueEnum;
use itertools::{Itertools, iproduct};
use serde::Deserialize;
use serde_json::{Map, Value};

use super::earlier::{self, Compared};
use super::{Findings, difference, run};
use crate::analysis::Definitions;
use crate::formats::Published;
use crate::formats::audit::Audit;
use crate::formats::series::Selection;
use crate::model::Flag;
use crate::report::format::Format;
use crate::report::{Options, Presentation, Report, Source};

pub(super) struct Data {
    pub format: Format,
    /// A spreadsheet is a list of rows, each by its columns' names.
    value: Value,
    published: Option<Published>,
    repeats_a_key: bool,
}

/// One way in which `bench report` could have written a file.
#[derive(Clone)]
pub(super) struct Way {
    pub definitions: Definitions,
    pub is_earlier: bool,
    pub is_private: bool,
    pub presentation: Presentation,
    pub selection: Selection,
}

impl Data {
    /// `None` for anything but a file of figures.
    pub fn parse(text: &str) -> Option<Self> {
        let Ok(value) = serde_json::from_str::<Value>(text) else {
            let (columns, value) = spreadsheet(text)?;
            return Some(Self {
                format: Format::Csv,
                value,
                published: None,
                repeats_a_key: !columns.iter().all_unique(),
            });
        };
        let published = Published::parse(text).ok();
        let format = match &published {
            Some(file) => Format::from_str(file.name(), false).ok()?,
            None => value.get(0).unwrap_or(&value).get("cells").map(|_| Format::Json)?,
        };
        Some(Self { format, repeats_a_key: difference::repeats_a_key(text, &value), value, published })
    }

    /// What a published file says that it shows.
    pub fn selection(&self) -> Selection {
        let provenance = self.published.as_ref().and_then(Published::provenance);
        provenance.and_then(|it| Selection::deserialize(&it["selection"]).ok()).unwrap_or_default()
    }

    /// Every way to write a file that has no stamp. Only the first release left it off a format that has room for one.
    pub fn unstamped_ways(&self, sources: &[Source]) -> Vec<Way> {
        let mut earlier: Vec<Definitions> = earlier::releases_since(oldest_definitions(sources)).collect();
        earlier.retain(|&definitions| self.format.is_plain_data() || definitions == Definitions::First);
        let releases = [(Definitions::TODAY, false)].into_iter().chain(earlier.into_iter().map(|it| (it, true)));

        let runs = || sources.iter().filter_map(Source::run);
        let arms = runs().take(1).flat_map(|run| &run.manifest.arms).map(|arm| Some(arm.name.clone()));
        let baselines: Vec<Option<String>> = [None].into_iter().chain(arms).collect();
        let mut selections = vec![self.selection()];
        if self.format == Format::Matrix {
            let workloads =
                runs().flat_map(|run| &run.manifest.workloads).map(|workload| workload.name.clone()).unique();
            selections.extend(workloads.map(|name| Selection { workload: Some(name), ..Selection::default() }));
        }
        let ways = iproduct!(baselines, selections, [false, true], releases.collect::<Vec<_>>());
        ways.map(|(baseline, selection, is_private, (definitions, is_earlier))| {
            let presentation = Presentation { baseline, ..Presentation::default() };
            Way { definitions, is_earlier, is_private, presentation, selection }
        })
        .collect()
    }

    /// Holds the file against the nearest of these ways to write it.
    pub fn check(&self, ways: Vec<Way>, sources: &[Source], findings: &mut Findings) {
        if self.repeats_a_key {
            return findings.mismatches.push("it repeats a key, which can hide an edit".to_owned());
        }
        let (mut nearest, mut refusal) = (None::<(Way, Compared)>, None);
        for way in ways {
            match self.compare(&way, sources) {
                Ok(compared)
                    if nearest.as_ref().is_some_and(|(_, it)| it.differences.len() <= compared.differences.len()) => {}
                Ok(compared) => nearest = Some((way, compared)),
                Err(error) => refusal = refusal.or(error.to_string().lines().next().map(str::to_owned)),
            }
            if nearest.as_ref().is_some_and(|(_, compared)| compared.differences.is_empty()) {
                break;
            }
        }
        let Some((way, compared)) = nearest else {
            return findings.mismatches.push(refusal.unwrap_or("no report of this run is like it".to_owned()));
        };
        compared.tell("", "the run gives", findings);
        if way.is_earlier && findings.hold() {
            findings.mismatches.extend(self.faults_of_claims());
            if let Ok((_, today)) = self.derive(&Way { definitions: Definitions::TODAY, ..way }, sources) {
                earlier::tell_corrections(&self.value, today, Vec::new(), findings);
            }
        }
    }

    fn derive<'a>(&self, way: &Way, sources: &'a [Source]) -> Result<(Report<'a>, Value)> {
        let report = Report::new(sources, way.definitions, way.is_private, way.presentation.clone())?;
        let text = report.render(self.format, &Options { selection: way.selection.clone(), ..Options::default() })?;
        let value = match self.format {
            Format::Csv => spreadsheet(&text).map(|(_, rows)| rows).unwrap_or_default(),
            _ => serde_json::from_str(&text)?,
        };
        Ok((report, value))
    }

    fn compare(&self, way: &Way, sources: &[Source]) -> Result<Compared> {
        let (report, mut derived) = self.derive(way, sources)?;
        if !way.is_earlier {
            return Ok(Compared::exactly(&self.value, &derived));
        }
        // The stamp has done its work, and the claims followed other rules, to which the audit holds them.
        for pointer in ["/provenance/stamp", "/claims/headline_x", "/claims/median_x"] {
            if let Some((stated, derived)) = self.value.pointer(pointer).zip(derived.pointer_mut(pointer)) {
                *derived = stated.clone();
            }
        }
        self.allow_loops_left_out(&report, &mut derived);
        Ok(Compared::by_figures(&self.value, derived, way.definitions))
    }

    /// Before the third definitions a looped case had ratios, and only the claims left it out.
    fn allow_loops_left_out(&self, report: &Report, derived: &mut Value) {
        const KEY: &str = "left_out_of_claims";
        let rows = report.runs().flat_map(|(_, summary)| &summary.comparisons).flat_map(|it| &it.rows);
        let looped: Vec<Value> =
            rows.filter(|row| row.flags.contains(&Flag::Looped)).map(|row| row.case.clone().into()).collect();
        let others =
            |cases: &Value| Some(cases.as_array()?.iter().filter(|case| !looped.contains(case)).cloned().collect_vec());
        let sets = derived.pointer_mut("/provenance/sets").and_then(Value::as_object_mut);
        for (key, set) in sets.into_iter().flatten() {
            let stated = &self.value["provenance"]["sets"][key][KEY];
            if others(stated).is_some_and(|stated| Some(stated) == others(&set[KEY])) {
                set[KEY] = stated.clone();
            }
        }
    }

    fn faults_of_claims(&self) -> Vec<String> {
        let Some(file) = &self.published else { return Vec::new() };
        let mut audit = Audit { provenance: file.provenance(), ..Audit::default() };
        file.shape().audit(&mut audit);
        audit.mismatches.into_iter().filter(|mismatch| mismatch.starts_with("claims.")).collect()
    }
}

/// No report can follow older definitions than its runs were sealed under.
pub(super) fn oldest_definitions(sources: &[Source]) -> Definitions {
    let parts = sources.iter().filter_map(Source::run).flat_map(|run| &run.parts);
    parts.map(|part| run::definitions(&part.dir)).max().unwrap_or(Definitions::First)
}

/// The columns and the rows of a text whose first line is a header of ours.
fn spreadsheet(text: &str) -> Option<(Vec<String>, Value)> {
    const FEWEST_COLUMNS: usize = 4;
    let mut reader = csv::Reader::from_reader(text.as_bytes());
    let columns: Vec<String> = reader.headers().ok()?.iter().map(str::to_owned).collect();
    let is_a_name = |column: &&String| column.chars().all(|c| c.is_alphanumeric() || c == '_');
    if columns.iter().filter(is_a_name).count() < FEWEST_COLUMNS.max(columns.len() / 2) {
        return None;
    }
    let value = |field: &str| field.parse().map_or_else(|_| Value::from(field), Value::Number);
    let mut rows = Vec::new();
    for record in reader.records() {
        rows.push(columns.iter().cloned().zip(record.ok()?.iter().map(value)).collect::<Map<_, _>>());
    }
    Some((columns, rows.into()))
}
