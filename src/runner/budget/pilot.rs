//! A brief measurement of each arm, of which nothing is stored.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::Pace;
use crate::model::Reply;
use crate::plan::Resolved;
use crate::runner::arm::{self, Ready};
use crate::runner::progress::Progress;
use crate::runner::request::Sender;
use crate::runner::server::Server;
use crate::runner::{residence, seed};
use crate::workload::{self, Case, Padding};
use crate::{host, interrupt, wire};

const DECODED_TOKENS: u32 = 16;
const DAY_S: f64 = 86_400.0;

/// A first token that takes this long is mostly the reading of its prompt, and a longer prompt would tell no more.
const SLOW_S: f64 = 1.0;

/// Why an arm has no pace.
#[derive(Debug, Clone)]
pub enum Unpaced {
    Failed(#[cfg_attr(not(feature = "engine"), expect(dead_code, reason = "only a race reads it"))] String),
    OutOfTime,
}

pub struct Piloted {
    pub pace: Result<Pace, Unpaced>,
    /// Downloads are no part of it.
    pub took_s: f64,
    pub(super) resident_mib: Option<u64>,
}

/// Starts each arm once and sends it two prompts, within `limit_s` for all. An arm that is known to be `like` another is
/// only started. The plan's commits must have been built.
pub fn pilot(resolved: &Resolved, mut limit_s: f64, like: Option<Pace>) -> Result<Vec<Piloted>> {
    let work = async {
        let (arms, progress) = (arm::prepare(resolved).await?, Progress::start());
        progress.expect(arms.len() as u64);
        let mut piloted = Vec::new();
        for (arm, (ready, _)) in resolved.plan.arms.iter().zip(&arms) {
            progress.doing(format!("trying {}", arm.name));
            let began = Instant::now();
            let limit = Duration::from_secs_f64(limit_s.clamp(0.0, DAY_S));
            let pace = match wire::within(limit, measure(ready, resolved, like)).await {
                Some(pace) => pace.map_err(|error| Unpaced::Failed(resolved.redactor.text(&format!("{error:#}")))),
                None => Err(Unpaced::OutOfTime),
            };
            limit_s -= began.elapsed().as_secs_f64();
            let resident_mib = residence::needed_mib(resolved, arm, ready);
            piloted.push(Piloted { pace, took_s: began.elapsed().as_secs_f64(), resident_mib });
            progress.advance(1);
        }
        Ok(piloted)
    };
    interrupt::watch()?;
    interrupt::block_on(async { interrupt::unless_asked(work).await? })
}

async fn measure(ready: &Ready, resolved: &Resolved, like: Option<Pace>) -> Result<Pace> {
    let launcher = match ready {
        Ready::Attached(sender) => return time_replies(sender, false).await.map(|(pace, _)| pace),
        Ready::Startable(launcher) => launcher,
    };
    let (began, log) = (Instant::now(), tempfile::NamedTempFile::new()?);
    let (server, sender, _) = Server::start(launcher, Arc::new(host::scratch_dir()?), log.path(), resolved).await?;
    let (pace, replying_s) = match like {
        Some(pace) => (pace, 0.0),
        None => time_replies(&sender, true).await?,
    };
    drop(server);
    Ok(Pace { start_s: began.elapsed().as_secs_f64() - replying_s, ..pace })
}

/// The pace that the warm-ups' prompts show, and the time that they took. An attached server may load its model only now.
async fn time_replies(sender: &Sender, is_loaded: bool) -> Result<(Pace, f64)> {
    let (began, [short, long]) = (Instant::now(), workload::warmups());
    let ask = async |case: &Case, cap| {
        sender.ask(&case.prompt(&seed::unique_marker(), Padding { seed: seed::random(), bytes: 0 }), cap).await
    };
    let of_short = ask(&short, DECODED_TOKENS).await?;
    let first_s = |reply: &Reply| reply.reads.first().map_or(reply.end_ns, |read| read.at_ns) as f64 / 1e9;
    let (end_s, tokens) =
        (of_short.end_ns as f64 / 1e9, of_short.usage.completion_tokens.unwrap_or(DECODED_TOKENS.into()));
    let decode_s = match of_short.reads.len() {
        // A server that holds its reply back shows only the whole time.
        0..=2 => end_s / tokens.max(1) as f64,
        _ => (end_s - first_s(&of_short)) / tokens.saturating_sub(1).max(1) as f64,
    };
    let prefill_s = if first_s(&of_short) > SLOW_S && is_loaded {
        first_s(&of_short) / short.estimated_prompt_tokens() as f64
    } else {
        first_s(&ask(&long, 2).await?) / long.estimated_prompt_tokens() as f64
    };
    let warm_up =
        |case: &Case| case.estimated_prompt_tokens() as f64 * prefill_s + f64::from(case.info.max_tokens) * decode_s;
    let pace = Pace { start_s: 0.0, warm_up_s: warm_up(&short) + warm_up(&long), prefill_s, decode_s };
    Ok((pace, began.elapsed().as_secs_f64()))
}
