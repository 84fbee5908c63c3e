//! Checking commits out and building them, in awkward places and awkward repositories.

use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process, test_kill_process};

use crate::commits::{BRIEF, ENGINE, Project};
use crate::started::wait_until;
use crate::support::Finished;

const FAST: &str = "--step 0.001";
const INSTALL: &str = "install -m 755 engine.sh server";

/// The line that builds `main` with `build`, and measures it.
fn line(build: &str) -> String {
    let build = shlex::try_quote(build).unwrap();
    format!("run --repo repo --build {build} --arm 'e={ENGINE},rev=main' --workload gate {BRIEF}")
}

fn build(project: &Project, build: &str) -> Finished {
    project.bench(&line(build))
}

#[test]
fn a_checkout_with_a_space_in_its_path_stays_one_word() {
    let Project { sandbox, .. } = Project::new(&[FAST]);
    sandbox.write("My/notes", "mine");
    let run = |line: &str| sandbox.bench_with("BENCH_CACHE_DIR", sandbox.path("My Cache"), line);
    let line_with_shell = line(&format!("rm -rf {{checkout}}/build \"{{checkout}}/x\"; {INSTALL}"))
        .replace(ENGINE, "command,command=sh -c \"exec {checkout}/server {port}\"");
    run(&line_with_shell).exits(0);
    run(&line("sh -c 'rm -rf {checkout}/build'")).exits(2).says("a shell could split");
    assert_eq!(sandbox.read("My/notes"), "mine");
}

#[test]
fn the_cache_evicts_only_its_own_builds() {
    let Project { sandbox, .. } = Project::new(&[FAST]);
    let mine =
        ["cache/builds/mine/checkout/a", "cache/builds/mine/build.log", "cache/builds/0123abcd-0123abcd/checkout/a"];
    mine.iter().for_each(|file| drop(sandbox.write(file, "mine")));
    sandbox.shell(&format!("BENCH_CACHE_DIR=cache BENCH_BUILD_CACHE_GIB=0 bench {}", line(INSTALL))).exits(0);
    assert!(mine.iter().all(|file| sandbox.read(file) == "mine"));
}

#[test]
fn a_build_that_made_no_program_or_left_a_read_only_folder_is_made_again() {
    let project = Project::new(&[FAST]);
    let masked = format!("mkdir mod; touch mod/f; chmod 555 mod; {{ test -e ~/mended && {INSTALL}; }} | cat");
    build(&project, &masked).exits(3).says("has no program");
    project.sandbox.write("home/mended", "");
    build(&project, &masked).exits(0);
    project.sandbox.shell("rm cache/builds/*/checkout/server").exits(0);
    build(&project, &masked).exits(0).says("Building");
    project.sandbox.shell("chmod -R u+w cache").exits(0);
}

#[test]
fn a_full_disk_stops_a_history_and_is_not_held_against_the_commit() {
    let project = Project::new(&[FAST, "--step 0.002"]);
    project.sandbox.write("home/full", "");
    let fails =
        "if test -e ~/full && grep -q 0.002 engine.sh; then echo ld: No space left on device; seq 50; exit 1; fi";
    let history = format!(
        "history main~1..main --repo repo --build '{fails}; {INSTALL}' --arm 'e={ENGINE}' {BRIEF} --max-rounds 4 --out h"
    );
    project.bench(&history).exits(3).says("the disk is full");
    project.sandbox.shell("rm home/full").exits(0);
    project.bench(&history).exits(0);
    assert!(project.sandbox.json("h/history.json")["commits"][1]["skipped"].is_null());
}

#[test]
fn a_checkout_has_its_submodules_its_tags_and_an_origin_without_secrets() {
    let project = Project::new(&[FAST]);
    let git = "git -c user.name=t -c user.email=t@example.com -c protocol.file.allow=always";
    let setup = format!(
        "set -e; for name in lib inner; do git init -q $name; echo $name > $name/file; git -C $name add .; \
         {git} -C $name commit -q -m one; done; \
         {git} -C lib submodule -q add ../inner; {git} -C lib commit -q -m two; \
         {git} -C repo submodule -q add ../lib 'third party'; {git} -C repo submodule -q update --init --recursive; \
         {git} -C repo commit -q -m two; git -C repo tag v1; git clone -q repo plain; \
         git -C repo remote add origin https://me:swordfish@127.0.0.1:1/o/r.git"
    );
    project.sandbox.shell(&setup).exits(0);
    let record = format!("{{ cat third*/file third*/inner/file; git describe --tags; }} > ~/seen; {INSTALL}");
    // An older git has no reftable, and ignores the variable.
    let run = format!("GIT_DEFAULT_REF_FORMAT=reftable BENCH_CACHE_DIR=cache bench {}", line(&record));
    project.sandbox.shell(&run).exits(0);
    assert_eq!(project.sandbox.read("home/seen"), "lib\ninner\nv1\n");
    project.sandbox.shell("cat cache/builds/*/checkout/.git/config").prints("url = https://127.0.0.1:1/o/r.git");
    project.sandbox.shell("grep -r swordfish cache results").exits(1);

    // This clone has no copy of the submodules, and git fetches one from a folder only if it is told that it may.
    let from_plain = format!("rm -rf cache home/seen; {}", run.replace("--repo repo", "--repo plain"));
    project.sandbox.shell(&from_plain).exits(3).says("its submodule third party cannot be fetched");
    project.sandbox.write("home/.gitconfig", "[protocol \"file\"]\nallow = always\n");
    project.sandbox.shell(&from_plain).exits(0);
    assert_eq!(project.sandbox.read("home/seen"), "lib\ninner\nv1\n");
}

#[test]
#[ignore = "needs git-lfs"]
fn real_lfs_files_are_checked_out_and_an_absent_one_stays_a_pointer() {
    let project = Project::new(&[FAST]);
    let setup = "set -e; cd repo; git lfs install --local; git lfs track '*.bin'; echo here > a.bin; echo gone > b.bin; \
                 git add .; git -c user.name=t -c user.email=t@example.com commit -q -m weights; \
                 rm $(grep -rl gone .git/lfs/objects)";
    project.sandbox.shell(setup).exits(0);
    build(&project, &format!("cat a.bin b.bin > ~/seen; git status --porcelain > ~/status; {INSTALL}")).exits(0);
    assert!(project.sandbox.read("home/seen").starts_with("here\nversion "));
    assert_eq!(project.sandbox.read("home/status"), "");
}

#[test]
fn no_child_inherits_a_hooks_repository() {
    let Project { sandbox, .. } = Project::new(&[FAST]);
    let arm = "command,command=sh -c \"env >> ~/seen; exec {checkout}/server {port}\"";
    let run = line(&format!("env > ~/seen; {INSTALL}")).replace(ENGINE, arm);
    sandbox.shell(&format!("GIT_DIR=$PWD/repo/.git GIT_INDEX_FILE=index BENCH_CACHE_DIR=cache bench {run}")).exits(0);
    let seen = sandbox.read("home/seen");
    assert!(seen.matches("BENCH_CACHE_DIR=").count() > 1 && !seen.contains("GIT_DIR=") && !seen.contains("GIT_INDEX"));
}

#[test]
#[cfg(target_os = "linux")]
fn a_daemon_that_has_left_its_group_parent_and_environment_ends_with_the_build() {
    let project = Project::new(&[FAST]);
    let daemon = "(env -i setsid sh -c \"echo \\$\\$ > $HOME/pid; exec sleep 60\" >/dev/null 2>&1 &)";
    build(&project, &format!("{daemon}; until test -s ~/pid; do :; done; {INSTALL}")).exits(0);
    let stat = std::fs::read_to_string(format!("/proc/{}/stat", project.sandbox.read("home/pid").trim()));
    assert!(stat.as_ref().map_or(true, |stat| stat.contains(") Z ")), "{stat:?}");
}

#[test]
fn ctrl_c_ends_the_wait_for_anothers_build() {
    let project = Project::new(&[FAST, FAST]);
    let held = format!("touch ~/building; until test -e ~/go; do sleep 0.05; done; {INSTALL}");
    let history = |out: &str| {
        let line = format!("history main~1..main --repo repo --build '{held}' --arm 'e={ENGINE}' {BRIEF} --out {out}");
        let mut command = project.sandbox.command(&line);
        let log = std::fs::File::create(project.sandbox.path(&format!("{out}.log"))).unwrap();
        command.env("BENCH_CACHE_DIR", "cache").stdout(Stdio::null()).stderr(log).spawn().unwrap()
    };
    let mut builder = history("a");
    wait_until(|| project.sandbox.path("home/building").exists());
    let mut waiter = history("b");
    wait_until(|| project.sandbox.read("b.log").contains("Waiting for another bench"));
    kill_process(Pid::from_child(&waiter), Signal::INT).unwrap();
    assert_eq!(waiter.wait().unwrap().code(), Some(130));
    assert!(test_kill_process(Pid::from_child(&builder)).is_ok() && !project.sandbox.path("b/runs").exists());
    kill_process(Pid::from_child(&builder), Signal::INT).unwrap();
    assert_eq!(builder.wait().unwrap().code(), Some(130));
}
