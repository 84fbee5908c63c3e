//! Runs whose every time is given, so that their figures are known.

use bench::internal::CaseInfo;
use bench::internal::{Arm, Plan};
use bench::internal::{
    ArmIdentity, Batch, DraftCounts, FORMAT, Manifest, Outcome, Read, Record, Reply, Usage, WorkloadIdentity,
};
use serde_json::{Value, json};

use crate::support::Sandbox;

#[derive(Clone)]
pub struct Case {
    pub info: CaseInfo,
    /// How many times as fast as `base` the arm `ours` decodes.
    pub speed: f64,
    pub prompt: String,
    /// Of `base` and of `ours`, a token a word.
    pub outputs: [String; 2],
    pub fails: bool,
}

pub fn words(count: usize) -> String {
    (0..count).map(|index| format!("w{index} ")).collect()
}

pub fn case(id: &str, speed: f64) -> Case {
    let [workload, id, task, title] = ["tasks", id, id, id].map(str::to_owned);
    let info = CaseInfo { workload, id, task, title, concurrency: 1, requests: 1, ..Default::default() };
    Case { info, speed, prompt: "a private prompt".to_owned(), outputs: [words(40), words(40)], fails: false }
}

/// A run of two arms.
pub struct Fixture {
    pub cases: Vec<Case>,
    /// For each round, a factor on the speed of `ours`.
    pub rounds: Vec<f64>,
    pub names: [&'static str; 2],
    pub draft: Option<String>,
    pub on_battery: bool,
}

impl Fixture {
    pub fn of(cases: impl IntoIterator<Item = Case>) -> Self {
        let (cases, rounds) = (cases.into_iter().collect(), vec![1.0 / 1.001, 1.0, 1.0011]);
        Self { cases, rounds, names: ["base", "ours"], draft: None, on_battery: false }
    }

    fn record(&self, case: &Case, side: usize, round: usize, index: u32) -> Record {
        let step_ns = 2e7 / if side == 1 { case.speed * self.rounds[round] } else { 1.0 };
        let prompt_tokens = case.info.context.unwrap_or(50);
        let read = |(place, word): (usize, &str)| {
            let at_ns = prompt_tokens * 1_000_000 * u64::from(index + 1) + (place as f64 * step_ns) as u64;
            Read { at_ns, text: word.to_owned(), ..Default::default() }
        };
        let reads: Vec<Read> = case.outputs[side].split_inclusive(' ').enumerate().map(read).collect();
        let end_ns = reads.last().unwrap().at_ns;
        let (prompt_tokens, completion_tokens) = (Some(prompt_tokens), Some(reads.len() as u64));
        let usage = Usage { prompt_tokens, completion_tokens, ..Default::default() };
        let outcome = Outcome::Complete { finish_reason: "length".to_owned() };
        let mut reply = Reply { outcome, reads, finish_ns: Some(end_ns), end_ns, usage, ..Default::default() };
        if side == 1 && self.draft.is_some() {
            reply.server.draft = DraftCounts { drafted: Some(30), accepted: Some(20), steps: None };
        }
        let mut record = Record {
            workload: case.info.workload.clone(),
            case: case.info.id.clone(),
            arm: self.names[side].to_owned(),
            round: round as u32 + 1,
            index,
            reply: if case.fails && side == 1 { Reply::default() } else { reply },
            batch: (index + 1 == case.info.requests).then(Batch::default),
            ..Default::default()
        };
        record.request.body = json!({"messages": [{"role": "user", "content": case.prompt}]});
        record.batch.iter_mut().for_each(|batch| batch.host.on_battery = Some(self.on_battery));
        record
    }

    /// Writes the run as `run` in a folder of its own.
    pub fn saved(&self) -> Sandbox {
        let draft = |side: usize| self.draft.clone().filter(|_| side == 1);
        let arm = |side: usize| Arm { name: self.names[side].to_owned(), draft: draft(side), ..Default::default() };
        let identity = |side: usize| ArmIdentity { name: arm(side).name, draft: draft(side), ..Default::default() };
        let mut workloads: Vec<String> = self.cases.iter().map(|case| case.info.workload.clone()).collect();
        workloads.dedup();
        let manifest = Manifest {
            format: FORMAT,
            plan: Plan { arms: vec![arm(0), arm(1)], ..Default::default() },
            rounds: self.rounds.len() as u32,
            arms: vec![identity(0), identity(1)],
            workloads: workloads.into_iter().map(|name| WorkloadIdentity { name, ..Default::default() }).collect(),
            cases: self.cases.iter().map(|case| case.info.clone()).collect(),
            started: "2026-01-02T03:04:05Z".to_owned(),
            ended: Some("2026-01-02T03:14:05Z".to_owned()),
            ..Default::default()
        };
        let mut records = String::new();
        for round in 0..self.rounds.len() {
            for (case, side) in self.cases.iter().flat_map(|case| [(case, 0), (case, 1)]) {
                for index in 0..case.info.requests {
                    records += &(serde_json::to_string(&self.record(case, side, round, index)).unwrap() + "\n");
                }
            }
        }
        let dir = Sandbox::new();
        dir.write("run/manifest.json", serde_json::to_string(&manifest).unwrap());
        dir.write("run/records.jsonl", records);
        dir
    }
}

pub fn report(dir: &Sandbox, format: &str) -> String {
    dir.bench(&format!("report run --format {format}")).exits(0).stdout
}

pub fn claim(dir: &Sandbox, metric: &str) -> Value {
    let claims: Value = serde_json::from_str(&report(dir, "claims")).unwrap();
    claims["claims"].as_array().unwrap().iter().find(|claim| claim["metric"] == metric).unwrap().clone()
}

#[track_caller]
pub fn holds(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "`{part}` is not in:\n{}", &text[..text.floor_char_boundary(4000)]);
    }
}

pub fn edit_manifest(dir: &Sandbox, edit: impl FnOnce(&mut Value)) {
    let mut manifest = dir.json("run/manifest.json");
    edit(&mut manifest);
    dir.write("run/manifest.json", manifest.to_string());
}

pub fn edit_records(dir: &Sandbox, edit: impl Fn(&mut Value)) {
    let mut records = dir.json_lines("run/records.jsonl");
    records.iter_mut().for_each(edit);
    dir.write("run/records.jsonl", records.iter().map(|record| format!("{record}\n")).collect::<String>());
}
