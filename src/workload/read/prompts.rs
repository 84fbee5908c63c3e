//! Gathers the rows of a file of prompts into cases, and says how it understood them.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::Path;

use anyhow::{Result, ensure};
use itertools::Itertools;
use serde_json::json;

use super::dialogue::Turn;
use super::known_shapes::{self, Shape};
use super::row::{CASE_KEYS, Row, Syntax};
use super::shape;
use super::{Columns, MAX_CASES, Source};
use crate::text::{self, count};
use crate::workload::folder::MAX_TEXT_MIB;
use crate::workload::sample::{Sample, Sampling};
use crate::workload::spec::{CaseSpec, JsonList, Word};

/// Where other tools keep a row's id. Rows of bench's own shape have always been numbered in spite of all but the first.
const ID_KEYS: [&str; 6] = ["uid", "question_id", "prompt_id", "conversation_id", "task_id", "unique_id"];
const MAX_NAMED_KEYS: usize = 50;

pub(super) fn read(path: &Path, column: Option<&str>, sampling: Option<Sampling>, source: &mut Source) -> Result<()> {
    let columns = match column {
        Some(column) => {
            Columns { is_wanted: &move |key| shape::is_named(key, column), wanted: format!("a column `{column}`") }
        }
        None => Columns {
            is_wanted: &known_shapes::holds_prompts,
            wanted: "a `prompt`, `messages` or other known column; begin with `id,prompt`, or name the column with \
                     --prompt-column. A trace needs --trace"
                .to_owned(),
        },
    };
    let mut rows = Rows { column, sampled: sampling.is_some(), kept: Sample::new(sampling), seen: Seen::default() };
    let warning = super::each_row(path, rows.sampled, &columns, &mut |row| rows.add(row).map(|()| true))?;
    let Rows { kept, seen, .. } = rows;
    let entries = kept.in_order();
    let shapes = seen.shapes.iter().join(", ");
    ensure!(seen.rows == 0 || !entries.is_empty(), "{} has {shapes}, but no row asks anything", source.place);
    source.warnings.extend(warning);
    source.warnings.extend(seen.warnings().map(|warning| format!("{}: {warning}", source.place)));
    source.annex.reading = Some(seen.describe(&entries));
    source.annex.raw_prompts = seen.raw_rows > 0;
    source.cases = name_cases(entries);
    Ok(())
}

struct Rows<'a> {
    column: Option<&'a str>,
    sampled: bool,
    kept: Sample<Entry>,
    seen: Seen,
}

/// A row that asks something.
struct Entry {
    line: usize,
    bytes: usize,
    id: String,
    /// Its id came from another tool, and may not be unique.
    may_rename: bool,
    had_answer: bool,
    /// One for each turn.
    cases: Vec<CaseSpec>,
}

#[derive(Default)]
struct Seen {
    rows: usize,
    empty_rows: usize,
    raw_rows: usize,
    kept_cases: usize,
    kept_bytes: usize,
    shapes: BTreeSet<String>,
    has_own_shape: bool,
    ignored: BTreeSet<String>,
}

impl Rows<'_> {
    fn add(&mut self, row: Row) -> Result<()> {
        self.seen.rows += 1;
        self.seen.raw_rows += usize::from(row.syntax == Syntax::CompletionsBatch);
        ensure!(
            [0, self.seen.rows].contains(&self.seen.raw_rows),
            "the file has requests both for chat and for /v1/completions; put each kind in a file of its own"
        );
        let Some(entry) = self.entry(row)? else {
            self.seen.empty_rows += 1;
            return Ok(());
        };
        let seen = &mut self.seen;
        seen.kept_cases += entry.cases.len();
        seen.kept_bytes += entry.bytes;
        if let Some(dropped) = self.kept.offer(entry) {
            seen.kept_cases -= dropped.cases.len();
            seen.kept_bytes -= dropped.bytes;
        }
        ensure!(
            seen.kept_cases <= MAX_CASES && seen.kept_bytes as u64 <= MAX_TEXT_MIB << 20,
            "the rows pass the limit of {MAX_CASES} cases or {MAX_TEXT_MIB} MiB; take fewer with --sample N"
        );
        Ok(())
    }

    fn entry(&mut self, mut row: Row) -> Result<Option<Entry>> {
        let (line, bytes, syntax) = (row.line, row.bytes, row.syntax);
        let shape = match self.column {
            Some(column) if syntax != Syntax::Text => Shape::named(column, &mut row)?,
            _ => Shape::of(&row)?,
        };
        self.seen.note_shape(&shape, syntax);
        row.check_given_once(shape.column)?;
        let mut turns = shape.take_turns(&mut row)?;
        if turns.is_empty() {
            return Ok(None);
        }
        // A raw prompt is sent to the last byte, and a `prompt` loses its closing line ends.
        if syntax == Syntax::CompletionsBatch {
            turns[0].messages = turns[0].prompt.take().map(|text| vec![json!({"role": "user", "content": text})]);
        }
        let id_keys = if shape.is_own() { &ID_KEYS[..1] } else { &ID_KEYS };
        let may_rename = row.adopt_id(id_keys) || !shape.is_own();
        let mut spec = row.into_spec(shape.is_own(), |key| {
            if self.seen.ignored.len() < MAX_NAMED_KEYS {
                self.seen.ignored.insert(key);
            }
        })?;
        ensure!(
            !self.sampled || spec.conversation.is_none() && spec.from.as_ref().is_none_or(|from| from.contains('/')),
            "--sample would part this row from those that it follows; choose cases with --only"
        );
        let id = spec.id.take().map_or_else(|| format!("case_{}", self.seen.rows), |id| id.to_string());
        let had_answer = turns.iter().any(|turn| turn.had_answer);
        Ok(Some(Entry { line, bytes, id, may_rename, had_answer, cases: cases_of(spec, turns) }))
    }
}

/// The first turn takes the row's system message, tools and images, and the last its check.
fn cases_of(mut row: CaseSpec, turns: Vec<Turn>) -> Vec<CaseSpec> {
    let mut expect = row.expect.take();
    let mut cases = vec![row];
    let last = turns.len() - 1;
    for (index, turn) in turns.into_iter().enumerate() {
        if index > 0 {
            let CaseSpec { max_tokens, full_length, pad, .. } = cases[0];
            let conversation = cases[0].conversation.clone();
            cases.push(CaseSpec { max_tokens, full_length, pad, conversation, ..CaseSpec::default() });
        }
        let case = &mut cases[index];
        case.prompt = turn.prompt.or(case.prompt.take());
        case.messages = turn.messages.map(JsonList::Items);
        case.follows_recorded_reply = turn.follows_recorded_reply;
        if index == last {
            case.expect = expect.take();
        }
    }
    cases
}

/// Later turns are `ID_turn2` and so on, and an id that is taken becomes `ID_2`.
fn name_cases(entries: Vec<Entry>) -> Vec<(usize, CaseSpec)> {
    let (mut named, mut taken, mut copies) = (Vec::new(), HashSet::new(), HashMap::new());
    let mut unique = |wanted: String, may_rename: bool| {
        let mut id = wanted.clone();
        while !taken.insert(id.clone()) && may_rename {
            let copy = copies.entry(wanted.clone()).and_modify(|copy| *copy += 1).or_insert(2);
            id = format!("{wanted}_{copy}");
        }
        id
    };
    for entry in entries {
        let first = unique(entry.id, entry.may_rename);
        let mut id = first.clone();
        for (mut case, number) in entry.cases.into_iter().zip(1..) {
            if number > 1 {
                case.from = Some(std::mem::replace(&mut id, unique(format!("{first}_turn{number}"), true)));
            }
            case.id = Some(Word::Text(id.clone()));
            named.push((entry.line, case));
        }
    }
    named
}

impl Seen {
    fn note_shape(&mut self, shape: &Shape, syntax: Syntax) {
        self.has_own_shape |= shape.is_own();
        self.shapes.insert(match (syntax, shape.known_as) {
            (Syntax::Text, _) => "a prompt a line".to_owned(),
            (Syntax::ChatBatch, _) => "a batch of chat requests".to_owned(),
            (Syntax::CompletionsBatch, _) => "a batch of raw prompts".to_owned(),
            (_, Some(files)) => format!("prompts in `{}` (as in {files})", shape.column),
            (_, None) => format!("prompts in `{}`", shape.column),
        });
    }

    fn ignoring(&self) -> Option<String> {
        let keys = self.ignored.iter().map(|key| format!("`{key}`")).join(", ");
        (!keys.is_empty()).then(|| format!("ignoring {}", text::printable(&text::shorten(&keys, 200))))
    }

    /// In a file that was written for bench, a key that means nothing may be a slip that changes the work.
    fn warnings(&self) -> impl Iterator<Item = String> {
        let slips = self.ignored.iter().filter_map(|key| {
            let meant = text::mistyped(key, CASE_KEYS)?;
            Some(format!("`{}` means nothing to bench; did you mean `{meant}`?", text::printable(key)))
        });
        self.ignoring().into_iter().chain(slips.take(3)).filter(|_| self.has_own_shape)
    }

    fn describe(&self, entries: &[Entry]) -> String {
        let rows = match count(self.rows, "row") {
            all if entries.len() + self.empty_rows < self.rows => format!("a sample of {} of {all}", entries.len()),
            all => all,
        };
        let mut parts = vec![format!("{} from {rows}", count(self.kept_cases, "case")), self.shapes.iter().join(", ")];
        let later_turns = || entries.iter().flat_map(|entry| &entry.cases[1..]);
        if later_turns().any(|turn| !turn.follows_recorded_reply) {
            parts.push("later turns follow the file's answers".to_owned());
        }
        if later_turns().any(|turn| turn.follows_recorded_reply) {
            parts.push("turns with no answer before them follow a recorded reply".to_owned());
        }
        if entries.iter().any(|entry| entry.had_answer) {
            parts.push("closing answers are not sent".to_owned());
        }
        if self.empty_rows > 0 {
            parts.push(format!("{} with no prompt left out", count(self.empty_rows, "row")));
        }
        parts.extend(self.ignoring().filter(|_| !self.has_own_shape));
        text::printable(&parts.join("; "))
    }
}
