//! Gathers the rows of a file of prompts into cases, and says how it understood them.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::Path;

use anyhow::{Context, Error, Result, anyhow, bail, ensure};
use itertools::Itertools;
use serde_json::json;

use super::dialogue::Turn;
use super::json::size_in_memory;
use super::known_shapes::{self, Holds, Shape};
use super::row::{CASE_KEYS, Row, Syntax, is_named};
use super::shape::Question;
use super::template::{self, Template};
use super::unsent::{self, Sent};
use super::{Columns, MAX_CASES, Refusal, Source, media, parts, tools};
use crate::model::Texts;
use crate::text::{self, count};
use crate::workload::folder::MAX_TEXT_MIB;
use crate::workload::sample::{Sample, Sampling};
use crate::workload::spec::{CaseSpec, JsonList, Word};

/// Where other tools keep a row's id. Rows of bench's own shape have always been numbered in spite of all but the first.
const ID_KEYS: [&str; 6] = ["uid", "question_id", "prompt_id", "conversation_id", "task_id", "unique_id"];
const MAX_NAMED_KEYS: usize = 50;
/// Keys of a row that holds rows which say nothing of those rows.
const OUTER_KEYS: [&str; 3] = ["id", "title", "description"];

/// How the prompt is found in a row.
pub(in crate::workload) enum Selector<'a> {
    KnownShapes,
    Column(&'a str),
    Template(Template),
}

impl<'a> Selector<'a> {
    pub fn new(column: Option<&'a str>, template: Option<&str>) -> Result<Self> {
        Ok(match (column, template) {
            (None, None) => Self::KnownShapes,
            (Some(column), None) => Self::Column(column),
            (None, Some(template)) => Self::Template(Template::parse(template)?),
            (Some(_), Some(_)) => bail!("`prompt_column` and `prompt_template` both say what to send; give one"),
        })
    }

    fn names(&self, key: &str) -> bool {
        match self {
            Self::KnownShapes => false,
            Self::Column(column) => is_named(key, column),
            Self::Template(template) => template.names(key),
        }
    }

    /// Where a row keeps its prompt, or the rows inside it. A template's prompt has no column.
    fn shape(&self, row: &mut Row) -> Result<Shape<'a>> {
        let fits = match self {
            Self::KnownShapes => return Shape::of(row),
            Self::Column(_) if row.syntax == Syntax::Text => return Shape::of(row),
            Self::Column(_) => row.keys().any(|key| self.names(key)),
            Self::Template(template) => template.fits(row),
        };
        match (self, Shape::of_outer(row)) {
            (_, Some(outer)) if !fits => Ok(outer),
            (Self::Column(column), _) => Shape::named(column, row),
            _ => Ok(Shape::new("", Holds::Text)),
        }
    }

    fn no_headings(&self, likeliest: &[String]) -> Error {
        let wanted = match self {
            Self::KnownShapes => "a `prompt`, `messages` or other known column".to_owned(),
            Self::Column(column) => format!("a column `{column}`"),
            Self::Template(template) => format!("a column `{}`", template.keys().join("` or `")),
        };
        let help = if likeliest.iter().any(|key| crate::workload::trace::is_heading(key)) {
            "this looks like a trace; give it as --trace".to_owned()
        } else if likeliest.is_empty() || likeliest.iter().any(|key| unsent::is_sentence(key)) {
            "begin the file with a row of headings, such as `id,prompt` or `question,A,B,C,D,answer`".to_owned()
        } else {
            template::offer_for_headings(likeliest)
        };
        Refusal { cause: anyhow!("no row of headings has {wanted}"), help }.into()
    }
}

pub(super) fn read(path: &Path, selector: &Selector, sampling: Option<Sampling>, source: &mut Source) -> Result<()> {
    let is_wanted = |key: &str| match selector {
        Selector::KnownShapes => known_shapes::is_prompt_heading(key),
        _ => selector.names(key),
    };
    let columns = Columns { is_wanted: &is_wanted, missing: &|likeliest| selector.no_headings(likeliest) };
    let mut rows = Rows { selector, sampled: sampling.is_some(), kept: Sample::new(sampling), seen: Seen::default() };
    let warning = super::each_row(path, rows.sampled, &columns, &mut |row| rows.add(row).map(|()| true))?;
    let Rows { kept, seen, .. } = rows;
    let entries = kept.in_order();
    let shapes = seen.shapes.iter().join(", ");
    if let Some(help) = &seen.offer_for_empty_row
        && entries.is_empty()
    {
        bail!("{} has {shapes}, but no row asks anything\n  help: {}", source.place, text::printable(help));
    }
    source.warnings.extend(warning);
    source.warnings.extend(seen.warnings().map(|warning| format!("{}: {warning}", source.place)));
    source.profile.reading = Some(seen.describe(&entries));
    source.profile.raw_prompts = seen.raw_rows > 0;
    source.cases = name_cases(entries);
    Ok(())
}

struct Rows<'a> {
    selector: &'a Selector<'a>,
    sampled: bool,
    kept: Sample<Entry>,
    seen: Seen,
}

/// A row that asks something.
struct Entry {
    line: usize,
    /// About what it takes in memory.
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
    has_inner_rows: bool,
    joined: BTreeSet<String>,
    ignored: BTreeSet<String>,
    offer_for_empty_row: Option<String>,
}

impl Rows<'_> {
    fn add(&mut self, mut row: Row) -> Result<()> {
        let shape = self.selector.shape(&mut row).map_err(|cause| refusal(cause, &row))?;
        self.seen.note_shape(&shape, row.syntax);
        if shape.holds_rows() {
            return self.add_inner_rows(&shape, row);
        }
        self.seen.rows += 1;
        self.seen.raw_rows += usize::from(row.syntax == Syntax::CompletionsBatch);
        ensure!(
            [0, self.seen.rows].contains(&self.seen.raw_rows),
            "the file has requests both for chat and for /v1/completions; put each kind in a file of its own"
        );
        let Some(entry) = self.entry(&shape, row)? else {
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

    fn add_inner_rows(&mut self, shape: &Shape, outer: Row) -> Result<()> {
        let selector = self.selector;
        let is_shared = |key: &str| selector.names(key) || !OUTER_KEYS.contains(&key) && !unsent::is_reference(key);
        outer.keys().filter(|key| !is_shared(key)).for_each(|key| note(&mut self.seen.ignored, key));
        for (row, number) in shape.inner_rows(outer, is_shared).zip(1..) {
            row.and_then(|row| self.add(row)).with_context(|| format!("item {number} of `{}`", shape.column))?;
        }
        Ok(())
    }

    /// Reads what the row asks, and makes sure that it is all there, unless the user has said what to send.
    fn question(&self, shape: &Shape, row: &mut Row, has_images: bool) -> Result<Question> {
        match self.selector {
            Selector::Template(template) => {
                let turns = template.fill(row)?.map(Turn::of_text).into_iter().collect();
                let named = row.keys().filter(|key| template.names(key) && *key != "id");
                Ok(Question { turns, joined: named.map(str::to_owned).collect() })
            }
            Selector::Column(_) => shape.question(row, true),
            Selector::KnownShapes => {
                let question = shape.question(row, false)?;
                if let Some(first) = question.turns.first() {
                    let columns = question.joined.iter().map(String::as_str).chain([shape.column]).collect_vec();
                    let is_finished = shape.is_own() || first.prompt.is_none() && question.joined.is_empty();
                    unsent::check(row, &Sent { turns: &question.turns, columns: &columns, has_images, is_finished })?;
                }
                Ok(question)
            }
        }
    }

    fn entry(&mut self, shape: &Shape, mut row: Row) -> Result<Option<Entry>> {
        let (line, syntax) = (row.line, row.syntax);
        row.check_given_once(shape.column)?;
        let is_prompt = |key: &str| key == shape.column || self.selector.names(key);
        let images = media::take_images(&mut row, is_prompt);
        if !is_prompt("function") && !is_prompt("functions") {
            tools::adopt_functions(&mut row);
        }
        let question = self.question(shape, &mut row, !images.is_empty());
        let Question { mut turns, joined } = question.map_err(|cause| refusal(cause, &row))?;
        if turns.is_empty() {
            self.seen.offer_for_empty_row.get_or_insert_with(|| template::offer(&row));
            return Ok(None);
        }
        row.fields.retain(|(key, _)| key != shape.column && !joined.contains(key));
        joined.iter().for_each(|key| note(&mut self.seen.joined, key));
        // A raw prompt is sent to the last byte, and a `prompt` loses its closing line ends.
        if syntax == Syntax::CompletionsBatch {
            turns[0].messages = turns[0].prompt.take().map(|text| vec![json!({"role": "user", "content": text})]);
        }
        let id_keys = if shape.is_own() { &ID_KEYS[..1] } else { &ID_KEYS };
        let may_rename = row.adopt_id(id_keys) || !shape.is_own();
        let mut spec = row.into_spec(shape.is_own(), |key| note(&mut self.seen.ignored, &key))?;
        ensure!(
            !self.sampled || spec.conversation.is_none() && spec.from.as_ref().is_none_or(|from| from.contains('/')),
            "--sample would part this row from those that it follows; choose cases with --only"
        );
        let id = spec.id.take().map_or_else(|| format!("case_{}", self.seen.rows), |id| id.to_string());
        let had_answer = turns.iter().any(|turn| turn.had_answer);
        let cases = cases_of(spec, turns, images)?;
        Ok(Some(Entry { line, bytes: cases.iter().map(case_size).sum(), id, may_rename, had_answer, cases }))
    }
}

fn refusal(cause: Error, row: &Row) -> Error {
    if row.keys().any(crate::workload::trace::is_heading) && Shape::of(row).is_err() {
        return anyhow!("this looks like a trace; give it as --trace");
    }
    Refusal { cause, help: template::offer(row) }.into()
}

fn note(keys: &mut BTreeSet<String>, key: &str) {
    if keys.len() < MAX_NAMED_KEYS && !keys.contains(key) {
        keys.insert(key.to_owned());
    }
}

fn case_size(case: &CaseSpec) -> usize {
    let list_size = |list: &JsonList| match list {
        JsonList::Items(items) => items.iter().map(size_in_memory).sum(),
        JsonList::Text(json) => json.len(),
    };
    let texts = case.prompt.iter().chain(&case.system).chain(case.images.iter().flat_map(Texts::as_slice));
    texts.map(String::len).sum::<usize>()
        + case.messages.iter().chain(&case.tools).map(list_size).sum::<usize>()
        + case.request.values().map(size_in_memory).sum::<usize>()
        + case.expect.as_ref().map_or(0, |expect| size_in_memory(&json!(expect.0)))
}

/// The first turn takes the row's system message, tools and images, and the last its check.
fn cases_of(mut row: CaseSpec, turns: Vec<Turn>, mut images: Vec<String>) -> Result<Vec<CaseSpec>> {
    let row_has_images = !images.is_empty();
    let mut expect = row.expect.take();
    let mut cases = vec![row];
    let last = turns.len() - 1;
    for (index, mut turn) in turns.into_iter().enumerate() {
        if index > 0 {
            let CaseSpec { max_tokens, full_length, pad, .. } = cases[0];
            let conversation = cases[0].conversation.clone();
            cases.push(CaseSpec { max_tokens, full_length, pad, conversation, ..CaseSpec::default() });
        }
        let case = &mut cases[index];
        images.extend(parts::take_images(turn.messages.as_deref_mut().unwrap_or_default(), row_has_images)?);
        if !images.is_empty() {
            case.images = Some(Texts::Many(std::mem::take(&mut images)));
        }
        case.prompt = turn.prompt.or(case.prompt.take());
        case.messages = turn.messages.map(JsonList::Items);
        case.follows_recorded_reply = turn.follows_recorded_reply;
        if index == last {
            case.expect = expect.take();
        }
    }
    Ok(cases)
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

fn listed(verb: &str, keys: &BTreeSet<String>) -> Option<String> {
    let keys = keys.iter().map(|key| format!("`{key}`")).join(", ");
    (!keys.is_empty()).then(|| format!("{verb} {}", text::printable(&text::shorten(&keys, 200))))
}

impl Seen {
    fn note_shape(&mut self, shape: &Shape, syntax: Syntax) {
        self.has_own_shape |= shape.is_own();
        let held = if shape.holds_rows() { "rows" } else { "prompts" };
        // The outer shape tells what kind of file it is.
        let known_as = if self.has_inner_rows && !shape.holds_rows() { None } else { shape.known_as };
        self.has_inner_rows |= shape.holds_rows();
        self.shapes.insert(match (syntax, known_as) {
            _ if shape.column.is_empty() => "prompts from the template".to_owned(),
            (Syntax::Text, _) => "a prompt a line".to_owned(),
            (Syntax::ChatBatch, _) => "a batch of chat requests".to_owned(),
            (Syntax::CompletionsBatch, _) => "a batch of raw prompts".to_owned(),
            (_, Some(files)) => format!("{held} in `{}` (as in {files})", shape.column),
            (_, None) => format!("{held} in `{}`", shape.column),
        });
    }

    fn ignoring(&self) -> Option<String> {
        listed("ignoring", &self.ignored)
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
        parts.extend(listed("sending", &self.joined));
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
