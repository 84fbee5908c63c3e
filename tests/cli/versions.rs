//! Released versions as arms, with a stand-in for `uv`, and the bug report.

use std::os::unix::fs::PermissionsExt;

use crate::support::{Finished, Sandbox};

/// It knows five releases of `acme`. From 1.3.0 they are slow, and 1.2.0 does not install.
const UV: &str = r#"#!/bin/sh
echo "$*" >> "$HOME/../uv.log"
case "$1 $2" in
"venv "*) mkdir -p bin ;;
"pip freeze") printf 'acme==%s\nkernels==%s\nmine @ https://me:hunter2@host/x==1\n' "$(cat version)" "$(cat step)" ;;
"pip install")
  version=${6#acme==}
  case $version in 1.0.0 | 1.1.0) step=0.004 ;; 1.3.0 | 1.4.0.post1) step=0.016 ;; *) echo "no wheel" >&2; exit 1 ;; esac
  echo "$version" > version; echo "$step" > step
  printf '#!/bin/sh\nexec "SERVER" --step %s "$@"\n' "$step" > bin/acme; chmod +x bin/acme ;;
"pip compile")
  for end; do :; done
  found=$(printf '%s\n' 1.0.0 1.1.0 1.2.0 1.3.0 1.4.0.post1 | awk -v wanted="$(sed s/acme// wanted.in)" '{
    n = split(wanted, bounds, ",")
    for (i = 1; i <= n; i++) {
      sign = substr(bounds[i], 1, 1); v = bounds[i] ""; sub(/^[<>=]+/, "", v)
      if (sign == "<" && !($0 "" < v "") || sign == ">" && !($0 "" > v "") || sign == "=" && $0 "" != v "") next
    }
    print }' | if [ "$end" = lowest ]; then head -1; else tail -1; fi)
  [ -n "$found" ] || { echo "No solution found" >&2; exit 1; }
  echo "acme==$found" ;;
esac
"#;
const QUICK: &str = "--workload gate --only prose --max-tokens 16 --warmup 0 --rest 0";

pub fn sandbox() -> Sandbox {
    let sandbox = Sandbox::new();
    let uv = sandbox.write("tools/uv", UV.replace("SERVER", &Sandbox::scripted_server().to_string_lossy()));
    std::fs::set_permissions(uv, std::fs::Permissions::from_mode(0o755)).unwrap();
    sandbox.write("home/.keep", "");
    let preset = "bin = 'acme'\npackages = ['acme']\nlaunch.args = ['--port', '{port}']\n";
    sandbox.write("config/presets/acme.toml", preset);
    sandbox
}

pub fn bench(sandbox: &Sandbox, line: &str) -> Finished {
    sandbox.shell(&format!("export PATH=\"$PWD/tools:$PATH\" BENCH_CACHE_DIR=\"$PWD/cache\"; bench {line}"))
}

#[test]
fn two_releases_are_installed_once_compared_and_reported() {
    let sandbox = sandbox();
    let arms = "--arm old=acme,release=v1.1.0 --arm new=acme,release=1.3.0";
    bench(&sandbox, &format!("run {arms} {QUICK} --dry-run")).exits(0).prints("{checkout}/bin/acme");
    assert!(!sandbox.path("uv.log").exists());
    bench(&sandbox, &format!("run {arms} {QUICK} --out run")).exits(0).says("Installing 1.1.0").says("--format issue");
    assert!(!sandbox.read("run/manifest.json").contains("hunter2"));

    sandbox.bench("report run --format issue -o issue.md").exits(0);
    sandbox.bench("verify issue.md run").exits(0);
    let issue = sandbox.read("issue.md");
    assert!(issue.starts_with("### acme 1.3.0 decodes more slowly than acme 1.1.0\n"), "{issue}");
    assert!(issue.contains("Packages that differ: acme 1.1.0 to 1.3.0, kernels 0.004 to 0.016."), "{issue}");

    let log = sandbox.read("uv.log");
    let command = issue.split("```sh\nbench ").nth(1).unwrap().split("\n```").next().unwrap();
    bench(&sandbox, &format!("{command} --out again")).exits(0);
    assert_eq!(sandbox.read("uv.log"), log);
    for key in ["cases", "seed", "rounds"] {
        assert_eq!(sandbox.json("again/manifest.json")[key], sandbox.json("run/manifest.json")[key]);
    }
}

#[test]
fn a_release_that_cannot_be_had_says_why() {
    let sandbox = sandbox();
    let run = |keys: &str| bench(&sandbox, &format!("run --arm 'a={keys}' {QUICK}"));
    run("acme,release=1.2.5").exits(2).says("acme has no release 1.2.5").says("are 1.1.0, 1.2.0, 1.3.0, 1.4.0.post1");
    run("acme,release=1.2.0").exits(3).says("release 1.2.0: its install failed").says("no wheel");
    run("acme,release=1.0; ls").exits(2).says("is not a version");
    run("acme,release=1.0.0,bin=sh").exits(2).says("another program than its release's");
    run("llama.cpp,release=1.0.0,model=m").exits(2).says("from a Python package");
    bench(&sandbox, "bisect 1.3.0..1.1.0 --arm a=acme").exits(2).says("put the older end first: 1.1.0..1.3.0");
    assert!(!sandbox.path("results").exists());
}

#[test]
fn a_range_of_versions_is_bisected_and_followed() {
    let sandbox = sandbox();
    bench(&sandbox, &format!("history 1.0.0.. --arm a=acme {QUICK} --metric decode --rounds 4 --out h"))
        .exits(0)
        .prints("History of a, 1.0.0..1.4.0.post1")
        .prints("1.2.0: its install failed")
        .prints("between 1.1.0 and 1.3.0");
    sandbox.bench("verify h").exits(0);
    sandbox.bench("report h --format issue").exits(0).prints("acme 1.3.0 decodes more slowly than acme 1.0.0");

    sandbox.write("tools/uv", sandbox.read("tools/uv").replace("1.0.0 | 1.1.0)", "1.0.0 | 1.1.0 | 1.2.0)"));
    let line = format!("bisect 1.0.0..1.4.0.post1 --arm a=acme {QUICK} --metric decode --tolerance 30% --out b");
    bench(&sandbox, &line).exits(0).prints("First bad release: 1.3.0").prints("Against 1.2.0");
    sandbox.bench("verify b").exits(0);
    sandbox.bench("report b --format issue").exits(0).prints("--arm a-1.2.0=acme,release=1.2.0");
}

#[test]
fn a_bug_report_holds_nothing_private() {
    let sandbox = sandbox();
    sandbox.write("payroll.toml", "[[case]]\nid = 'salaries'\nprompt = 'The merger is on Friday.'\n");
    sandbox.write("clients/m.bin", "");
    let arm = |name: &str| {
        format!("--arm '{name}=acme,release=1.0.0,model=clients/m.bin,args=--model codename,env.TEAM=falcon'")
    };
    let line = format!("run {} {} --workload payroll.toml --rounds 2 --rest 0 --out run", arm("a"), arm("b"));
    bench(&sandbox, &line).exits(0);
    let issue =
        sandbox.bench("report run --format issue").exits(0).prints("model=m.bin").prints("`args`, `env`").stdout;
    for private in
        ["payroll", "salaries", "merger", "clients", "codename", "falcon", &*sandbox.path("").to_string_lossy()]
    {
        assert!(!issue.contains(private), "{private} is in {issue}");
    }
}
