//! Reasoning is told from the answer in every family's markers.

use super::fixture::*;
use crate::analysis::Definitions;
use crate::model::{Flag, Metric, Record};

const THOUGHT: &str = "The town has two piers.";

/// The same reply, from servers that leave the reasoning in the text.
const INLINE: [&str; 9] = [
    "<think>\n{}\n</think>\n\nWhitby",
    "{}\n</think>\n\nWhitby",
    "<|channel|>analysis<|message|>{}<|end|><|start|>assistant<|channel|>final<|message|>Whitby",
    "<|channel|>analysis<|message|>{}<|end|><|start|>assistant<|channel|>final <|constrain|>json<|message|>Whitby<|return|>",
    "analysis{}assistantfinalWhitby",
    "<|channel>thought\n{}<channel|>Whitby",
    "{}<channel|>Whitby",
    "[THINK]{}[/THINK]Whitby",
    "<|START_THINKING|>{}<|END_THINKING|><|START_RESPONSE|>Whitby<|END_RESPONSE|>",
];

fn says(words: &str) -> Record {
    reply(vec![text(100, words)], 12)
}

#[test]
fn a_field_and_all_markers_give_the_same_reasoning_and_answer() {
    let in_a_field = reply(vec![reasoning(100, THOUGHT), text(200, "\n\nWhitby")], 12);
    assert_eq!(in_a_field.comparable_output(), format!("{THOUGHT}\n\nWhitby"));
    for inline in INLINE {
        assert_eq!(says(&inline.replace("{}", THOUGHT)).said(), in_a_field.said(), "{inline}");
    }
}

#[test]
fn a_marker_that_is_only_quoted_is_part_of_the_answer() {
    for answer in ["Mistral ends it with `[/THINK]`.", "Yes.<|end|>", "analysis of the tide", "Write <channel|> there."]
    {
        let said = says(answer).said();
        assert_eq!((&*said.reasoning, &*said.answer), ("", answer));
    }
    assert_eq!(says("<|channel|>final<|message|>Whitby").said().answer, "Whitby");
}

#[test]
fn the_first_visible_output_comes_after_the_markers() {
    let pieces =
        ["<|channel|>analysis<|message|>", THOUGHT, "<|end|><|start|>assistant<|channel|>final<|message|>", "Yes"];
    let reads = (1..).zip(pieces).map(|(at, piece)| text(100 * at, piece)).collect();
    assert_near(cell([reply(reads, 16)]).figures.first_visible_s, 0.4);
}

#[test]
fn arms_are_compared_on_their_reasoning_too() {
    let run = manifest(&["a", "b"], &["x"], 1);
    let thinks = |arm, thought| reply(vec![reasoning(100, thought), text(200, "Yes")], 4).at(arm, "x", 1);
    let identical = |definitions| {
        derive(&run, definitions, [thinks("a", "Sound."), thinks("b", "Junk.")]).comparisons[0].rows[0].identical
    };
    assert_eq!([Definitions::Second, Definitions::Third].map(identical), [Some(true), Some(false)]);
}

#[test]
fn tokens_that_only_one_arm_spends_on_markers_are_not_its_slowness() {
    let row = |tokens_of_the_parsed| {
        let parsed = reply([thoughts(100, 10, 50), vec![text(600, "Yes")]].concat(), tokens_of_the_parsed);
        let inline = [vec![text(100, "[THINK]")], prose(110, 10, 50), vec![text(610, "[/THINK]"), text(620, "Yes")]];
        let records = [parsed, reply(inline.concat(), 53).at("b", "x", 1)];
        summarize(&manifest(&["a", "b"], &["x"], 1), records).comparisons.remove(0).rows.remove(0)
    };
    assert_eq!((row(51).flags, row(51).ratios[Metric::E2e]), (vec![Flag::UnequalMarkers], None));
    assert!(row(53).flags.is_empty() && row(53).ratios[Metric::E2e].is_some());
}

#[test]
fn reasoning_that_only_one_server_marks_is_the_same_work() {
    let records = [reply(thoughts(100, 10, 40), 40), reply(prose(100, 10, 40), 40).at("b", "x", 1)];
    let row = summarize(&manifest(&["a", "b"], &["x"], 1), records).comparisons.remove(0).rows.remove(0);
    assert!(row.identical == Some(true) && !row.flags.contains(&Flag::OneArmReasoned), "{row:?}");
}
