//! Committed files that the code generates stay current. `BENCH_BLESS=1` rewrites them.

use std::path::{Path, PathBuf};

use schemars::schema_for;

pub fn in_repository(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(name)
}

#[track_caller]
fn assert_current(name: &str, content: &str) {
    let file = in_repository(name);
    if std::env::var_os("BENCH_BLESS").is_some() {
        std::fs::create_dir_all(file.parent().unwrap()).unwrap();
        std::fs::write(&file, content).unwrap();
    }
    assert!(std::fs::read_to_string(file).unwrap() == content, "{name} is stale; run the tests with BENCH_BLESS=1");
}

#[test]
fn the_schemas_are_current() {
    for (name, schema) in [
        ("plan", schema_for!(bench::plan::Plan)),
        ("workload", schema_for!(bench::workload::WorkloadFile)),
        ("summary", schema_for!(bench::analysis::Summary)),
    ] {
        assert_current(&format!("schemas/{name}.json"), &(serde_json::to_string_pretty(&schema).unwrap() + "\n"));
    }
}
