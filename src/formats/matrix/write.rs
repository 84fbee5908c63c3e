//! `matrix`: a row for each cell that was measured.

use super::{Matrix, Row};
use crate::formats::series::{Series, prefill, round, tiebreaks};
use crate::model::ArmSummary;
use crate::verdict::number;

pub(crate) fn write(series: &[Series]) -> Matrix {
    // The format has no field for the model, so where models differ the weights name it.
    let one_model = series.iter().all(|other| other.arm.model == series[0].arm.model);
    let describe = |arm: &ArmSummary| {
        let weights = match &arm.weights {
            Some(weights) if one_model => weights.clone(),
            Some(weights) if !arm.label.contains(weights) => format!("{} {weights}", arm.label),
            _ => arm.label.clone(),
        };
        (arm.engine.clone(), weights, arm.drafting.clone().unwrap_or_else(|| "None".to_owned()))
    };
    let mut rows = Vec::new();
    for (series, tiebreak) in series.iter().zip(tiebreaks(series, describe)) {
        let (engine, weights, drafting) = describe(series.arm);
        let engine = tiebreak.map(|tiebreak| format!("{engine} ({tiebreak})")).unwrap_or(engine);
        rows.extend(series.measured().map(|cell| Row {
            engine: engine.clone(),
            weights: weights.clone(),
            drafting: drafting.clone(),
            task: cell.task.clone(),
            context: cell.context.filter(|&padding| padding > 0).map_or_else(|| "short".to_owned(), number::context),
            prompt_tokens: cell.figures.prompt_tokens,
            ttft_s: round(cell.figures.ttft_s, 3),
            prefill_tok_s: round(prefill(cell, cell.figures.ttft_s), 1),
            decode_tok_s: round(cell.figures.decode_tok_s, 1),
        }));
    }
    Matrix { rows }
}
