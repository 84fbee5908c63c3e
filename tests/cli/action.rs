//! The GitHub Action's two scripts, with a mock of the API for comments.

use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use crate::commits::{BRIEF, BROKEN, BUILD, ENGINE, Project};
use crate::support::{Finished, Sandbox, Server, in_repository};

type Comments = Arc<Mutex<Vec<Value>>>;

/// Pull request 7 of `o/r`, for the token `t0ken`. A comment's id is its position.
fn github(comments: &Comments) -> Server {
    let comments = comments.clone();
    Server::start(move |request, connection| {
        let mut comments = comments.lock().unwrap();
        let is_allowed = request.headers.get("authorization").is_some_and(|value| value == "Bearer t0ken");
        let id = request.path.strip_prefix("/repos/o/r/issues/comments/").and_then(|id| id.parse::<usize>().ok());
        match (request.method.as_str(), request.path.as_str(), id) {
            ("GET", "/repos/o/r/issues/7/comments", _) => {
                let page: usize = request.query.strip_prefix("per_page=100&page=").unwrap().parse().unwrap();
                connection.respond(200, json!(comments.chunks(100).nth(page - 1).unwrap_or_default()))
            }
            ("POST", "/repos/o/r/issues/7/comments", _) if is_allowed => {
                let comment = json!({"id": comments.len(), "user": {"type": "Bot"}, "body": request.body["body"]});
                comments.push(comment.clone());
                connection.respond(201, comment)
            }
            ("PATCH", _, Some(id)) if is_allowed => {
                comments[id]["body"] = request.body["body"].clone();
                connection.respond(200, &comments[id])
            }
            _ => connection.respond(403, json!({"message": "not allowed"})),
        }
    })
}

fn script(sandbox: &Sandbox, name: &str, variables: &[(&str, &str)]) -> Finished {
    let quote = |text: &str| shlex::try_quote(text).unwrap().into_owned();
    let variables: Vec<String> = variables.iter().map(|(name, value)| format!("{name}={}", quote(value))).collect();
    let script = in_repository(&format!("scripts/{name}"));
    sandbox.shell(&format!("{} {}", variables.join(" "), quote(script.to_str().unwrap())))
}

fn comment(sandbox: &Sandbox, server: &Server, token: &str) -> Finished {
    let url = server.url();
    let place = [("GITHUB_API_URL", &*url), ("GITHUB_REPOSITORY", "o/r"), ("PULL_REQUEST", "7"), ("no_proxy", "*")];
    script(sandbox, "comment", &[&place[..], &[("INPUT_TOKEN", token)]].concat()).exits(0)
}

#[test]
fn one_comment_follows_a_pull_request_through_a_slowdown_a_crash_and_a_broken_build() {
    let Project { sandbox, commits } = Project::new(&["--step 0.015", "--step 0.075", "--no-such-flag", BROKEN]);
    let quoting = |id| json!({"id": id, "user": {"type": "User"}, "body": "> so?\n<!-- bench gate: bench_gate -->"});
    let comments = Comments::new(Mutex::new((0..130).map(quoting).collect()));
    let (server, args) = (github(&comments), format!("--repo=repo {BRIEF}").replace(' ', "\n"));
    let push = |head: usize, exit: i32| {
        let out = format!("run-{head}");
        let inputs = [
            ("INPUT_BENCH", "bench"),
            ("INPUT_ENGINE", ENGINE),
            ("INPUT_BUILD", BUILD),
            ("INPUT_BASE", &commits[0]),
            ("INPUT_HEAD", &commits[head]),
            ("INPUT_ARGS", &args),
            ("INPUT_GATE_ARGS", "--metric=decode"),
            ("INPUT_OUT", &out),
            ("GITHUB_OUTPUT", "outputs"),
            ("BENCH_CACHE_DIR", "cache"),
        ];
        script(&sandbox, "action", &inputs).exits(exit);
        comment(&sandbox, &server, "t0ken");
        let comments = comments.lock().unwrap();
        assert!(comments.len() == 131 && comments[0] == quoting(0));
        comments[130]["body"].as_str().unwrap().to_owned()
    };

    let slower = push(1, 1);
    assert!(
        slower.starts_with("**bench gate: regressed.** Decode rate -") && slower.contains(&commits[1][..8]),
        "{slower}"
    );
    let crashed = push(2, 3);
    assert!(
        crashed.starts_with("**bench gate: invalid.** An engine crashed") && crashed.contains("--no-such-flag"),
        "{crashed}"
    );
    let unbuilt = push(3, 3);
    assert!(unbuilt.starts_with("**bench gate: no verdict.**") && unbuilt.contains("no such header"), "{unbuilt}");
    assert_eq!(sandbox.read("outputs"), "verdict=regressed\nverdict=invalid\n");
}

#[test]
fn a_token_that_may_not_comment_is_only_a_warning() {
    let (sandbox, comments) = (Sandbox::new(), Comments::default());
    sandbox.write("bench-gate/gate.md", "**bench gate: pass.**\n");
    let printed = comment(&sandbox, &github(&comments), "read-only").prints("pull-requests: write");
    assert!(comments.lock().unwrap().is_empty() && !(printed.stdout + &printed.stderr).contains("read-only"));
}
