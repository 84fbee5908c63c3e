//! The rules of the `matrix` format.

use std::collections::HashSet;

use super::Matrix;
use crate::formats::audit::{Audit, Unchecked};
use crate::formats::range::{quotient, rounded, tokens};

pub(super) fn check(file: &Matrix, audit: &mut Audit) -> Unchecked {
    let mut seen = HashSet::new();
    for (index, row) in file.rows.iter().enumerate() {
        let due = quotient(tokens(row.prompt_tokens), rounded(row.ttft_s, 3));
        let field = format!("[{index}].prefill_tok_s");
        audit.rounded("prefill_tok_s = prompt_tokens / ttft_s", &field, row.prefill_tok_s, 1, due);
        let is_new = seen.insert([&row.engine, &row.weights, &row.drafting, &row.task, &row.context]);
        audit.require("an arm has one row for a task and context", &format!("[{index}]"), is_new, || {
            "is a repeat".into()
        });
    }
    &["the measurements: prompt_tokens, ttft_s, decode_tok_s", "the descriptions: engine, weights, drafting"]
}
