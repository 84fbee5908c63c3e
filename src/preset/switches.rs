//! Switches with which an engine accepts drafts unchecked, to simulate a drafter. Its speed is then made up.

use std::sync::LazyLock;

use regex_lite::Regex;

/// The names of llama.cpp, vLLM, SGLang and TensorRT-LLM, and a value. An engine lists one that is off as null or -1.
static SWITCH: LazyLock<Regex> = LazyLock::new(|| {
    let names = r"synth[-_](?:len|rates)|synthetic[-_]acceptance[-_][a-z]+|simulate_acc_len|force_num_accepted_tokens";
    Regex::new(&format!(r#"(?i)([\w.-]{{0,40}}(?:{names}))[\s"'\\=:,\[]+(\d*\.?\d+)"#)).expect("the pattern is tested")
});

/// The name of such a switch that is on, in a command line, a variable, a log or a server's JSON.
pub fn fake_acceptance(text: &str) -> Option<String> {
    let may_hold_one = |line: &&str| {
        let line = line.to_lowercase();
        ["synth", "simulate_acc", "force_num"].iter().any(|word| line.contains(word))
    };
    let mut found = text.lines().filter(may_hold_one).flat_map(|line| SWITCH.captures_iter(line));
    found.find(|found| found[2].parse().is_ok_and(|value: f64| value > 0.0)).map(|found| found[1].to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_switch_is_named_only_when_it_is_on() {
        for (text, name) in [
            ("llama-server --spec-synth-len 3.5", "--spec-synth-len"),
            (r#"["--spec-synth-rates","0.9,0.8"]"#, "--spec-synth-rates"),
            (r#"--speculative-config {"synthetic_acceptance_length": 3}"#, "synthetic_acceptance_length"),
            ("SGLANG_SIMULATE_ACC_LEN=4", "SGLANG_SIMULATE_ACC_LEN"),
        ] {
            assert_eq!(fake_acceptance(text).as_deref(), Some(name));
        }
        for text in ["synthetic_acceptance_length=None, n=3", "SGLANG_SIMULATE_ACC_LEN=-1", r#"{"synth_len":0}"#] {
            assert_eq!(fake_acceptance(text), None, "{text}");
        }
    }
}
