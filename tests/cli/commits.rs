//! Commits as arms, `bench bisect` and `bench history`, on a repository whose engine is the scripted server.

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::started::wait_until;
use crate::support::{Finished, Sandbox};

const FAST: &str = "--step 0.015";
const SLOW: &str = "--step 0.075";
const LOOPING: &str = "--step 0.075 --quirk split";
/// A commit with these flags does not build.
pub const BROKEN: &str = "broken";
const CRASHING: &str = "--no-such-flag";

pub const ENGINE: &str = "command,command={checkout}/server {port}";
/// It counts the builds.
pub const BUILD: &str = "echo >> $HOME/builds; if grep -q broken engine.sh; then echo no such header; exit 1; fi; \
                         install -m 755 engine.sh server";
pub const BRIEF: &str = "--only=prose --max-tokens=8 --warmup=0 --rest=0 --rounds=4";

pub struct Project {
    pub sandbox: Sandbox,
    /// The hashes, oldest first.
    pub commits: Vec<String>,
}

impl Project {
    /// A repository with a commit for each set of the server's flags.
    pub fn new(flags: &[&str]) -> Self {
        let mut project = Self { sandbox: Sandbox::new(), commits: Vec::new() };
        project.sandbox.write("home/builds", "");
        project.sandbox.shell("git init -q -b main repo").exits(0);
        flags.iter().for_each(|flags| project.commit(flags));
        project
    }

    fn commit(&mut self, flags: &str) {
        let (server, number) = (Sandbox::scripted_server(), self.commits.len());
        self.sandbox.write("repo/engine.sh", format!("#!/bin/sh\nexec {} --port $1 {flags}\n", server.display()));
        self.sandbox.write("subject", format!("<script>@all \u{1b}[2J change {number}"));
        self.git("add .");
        self.git("commit -q --allow-empty -F ../subject");
        self.commits.push(self.git("rev-parse HEAD"));
    }

    fn git(&self, line: &str) -> String {
        let git = format!("git -C repo -c user.name=t -c user.email=t@example.com {line}");
        self.sandbox.shell(&git).exits(0).stdout.trim().to_owned()
    }

    /// A command line, with the flags that every test gives.
    fn line(&self, line: &str) -> String {
        format!("{line} --repo repo --build '{BUILD}' {BRIEF}")
    }

    fn follow(&self, command: &str, range: &str) -> String {
        self.line(&format!("{command} {range} --arm 'e={ENGINE}' --metric decode --tolerance 45% --out out"))
    }

    pub fn bench(&self, line: &str) -> Finished {
        self.sandbox.bench_with("BENCH_CACHE_DIR", self.sandbox.path("cache"), line)
    }

    fn spawn(&self, line: &str) -> std::process::Child {
        let mut command = self.sandbox.command(line);
        command.env("BENCH_CACHE_DIR", self.sandbox.path("cache")).stderr(std::process::Stdio::null()).spawn().unwrap()
    }

    /// What `verify` says of a copy of the series with one file edited. It fails, and still does once the hashes fit.
    fn forge(&self, file: &str, edit: impl FnOnce(&mut Value)) -> Finished {
        self.sandbox.shell("rm -rf forged; cp -R out forged").exits(0);
        let mut value = self.sandbox.json(&format!("forged/{file}"));
        edit(&mut value);
        self.sandbox.write(&format!("forged/{file}"), value.to_string());
        self.bench("verify forged").exits(1).prints(&format!("{file} has changed"));
        crate::verify::make_hashes_fit(&self.sandbox, "forged");
        self.bench("verify forged").exits(1)
    }

    fn builds(&self) -> usize {
        self.sandbox.read("home/builds").len()
    }

    fn finished_runs(&self) -> Vec<(String, String)> {
        let runs = self.sandbox.path("out/runs").read_dir().into_iter().flatten().flatten();
        let sums = |run: std::fs::DirEntry| {
            Some((run.file_name().into_string().ok()?, std::fs::read_to_string(run.path().join("SHA256SUMS")).ok()?))
        };
        runs.filter_map(sums).collect()
    }
}

#[test]
fn commits_are_built_once_and_recorded_and_the_repository_is_untouched() {
    let project = Project::new(&[FAST, SLOW]);
    project.sandbox.write("repo/engine.sh", "work in progress");
    let state = || project.sandbox.shell("find repo -type f | sort | xargs cksum").exits(0).stdout;
    let before = state();
    let run = |out: &str| {
        project
            .line(&format!("run --arm 'old={ENGINE},rev=main~1' --arm 'new={ENGINE},rev=main' --workload gate {out}"))
    };

    project.bench(&run("--dry-run")).exits(0);
    assert_eq!(project.builds(), 0);
    project.bench(&run("--gate --metric decode --out a --write markdown=gate.md")).exits(1);
    let comment = project.sandbox.read("gate.md");
    let commits = format!("from {} to {}.", &project.commits[0][..8], &project.commits[1][..8]);
    assert!(comment.lines().next().unwrap().ends_with(&commits) && !comment.contains("<script>"), "{comment}");
    assert_eq!(project.sandbox.json("a/manifest.json")["annex"]["commits"]["new"]["commit"], project.commits[1]);
    project.bench("run --resume a").exits(1).says("complete already");
    project.bench("verify a").exits(0);
    assert_eq!((project.builds(), state()), (2, before));
}

#[test]
fn the_cache_gives_up_the_builds_that_are_not_in_use() {
    let project = Project::new(&[FAST, FAST]);
    let checkouts = || project.sandbox.shell("ls -d cache/builds/*/checkout").stdout.lines().count();
    for (revision, limit, kept) in [("main~1", "1", 1), ("main", "1", 2), ("main", "0", 1)] {
        let mut command =
            project.sandbox.command(&project.line(&format!("run --arm 'a={ENGINE},rev={revision}' --workload gate")));
        command.env("BENCH_CACHE_DIR", project.sandbox.path("cache")).env("BENCH_BUILD_CACHE_GIB", limit);
        Finished::from(command.output().unwrap()).exits(0);
        assert_eq!(checkouts(), kept);
    }
    assert_eq!(project.builds(), 2);
}

#[test]
fn bad_input_gets_its_cause_and_its_fix() {
    let project = Project::new(&[BROKEN, FAST, FAST]);
    let refused = |line: String| project.bench(&line).exits(2);
    refused(project.follow("bisect", "main")).says("is not a range").says("OLD..NEW");
    refused(project.follow("bisect", "main~1...main")).says("is not a range");
    refused(project.follow("bisect", "main..main")).says("is empty");
    refused(project.follow("history", "main..main~1")).says("runs backwards").says("main~1..main");
    refused(project.follow("history", "mian..main")).says("unknown revision `mian`");
    refused(project.follow("bisect", "main~1..main").replace("--repo repo", "--repo home"))
        .says("not a git repository");
    refused(project.follow("bisect", "main~1..main").replace("{checkout}/", "")).says("takes nothing from its commit");
    refused(project.line(&format!("run --arm 'a={ENGINE},rev=--all' --workload gate"))).says("unknown revision");
    refused(format!("run --arm 'a={ENGINE}'")).says("add rev=COMMIT");
    refused(project.line("run --arm a=http://127.0.0.1:1,rev=main --workload gate"))
        .says("no effect on a running server");
    project.sandbox.shell("git clone -q --depth 1 file://$PWD/repo shallow").exits(0);
    let shallow = |line: String| line.replace("--repo repo", "--repo shallow");
    refused(shallow(project.follow("bisect", "main~2..main"))).says("shallow clone").says("git fetch --unshallow");
    assert!(project.builds() == 0 && !project.sandbox.path("out").exists());

    project.bench(&shallow(project.line(&format!("run --arm 'a={ENGINE},rev=main' --workload gate")))).exits(0);
    project
        .bench(&project.line(&format!("run --arm 'a={ENGINE},rev=main~2' --workload gate")))
        .exits(3)
        .says("no such header");
    project.bench(&project.follow("bisect", "main~2..main")).exits(3).says("no such header");
}

#[test]
fn bisect_steps_round_broken_commits_and_survives_being_killed() {
    let project = Project::new(&[FAST, FAST, CRASHING, FAST, BROKEN, FAST, SLOW, SLOW, SLOW]);
    let line = project.follow("bisect", "main~8..main");
    let mut killed = project.spawn(&line);
    wait_until(|| project.finished_runs().len() >= 2);
    killed.kill().and_then(|()| killed.wait()).unwrap();
    let kept = project.finished_runs();

    let printed = project.bench(&line).exits(0).prints(&format!("First bad commit: {}", project.commits[6]));
    assert!(!printed.stdout.contains('\u{1b}') && !printed.stderr.contains('\u{1b}'));
    let found = project.sandbox.json("out/bisect.json");
    assert_eq!(found["first_bad"], project.commits[6]);
    assert!(found["skipped"].as_array().unwrap().contains(&json!(project.commits[4])), "{found}");
    assert!(kept.iter().all(|run| project.finished_runs().contains(run)));
    project.bench("verify out").exits(0).prints("they reproduce bisect.json");
    project.bench("report out").exits(0).prints("First bad commit");
    project.bench(&line.replace("45%", "40%")).exits(2).says("was begun with another");
    project.forge("bisect.json", |found| found["first_bad"] = json!(project.commits[7])).prints("first_bad is");
}

#[test]
fn bisect_finds_a_loss_of_fidelity() {
    let project = Project::new(&[SLOW, SLOW, LOOPING, LOOPING]);
    project.bench(&project.follow("bisect", "main~3..main")).exits(0).prints("Degraded text");
    assert_eq!(project.sandbox.json("out/bisect.json")["first_bad"], project.commits[2]);
}

#[test]
fn bisect_and_history_count_the_side_requests_of_a_replay() {
    let slow_title = format!("{FAST} --slow-on title");
    let project = Project::new(&[FAST, FAST, &slow_title, &slow_title]);
    let said = |role: &str, text: &str| json!({"role": role, "content": text});
    let turns = [said("user", "Mend the build."), said("assistant", "Which one?"), said("user", "The first.")];
    let requests = [&turns[..1], &[said("user", "Give this a title.")], &turns];
    project
        .sandbox
        .write("work.jsonl", requests.map(|messages| format!("{}\n", json!({"messages": messages}))).concat());
    let follow = |command: &str, range: &str| {
        let line = project.follow(command, range).replace("--only=prose", "--workload work.jsonl --reference none");
        project.bench(&line.replace("--metric decode", "").replace("--out out", &format!("--out {command}"))).exits(0)
    };
    follow("bisect", "main~3..main").prints(&format!("First bad commit: {}", project.commits[2]));
    follow("history", "main~3..main~1").prints("the conversation time rose by").prints("side requests took");
    assert_eq!(project.sandbox.json("history/history.json")["changes"][0]["commit"], project.commits[2]);
}

#[test]
fn bisect_says_when_it_cannot_tell() {
    let project = Project::new(&[FAST, FAST, CRASHING, SLOW]);
    project.bench(&project.follow("bisect", "main~3..main")).exits(4).prints("Cannot tell");
    let found = project.sandbox.json("out/bisect.json");
    assert_eq!([&found["first_bad"], &found["remaining"]], [&Value::Null, &json!(project.commits[2..])]);
    project.bench(&project.follow("bisect", "main~3..main~2")).exits(4).prints("not shown to differ");
}

#[test]
fn a_history_grows_is_drawn_and_verifies() {
    let mut project = Project::new(&[FAST, FAST, BROKEN, SLOW]);
    let line = project.follow("history", &format!("{}..main", project.commits[0]));
    let mut interrupted = project.spawn(&line);
    wait_until(|| !project.finished_runs().is_empty());
    kill_process(Pid::from_child(&interrupted), Signal::INT).unwrap();
    assert_eq!(interrupted.wait().unwrap().code(), Some(130));
    project.bench("verify out").exits(0).prints("interrupted");
    project.bench(&line).exits(0).prints("the decode rate fell by");

    let (builds, runs) = (project.builds(), project.finished_runs());
    project.commit(LOOPING);
    project.bench(&line).exits(0).prints("the text became degraded");
    assert!(project.builds() == builds + 1 && runs.iter().all(|run| project.finished_runs().contains(run)));
    let history = project.sandbox.json("out/history.json");
    let column = |list: &str, field: &str| {
        history[list].as_array().unwrap().iter().map(|it| it[field].clone()).collect::<Value>()
    };
    assert_eq!(column("commits", "commit"), json!(project.commits));
    assert_eq!(
        [column("changes", "kind"), column("changes", "commit")],
        [json!(["step", "fidelity"]), json!(project.commits[3..])]
    );
    let [first, _, broken, slow, looping] = &history["commits"].as_array().unwrap()[..] else { panic!("{history}") };
    assert!(first["decode_x"] == 1.0 && broken["decode_x"].is_null() && looping["fidelity"] == "degraded");
    assert!(slow["low"].as_f64() < slow["decode_x"].as_f64() && slow["high"].as_f64() < Some(0.55), "{slow}");

    project.bench("report out -o history.html").exits(0);
    let page = project.sandbox.read("history.html");
    assert!(page.contains("class=\"band") && page.contains(&project.commits[4][..8]) && !page.contains("<script"));
    project.bench("verify history.html out").exits(0);
    project.bench(&project.follow("history", "main~1..main")).exits(2).says("start the range there");
    project.sandbox.write("history.html", page.replace("fell by", "rose by"));
    project.bench("verify history.html out").exits(1).prints("rose by");

    project.forge("history.json", |it| it["commits"][3]["decode_x"] = json!(0.99)).prints("commits[3].decode_x");
    project.forge("series.json", |it| it["job"] = json!("bisect")).prints("it holds history.json");
    project.forge("series.json", |it| it["definitions"] = Value::Null).prints("older definitions");
    project.sandbox.write(
        "out/series.json",
        project.sandbox.read("out/series.json").replacen(
            "\"unbuilt\": {",
            &format!("\"unbuilt\": {{\"{}\": \"its build failed\",", project.commits[3]),
            1,
        ),
    );
    project.bench("report out").exits(0).says("is not as it was measured").prints("the decode rate fell by");
    project.bench(&line).exits(2).says("series.json has changed");
}

#[test]
fn a_commit_that_cuts_its_replies_off_or_refuses_a_case_is_found() {
    for broken in ["--tokens 4", "--context 200"] {
        let project = Project::new(&[FAST, FAST, &format!("{FAST} {broken}"), FAST]);
        let follow = |job: &str, range: &str| {
            let line = project.follow(job, range).replace("--only=prose", "--workload gate --only=prose,read");
            project.bench(&line.replace("--out out", &format!("--max-rounds 4 --out {job}"))).exits(0)
        };
        follow("history", "main~3..main").prints("began to leave work undone").prints("does all the work again");
        let history = project.sandbox.json("history/history.json");
        assert_eq!(history["changes"][0]["commit"], project.commits[2]);
        assert_ne!(history["commits"][2]["fidelity"], "faithful");
        follow("bisect", "main~3..main~1").prints("did not do the same work");
        assert_eq!(project.sandbox.json("bisect/bisect.json")["first_bad"], project.commits[2]);
    }
}

#[test]
fn a_series_keeps_the_workload_that_it_began_with() {
    let project = Project::new(&[FAST, FAST, FAST]);
    let line = |range: &str| format!("{} --max-rounds 4", project.follow("history", range));
    project.bench(&format!("{} --workload gate", line("main~2..main~1"))).exits(0);
    project.bench(&line("main~2..main")).exits(0);
    for (run, _) in project.finished_runs() {
        assert_eq!(
            project.sandbox.json(&format!("out/runs/{run}/manifest.json"))["plan"]["workloads"],
            json!(["gate"])
        );
    }
}

#[test]
fn a_history_takes_every_nth_commit_or_the_tags_and_follows_merges() {
    let mut project = Project::new(&[FAST, FAST, FAST]);
    project.git("tag -a -m one v1 main~1");
    project.git("checkout -q -b side main~2");
    project.git("commit -q --allow-empty -m side");
    project.git("checkout -q main");
    project.git("merge -q --no-ff -m merge side");
    project.commits.push(project.git("rev-parse HEAD"));
    let measured = |flag: &str| {
        project.bench(&format!("{} {flag} --max-rounds 4", project.follow("history", "main~3..main"))).exits(0);
        let history = project.sandbox.json("out/history.json");
        let position = |it: &Value| project.commits.iter().position(|hash| it["commit"] == *hash).unwrap();
        history["commits"].as_array().unwrap().iter().map(position).collect::<Vec<_>>()
    };
    assert_eq!(measured("--tags"), [0, 1, 3]);
    assert_eq!(measured("--every 2"), [0, 1, 2, 3]);
}
