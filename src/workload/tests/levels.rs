use itertools::Itertools;

use super::*;
use crate::model::Manifest;

const MOONCAKE: &str = r#"{"timestamp": 1000, "input_length": 900, "output_length": 20, "hash_ids": [0, 1]}
{"timestamp": 3000, "input_length": 300, "output_length": 0, "hash_ids": [0]}
{"timestamp": 1500, "input_length": 5000, "output_length": 70, "hash_ids": [2]}"#;

fn rates(rates: &[f64]) -> Plan {
    Plan { rates: rates.to_vec(), ..Plan::default() }
}

fn trace(name: &str, content: &str, plan: &Plan) -> Result<Workload> {
    with_file(name, content, |path| load_trace(Path::new(path), plan))
}

/// Milliseconds, prompt tokens and cap of each request.
fn requests(case: &Case) -> Vec<(u128, u64, u32)> {
    let lengths = (0..case.info.requests).map(|index| case.of_request(index, &Manifest::default()).info);
    let due = case.arrivals().unwrap().iter();
    due.zip(lengths).map(|(due, info)| (due.as_millis(), info.context.unwrap(), info.max_tokens)).collect()
}

#[test]
fn each_rate_is_a_case() {
    let sweep = load("load", &rates(&[0.5, 4.0, 0.5])).unwrap();
    assert_eq!(ids(&sweep), ["answer@8K-r0.5", "answer@8K-r4", "answer@32K-r0.5", "answer@32K-r4"]);
    assert_eq!((sweep.cases[1].info.rate, sweep.cases[1].info.requests), (Some(4.0), 40));
}

#[test]
fn a_mix_is_one_case_a_level_with_room_for_its_largest_request() {
    let plan = Plan { mix: true, ..rates(&[1.0, 2.0]) };
    let agent = load("agent", &plan).unwrap();
    let longest = agent.cases.iter().map(Case::estimated_prompt_tokens).max().unwrap();
    let mixed = mix(agent.cases).unwrap();
    // The streams take no padding, so no mix of theirs has one length.
    let shown = mixed.iter().map(|case| (case.info.id.as_str(), case.info.requests, case.info.context)).collect_vec();
    assert_eq!((shown, agent.profile.kind), (vec![("mix@r1", 11, None), ("mix@r2", 20, None)], Kind::Load));
    assert_eq!((mixed[0].estimated_prompt_tokens(), mixed[0].info.max_tokens), (longest, 256));
    assert!(mixed[1].parts().iter().all(|it| it.info.cache == Cache::Cold && it.info.conversation.is_none()));
    assert_eq!(mixed[1].of_request(12, &Manifest::default()).info.id, "turn_02@r2");
}

#[test]
fn the_known_traces_give_the_same_requests() {
    let azure = "TIMESTAMP,ContextTokens,GeneratedTokens\n2023-11-16 23:59:59.2500000,900,20\n\
                 2023-11-16 23:59:59.75,5000,70\n2023-11-17 01:00:01.250+01:00,300,0\n";
    let burst = "Timestamp,Model,Request tokens,Response tokens\n5,m,900,20\n5.5,m,5000,70\n7,m,300,1\n";
    for (name, content) in [("t.jsonl", MOONCAKE), ("t.csv", azure), ("t.csv", burst)] {
        let case = trace(name, content, &Plan::default()).unwrap().cases.remove(0);
        assert_eq!(requests(&case), [(0, 900, 20), (500, 5000, 70), (2000, 300, 1)], "{content}");
        assert_eq!((case.info.id.as_str(), case.info.rate, case.info.concurrency), ("trace", Some(1.0), 3));
        assert!(case.estimated_prompt_tokens() >= 5000 && case.info.max_tokens == 70 && case.info.full_length);
    }
}

#[test]
fn a_trace_can_be_shortened_cut_and_sped_up() {
    let plan = Plan { sample: Some(2), ..rates(&[1.0, 4.0]) };
    let workload =
        trace("t.jsonl", MOONCAKE, &Plan { max_tokens: Some(9), context: at(&[512]).context, ..plan }).unwrap();
    assert_eq!(ids(&workload), ["trace@r1", "trace@r4"]);
    assert_eq!(requests(&workload.cases[1]), [(0, 512, 9), (250, 300, 1)]);
}

#[test]
fn a_bad_trace_names_its_line() {
    let files = [
        ("t.csv", "TIMESTAMP,ContextTokens,GeneratedTokens\n11/16/2023,5,5", "line 2: `timestamp` must be a time"),
        ("t.jsonl", r#"{"timestamp": 0, "input_length": -1, "output_length": 1}"#, "line 1: `input_length` must be"),
        ("t.jsonl", r#"{"input_length": 1, "output_length": 1}"#, "line 1: the request has no `timestamp`"),
        ("t.jsonl", r#"{"prompt": "Q"}"#, "line 1: a request of a trace needs `timestamp`"),
        ("t.jsonl", "", "has no requests"),
        ("t.csv", "timestamp,input_length,output_length\n0,1,1\n1e300,1,1", "limit of 30 days"),
    ];
    for (name, content, wanted) in files {
        let error = trace(name, content, &Plan::default()).unwrap_err().to_string();
        assert!(error.contains(wanted), "{error}");
    }
}
