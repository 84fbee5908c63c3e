//! The GitHub Action's scripts, with a mock of the API for comments.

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
    script_in(sandbox, ".", name, variables)
}

/// `line` is a script's name with its arguments. The variables of a job that runs these tests do not reach it.
fn script_in(sandbox: &Sandbox, dir: &str, line: &str, variables: &[(&str, &str)]) -> Finished {
    let quote = |text: &str| shlex::try_quote(text).unwrap().into_owned();
    let variables: Vec<String> = variables.iter().map(|(name, value)| format!("{name}={}", quote(value))).collect();
    let (scripts, variables) = (quote(in_repository("scripts").to_str().unwrap()), variables.join(" "));
    let job = "GITHUB_BASE_REF GITHUB_EVENT_NAME GITHUB_OUTPUT GITHUB_SHA GITHUB_WORKSPACE";
    sandbox.shell(&format!("unset {job}; cd {dir} && {variables} {scripts}/{line}"))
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

/// The repository `upstream`, which holds an engine in C, and stands for the one on GitHub.
struct Upstream(Sandbox);

impl Upstream {
    fn new() -> Self {
        let upstream = Self(Sandbox::new());
        upstream.0.write("home/.gitconfig", "[user]\nname = t\nemail = t@example.com\n");
        upstream.0.copy("tests/cli/c_engine", "upstream");
        upstream.shell("git init -q -b main upstream");
        upstream.commit("upstream", "pace.h", "#define STEP_MS 15");
        upstream
    }

    fn shell(&self, line: &str) -> String {
        self.0.shell(&format!("set -e; {line}")).exits(0).stdout.trim().to_owned()
    }

    fn commit(&self, repository: &str, file: &str, line: &str) -> String {
        self.0.write(&format!("{repository}/{file}"), format!("{line}\n"));
        self.shell(&format!("cd {repository}; git add .; git commit -q -m 'Edit {file}'; git rev-parse HEAD"))
    }

    /// Merges the head of the clone `fork` into `main`, under the pull request's name and on no branch.
    fn open_pull_request(&self) -> String {
        self.shell(
            "cd upstream; git fetch -q ../fork +HEAD:refs/pull/7/head; git checkout -q --detach main; \
             git merge -q --no-ff -m Merge refs/pull/7/head; git update-ref refs/pull/7/merge HEAD; \
             git checkout -q main; git rev-parse refs/pull/7/merge",
        )
    }

    /// Makes `work` as actions/checkout does: one commit, with no parents and no branch.
    fn check_out(&self, commit: &str) {
        self.shell(&format!(
            "rm -rf work; git init -q work; cd work; git remote add origin \"file://$OLDPWD/upstream\"; \
             git fetch -q --no-tags --depth=1 origin +{commit}:refs/remotes/pull/7/merge; \
             git checkout -q --force refs/remotes/pull/7/merge"
        ));
    }

    /// Runs one of the Action's scripts on a fresh checkout of the job's commit.
    fn job(&self, name: &str, commit: &str, variables: &[(&str, &str)]) -> Finished {
        self.check_out(commit);
        script_in(&self.0, "work", name, &[&[("GITHUB_SHA", commit)], variables].concat())
    }

    #[track_caller]
    fn base(&self, commit: &str, variables: &[(&str, &str)]) -> String {
        self.job("action-commits", commit, variables).exits(0).stdout.split(' ').next().unwrap().to_owned()
    }
}

const PULL_REQUEST: [(&str, &str); 2] = [("GITHUB_EVENT_NAME", "pull_request"), ("GITHUB_BASE_REF", "main")];

#[test]
fn a_forks_pull_request_is_compiled_from_a_shallow_clone_and_answers_only_for_its_own_change() {
    let upstream = Upstream::new();
    let args = BRIEF.replace(' ', "\n");
    let inputs = [
        ("INPUT_BENCH", "bench"),
        ("INPUT_ENGINE", ENGINE),
        ("INPUT_BUILD", "cc -O2 -o {checkout}/server server.c"),
        ("INPUT_ARGS", &args),
        ("INPUT_GATE_ARGS", "--metric=decode\n--tolerance=45%"),
        ("GITHUB_STEP_SUMMARY", "summary.md"),
        ("BENCH_CACHE_DIR", "../my cache"),
    ];
    let gate = || upstream.job("action", &upstream.open_pull_request(), &[&PULL_REQUEST[..], &inputs].concat());
    upstream.shell("git clone -q upstream fork");
    upstream.commit("fork", "README.md", "An engine.");
    let anothers = upstream.commit("upstream", "pace.h", "#define STEP_MS 40");

    gate().exits(0);
    assert_eq!(upstream.0.json("work/bench-run/manifest.json")["annex"]["commits"]["base"]["commit"], anothers);

    upstream.shell("git -C fork pull -q --no-rebase --no-edit");
    upstream.commit("fork", "pace.h", "#define STEP_MS 160");
    gate().exits(1);
    assert!(upstream.0.read("work/summary.md").starts_with("**bench gate: regressed.**"));
}

#[test]
fn every_event_gets_the_base_that_its_change_was_made_on() {
    let upstream = Upstream::new();
    let root = upstream.shell("git -C upstream rev-parse HEAD");
    let parted = upstream.commit("upstream", "a", "1");
    upstream.shell("git clone -q upstream fork");
    let [first, second] = ["1", "2"].map(|line| upstream.commit("fork", "b", line));
    let latest = upstream.commit("upstream", "a", "2");
    let merge = upstream.open_pull_request();
    let zeros = "0".repeat(40);
    let push = |before| [("GITHUB_EVENT_NAME", "push"), ("DEFAULT_BRANCH", "main"), ("BEFORE", before)];

    assert_eq!(upstream.base(&merge, &PULL_REQUEST), latest);
    assert_eq!(upstream.base(&merge, &[&PULL_REQUEST[..], &[("INPUT_HEAD", &second)]].concat()), parted);
    assert_eq!(upstream.base(&merge, &[&PULL_REQUEST[..], &[("INPUT_BASE", &root)]].concat()), root);
    assert_eq!(upstream.base(&second, &push(&first)), first);
    assert_eq!(upstream.base(&second, &push(&zeros)), parted);
    assert_eq!(upstream.base(&latest, &push(&zeros)), parted);
    upstream.job("action-commits", &root, &push(&zeros)).exits(2).says("no commit to compare");
    upstream.job("action-commits", &latest, &[("GITHUB_EVENT_NAME", "pull_request_target")]).exits(2);
}

#[test]
fn a_container_job_trusts_a_workspace_that_is_another_users() {
    let upstream = Upstream::new();
    let head = upstream.commit("upstream", "a", "1");
    upstream.shell("git clone -q upstream work");
    let foreign = [("GIT_TEST_ASSUME_DIFFERENT_OWNER", "1"), ("GIT_CONFIG_NOSYSTEM", "1")];
    let run = format!(
        "{} bench run --repo work --arm 'e={ENGINE},rev=HEAD' --workload gate --dry-run",
        foreign.map(|(name, value)| format!("{name}={value}")).join(" ")
    );
    upstream.0.shell(&run).exits(2).says("safe.directory");
    let job = [&foreign[..], &[("GITHUB_WORKSPACE", "work"), ("GITHUB_SHA", &head)]].concat();
    script_in(&upstream.0, "work", "action-commits", &job).exits(0).prints(&head);
    upstream.0.shell(&run).exits(0);
}

#[test]
fn bench_comes_from_the_release_only_if_the_action_is_that_release() {
    let (sandbox, version) = (Sandbox::new(), env!("CARGO_PKG_VERSION"));
    let tag = format!("v{version}");
    let release = format!("github/o/bench/releases/download/{tag}");
    sandbox.write("top/bench", "#!/bin/sh\necho released\n");
    sandbox
        .shell(&format!(
            "set -e; chmod +x top/bench; mkdir -p temp {release}; cd {release}; \
             for name in aarch64-apple-darwin-dotprod aarch64-unknown-linux-gnu-dotprod x86_64-unknown-linux-gnu-avx2; do \
             file=bench-{version}-$name.tar.gz; tar -C \"$OLDPWD\" -czf $file top; \
             {{ sha256sum $file || shasum -a 256 $file; }} > $file.sha256; done"
        ))
        .exits(0);
    let [github, temp, outputs] = ["github", "temp", "outputs"].map(|name| sandbox.path(name).display().to_string());
    let github = format!("file://{github}");
    let job = [("GITHUB_SERVER_URL", &*github), ("RUNNER_TEMP", &temp), ("GITHUB_OUTPUT", &outputs)];
    let download = |at: &str| {
        sandbox.shell("rm -rf temp/*; : > outputs").exits(0);
        let action = [("ACTION_REPOSITORY", "o/bench"), ("ACTION_REF", at)];
        script(&sandbox, "action-install download", &[&job[..], &action].concat()).exits(0);
        sandbox.read("outputs")
    };

    assert_eq!(download(&tag), "");
    let installed = script(&sandbox, "action-install", &job).exits(0).stdout;
    sandbox.shell(&installed).exits(0).prints("released");
    let cache_key = download("main");
    assert!(cache_key.starts_with(&format!("key=bench-{version}-")), "{cache_key}");
    sandbox.shell(&format!("for file in {release}/*.tar.gz; do echo >> $file; done")).exits(0);
    assert_eq!(download(&tag), cache_key);
    assert!(!sandbox.path("temp/bench-action/bench").exists());
}

#[test]
fn a_push_that_was_never_gated_does_not_keep_the_last_verdict() {
    let (sandbox, comments) = (Sandbox::new(), Comments::default());
    let server = github(&comments);
    sandbox.write("bench-gate/gate.md", "**bench gate: pass.**\n");
    comment(&sandbox, &server, "t0ken");
    sandbox.shell("rm -r bench-gate").exits(0);
    comment(&sandbox, &server, "t0ken");
    let comments = comments.lock().unwrap();
    assert!(comments.len() == 1 && comments[0]["body"].as_str().unwrap().starts_with("**bench gate: no verdict.**"));
}
