//! The arms' replies to one case, parted at their first difference.

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};

use super::subject::Origin;
use super::view::View;
use crate::lists::distinct;
use crate::text::{self, printable, without_ci_commands};

/// Each arm's reply, by the round and the place in the batch.
type Replies = BTreeMap<(u32, u32), BTreeMap<String, String>>;

/// `id` is `CASE` or `WORKLOAD/CASE`.
pub fn render(view: &View, id: &str, is_one_of_several: bool) -> Result<String> {
    let Origin::Run(run) = view.origin else { bail!("{} holds no replies\n  help: give --case a run", view.title) };
    ensure!(!view.is_private, "--case shows replies, and --private leaves them out\n  help: give one of the two");
    let all = distinct(view.summary.cells.iter().map(|cell| (&cell.workload, &cell.case)));
    let named: Vec<_> =
        all.iter().filter(|(workload, case)| *case == id || format!("{workload}/{case}") == id).collect();
    ensure!(!named.is_empty(), "no case `{id}`; {}", text::suggest(id, all.iter().map(|(_, case)| case)));

    let folder = printable(&run.parts[0].dir.to_string_lossy());
    let mut parts = Vec::from_iter(is_one_of_several.then(|| format!("In {folder}:\n")));
    for &(workload, case) in named {
        let mut replies = Replies::new();
        run.each_record(|record| {
            if (&record.workload, &record.case) == (workload, case) && record.reply.is_complete() {
                let output = record.comparable_output().to_string();
                replies.entry((record.round, record.index)).or_default().insert(record.arm, output);
            }
        })?;
        let comparisons = view.summary.comparisons.iter().filter(|comparison| &comparison.workload == workload);
        let mut groups: Vec<Vec<&str>> = comparisons.map(|it| vec![it.baseline.as_str(), &it.candidate]).collect();
        if groups.is_empty() {
            groups.extend(view.summary.arms.iter().map(|arm| vec![arm.name.as_str()]));
        }
        parts.extend(groups.iter().map(|arms| exhibit(view, &format!("{workload}/{case}"), arms, &replies)));
    }
    Ok(without_ci_commands(&parts.join("\n")))
}

/// The first request on which the arms differ, or else the first that all of them answered.
fn exhibit(view: &View, case: &str, arms: &[&str], replies: &Replies) -> String {
    let mut answered = replies.iter().filter_map(|(&(round, _), by_arm)| {
        Some((round, arms.iter().map(|&arm| by_arm.get(arm)).collect::<Option<Vec<_>>>()?))
    });
    let (case, names) = (printable(case), arms.iter().map(|arm| view.name(arm)).collect::<Vec<_>>());
    let differing = answered.clone().find(|(_, texts)| texts.iter().any(|text| *text != texts[0]));
    let Some((round, texts)) = differing else {
        return match answered.next() {
            Some((round, texts)) => {
                format!("{case}, round {round}\n\n{}", quote(&names.join(" and "), "wrote", texts[0]))
            }
            None => {
                let is_silent = |arm: &&&str| !replies.values().any(|by_arm| by_arm.contains_key(**arm));
                let silent: Vec<String> = arms.iter().filter(is_silent).map(|arm| view.name(arm)).collect();
                let who = if silent.is_empty() { "both arms".to_owned() } else { silent.join(" or ") };
                format!("{case}: no request was answered by {who}.\n")
            }
        };
    };
    let shared: String = texts[0].chars().zip(texts[1].chars()).take_while(|(a, b)| a == b).map(|(a, _)| a).collect();
    let mut parts = vec![format!("{case}, round {round}: the replies part at character {}.\n", shared.chars().count())];
    if !shared.is_empty() {
        parts.push(quote("Both", "wrote", &shared));
    }
    let verb = if shared.is_empty() { "wrote" } else { "went on" };
    parts.extend(names.iter().zip(texts).map(|(name, text)| quote(name, verb, &text[shared.len()..])));
    parts.join("\n")
}

fn quote(who: &str, verb: &str, text: &str) -> String {
    if text.is_empty() {
        return format!("{who} ended there.\n");
    }
    let lines: String = text.split('\n').map(|line| format!("  │{}\n", printable(line))).collect();
    format!("{who} {verb}:\n{lines}")
}
