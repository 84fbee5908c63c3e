//! Downloads, against a hub on loopback.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard};

use bench_engine::models::{LocalModel, Store};
use serde_json::json;
use sha2::{Digest, Sha256};
use tempfile::TempDir;

use crate::checkpoint::Checkpoint;
use crate::files_under;
use crate::import::offline_store;

const COMMIT: &str = "0123456789abcdef0123456789abcdef01234567";
const FILES_A_PAGE: usize = 2;

#[derive(Default)]
struct Script {
    files: BTreeMap<String, Vec<u8>>,
    commit: String,
    /// Files are served from this other origin, after two redirects.
    file_host: Option<String>,
    /// No byte of a file past this one is sent.
    stops_at: Option<usize>,
    /// Each answer is cut after this many bytes.
    cuts_after: Option<usize>,
    ignores_ranges: bool,
    corrupts: bool,
    refuses: Option<u16>,
    /// Hashes are masked for a request with no token.
    is_gated: bool,
    /// The next requests each get status 429, with one of these headers.
    rate_limits: Vec<&'static str>,
    /// The size that the listing gives every file.
    stated_size: Option<u64>,
    seen: Vec<Seen>,
}

#[derive(Clone, Debug)]
struct Seen {
    path: String,
    from: usize,
    authorization: Option<String>,
}

struct Mock {
    url: String,
    script: Arc<Mutex<Script>>,
    dir: TempDir,
}

impl Mock {
    fn new(files: impl IntoIterator<Item = (impl Into<String>, Vec<u8>)>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let files = files.into_iter().map(|(name, bytes)| (name.into(), bytes)).collect();
        let script = Arc::new(Mutex::new(Script { files, commit: COMMIT.into(), ..Script::default() }));
        let shared = script.clone();
        std::thread::spawn(move || {
            listener.incoming().for_each(|stream| shared.lock().unwrap().serve(&stream.unwrap()))
        });
        Self { url, script, dir: tempfile::tempdir().unwrap() }
    }

    fn with_one_model() -> Self {
        Self::new([("m-Q4_K_M.gguf", gguf(1))])
    }

    fn script(&self) -> MutexGuard<'_, Script> {
        self.script.lock().unwrap()
    }

    fn store(&self) -> Store {
        let mut store = offline_store(self.dir.path());
        (store.hub.endpoint, store.hub.offline) = (self.url.clone(), false);
        store
    }

    fn pull(&self, name: &str) -> Result<LocalModel, String> {
        self.store().resolve(name, None).map_err(|error| format!("{error:#}"))
    }

    /// The first byte asked for by each request for a file since the last call.
    fn downloads(&self) -> Vec<usize> {
        self.script().seen.drain(..).filter(|seen| seen.path.contains("/resolve/")).map(|seen| seen.from).collect()
    }
}

impl Script {
    fn serve(&mut self, mut stream: &TcpStream) {
        let lines: Vec<String> =
            BufReader::new(stream).lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
        let header = |name: &str| lines.iter().find_map(|line| line.strip_prefix(name)).map(str::to_owned);
        let seen = Seen {
            path: lines[0].split(' ').nth(1).unwrap().to_owned(),
            from: header("range: bytes=").map_or(0, |range| range.trim_end_matches('-').parse().unwrap()),
            authorization: header("authorization: "),
        };
        let limited = self.rate_limits.pop().map(|header| (429, format!("{header}\r\n"), Vec::new()));
        let (status, headers, body) = limited.unwrap_or_else(|| self.answer(&seen));
        let limit = self
            .stops_at
            .map(|end| end.saturating_sub(seen.from))
            .or(self.cuts_after)
            .filter(|_| seen.path.contains("/resolve/"));
        self.seen.push(seen);
        let head =
            format!("HTTP/1.1 {status} X\r\nconnection: close\r\ncontent-length: {}\r\n{headers}\r\n", body.len());
        let _ = stream.write_all(&[head.as_bytes(), &body[..limit.unwrap_or(usize::MAX).min(body.len())]].concat());
    }

    fn answer(&self, request: &Seen) -> (u16, String, Vec<u8>) {
        let path = &request.path;
        if let Some(status) = self.refuses {
            (status, String::new(), Vec::new())
        } else if request.authorization.as_deref() == Some("Bearer stale") {
            (401, String::new(), Vec::new())
        } else if path.starts_with("/api/models/acme/m/revision/") {
            (200, String::new(), json!({"sha": self.commit}).to_string().into())
        } else if path.starts_with("/api/models/acme/m/tree/") && !path.contains(&self.commit) {
            // Like some mirrors, this one lists a branch and not a commit.
            let first = path.split_once("cursor=").map_or(0, |(_, first)| first.parse().unwrap());
            self.page(first, self.is_gated && request.authorization.is_none())
        } else if let Some(host) = &self.file_host {
            (302, format!("location: {host}/hop{path}\r\n"), Vec::new())
        } else if let Some(rest) = path.strip_prefix("/hop") {
            (307, format!("location: {rest}\r\n"), Vec::new())
        } else if let Some(name) = path.strip_prefix(&format!("/acme/m/resolve/{}/", self.commit)) {
            let mut bytes = self.files[name].clone();
            *bytes.last_mut().unwrap() ^= u8::from(self.corrupts);
            match request.from {
                from if from == 0 || self.ignores_ranges => (200, String::new(), bytes),
                from => (
                    206,
                    format!("content-range: bytes {from}-{}/{}\r\n", bytes.len() - 1, bytes.len()),
                    bytes[from..].to_vec(),
                ),
            }
        } else {
            (404, String::new(), Vec::new())
        }
    }

    fn page(&self, first: usize, is_masked: bool) -> (u16, String, Vec<u8>) {
        let entries = self.files.iter().skip(first).take(FILES_A_PAGE).map(|(path, bytes)| {
            let git = sha1::Sha1::new_with_prefix(format!("blob {}\0", bytes.len())).chain_update(bytes).finalize();
            let oid = if is_masked { "*".repeat(64) } else { sha256(bytes) };
            let lfs = (!path.ends_with(".json")).then(|| json!({"oid": oid}));
            let size = self.stated_size.unwrap_or(bytes.len() as u64);
            json!({"type": "file", "path": path, "size": size, "oid": hex::encode(git), "lfs": lfs})
        });
        let next = first + FILES_A_PAGE;
        let link =
            (next < self.files.len()).then(|| format!("link: <?recursive=true&cursor={next}>; rel=\"next\"\r\n"));
        (200, link.unwrap_or_default(), serde_json::to_vec(&entries.collect::<Vec<_>>()).unwrap())
    }
}

fn gguf(filler: u8) -> Vec<u8> {
    b"GGUF".iter().copied().chain((0..996u32).map(|at| filler.wrapping_add(at as u8))).collect()
}

fn sha256(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}

#[test]
fn a_download_lands_in_the_standard_layout_and_is_not_asked_for_again() {
    let hub = Mock::with_one_model();
    let model = hub.pull("acme/m").unwrap();
    let root = hub.dir.path().join("hub/models--acme--m");
    assert_eq!((&*model.name, &model.sha256), ("m-Q4_K_M", &sha256(&gguf(1))));
    assert_eq!(model.path, root.join(format!("snapshots/{COMMIT}/m-Q4_K_M.gguf")));
    assert_eq!(model.path.read_link().unwrap().to_str().unwrap(), format!("../../blobs/{}", model.sha256));
    assert_eq!(std::fs::read_to_string(root.join("refs/main")).unwrap(), COMMIT);

    hub.script().seen.clear();
    assert_eq!(hub.pull("acme/m:q4_k_m").unwrap(), model);
    assert!(hub.script().seen.is_empty());
}

#[test]
fn a_split_model_comes_whole_and_its_hash_covers_every_part() {
    let [first, second] = ["Q8_0/m-Q8_0-00001-of-00002.gguf", "Q8_0/m-Q8_0-00002-of-00002.gguf"];
    let hub = Mock::new([("A.md", vec![1]), (first, gguf(1)), (second, gguf(2)), ("m-Q4_K_M.gguf", gguf(3))]);
    let model = hub.pull("acme/m:Q8_0").unwrap();
    assert!(model.path.ends_with(first));
    assert_eq!(model.sha256, sha256(&[gguf(1), gguf(2)].concat()));
    assert_eq!(hub.downloads().len(), 2);
    // What is already here does not change what a bare name means.
    assert_eq!(hub.pull("acme/m").unwrap().name, "m-Q4_K_M");
}

#[test]
fn a_cut_connection_resumes_where_it_stopped() {
    let hub = Mock::with_one_model();
    hub.script().cuts_after = Some(400);
    assert_eq!(hub.pull("acme/m").unwrap().sha256, sha256(&gguf(1)));
    assert_eq!(hub.downloads(), [0, 400, 800]);
}

#[test]
fn a_failed_download_leaves_no_model_and_the_next_run_finishes_it() {
    for ignores_ranges in [false, true] {
        let hub = Mock::with_one_model();
        hub.script().stops_at = Some(300);
        let error = hub.pull("acme/m").unwrap_err();
        assert!(error.contains("stopped at 300 B of 1000 B"), "{error}");
        assert_eq!(files_under(hub.dir.path(), "gguf"), [""; 0]);

        hub.downloads();
        hub.script().stops_at = None;
        hub.script().ignores_ranges = ignores_ranges;
        assert_eq!(hub.pull("acme/m").unwrap().sha256, sha256(&gguf(1)));
        assert_eq!(hub.downloads(), [300]);
    }
}

#[test]
fn wrong_bytes_are_never_kept() {
    let hub = Mock::with_one_model();
    hub.script().corrupts = true;
    assert!(hub.pull("acme/m").unwrap_err().contains("does not match the hub's hash"));
    let blobs = hub.dir.path().join("hub/models--acme--m/blobs");
    assert_eq!(blobs.read_dir().unwrap().count(), 0);

    hub.script().corrupts = false;
    std::fs::write(blobs.join(format!("{}.bench.incomplete", sha256(&gguf(1)))), "left by a crash").unwrap();
    assert_eq!(hub.pull("acme/m").unwrap().sha256, sha256(&gguf(1)));
}

#[test]
fn what_others_wrote_in_the_shared_cache_is_never_replaced() {
    let hub = Mock::with_one_model();
    let blob = hub.dir.path().join("hub/models--acme--m/blobs").join(sha256(&gguf(1)));
    let their_download = blob.with_extension("incomplete");
    std::fs::create_dir_all(blob.parent().unwrap()).unwrap();
    std::fs::write(&their_download, "theirs").unwrap();
    let model = hub.pull("acme/m").unwrap();
    assert_eq!(std::fs::read(their_download).unwrap(), b"theirs");

    // An editor either writes through the link, or puts a file in its place.
    for edited in [&blob, &model.path] {
        std::fs::remove_file(edited).unwrap();
        std::fs::write(edited, gguf(9)).unwrap();
        let error = hub.pull("acme/m").unwrap_err();
        assert!(
            error.contains(&format!("{} is not the hub's file", edited.canonicalize().unwrap().display())),
            "{error}"
        );
        assert_eq!(std::fs::read(edited).unwrap(), gguf(9));
        std::fs::remove_file(edited).unwrap();
        assert_eq!(hub.pull("acme/m").unwrap(), model);
    }
}

#[test]
fn other_tools_are_pointed_only_at_a_whole_model_and_never_back() {
    let hub = Mock::new([("m-Q4_K_M.gguf", gguf(1)), ("m-Q8_0.gguf", gguf(2)), ("mmproj-m-f16.gguf", gguf(3))]);
    let main = hub.dir.path().join("hub/models--acme--m/refs/main");
    let named = || std::fs::read_to_string(&main).ok();
    hub.store().form("acme/m").unwrap();
    hub.store().resolve_projector("acme/m", None).unwrap();
    assert_eq!(named(), None);
    hub.pull("acme/m").unwrap();
    assert_eq!(named().unwrap(), COMMIT);

    let mut updating = hub.store();
    updating.hub.update = true;
    hub.script().commit = "e".repeat(40);
    hub.script().files.insert("m-Q4_K_M.gguf".into(), gguf(4));
    hub.script().corrupts = true;
    updating.resolve("acme/m", None).unwrap_err();
    assert_eq!(named().unwrap(), COMMIT);
    hub.script().corrupts = false;
    updating.resolve("acme/m", None).unwrap();
    assert_eq!(named().unwrap(), "e".repeat(40));

    std::fs::write(&main, "f".repeat(40)).unwrap();
    hub.pull("acme/m:Q8_0").unwrap();
    assert_eq!(named().unwrap(), "f".repeat(40));
}

#[test]
fn a_gated_model_comes_once_the_token_is_set() {
    let hub = Mock::with_one_model();
    hub.script().is_gated = true;
    assert!(hub.pull("acme/m").unwrap_err().contains("gated"));
    let mut store = hub.store();
    assert_eq!(files_under(&store.cache, "json"), [""; 0]);

    // Earlier releases kept the masked listing.
    let saved = store.cache.join("listings/models--acme--m/main.json");
    let files: serde_json::Value = serde_json::from_slice(&hub.script().page(0, true).2).unwrap();
    std::fs::create_dir_all(saved.parent().unwrap()).unwrap();
    std::fs::write(saved, json!({"commit": COMMIT, "files": files}).to_string()).unwrap();
    store.hub.token = Some("test-token".into());
    assert_eq!(store.resolve("acme/m", None).unwrap().sha256, sha256(&gguf(1)));
}

#[test]
fn a_stale_token_does_not_stop_a_public_download() {
    let hub = Mock::with_one_model();
    let mut store = hub.store();
    store.hub.token = Some("stale".into());
    assert_eq!(store.resolve("acme/m", None).unwrap().sha256, sha256(&gguf(1)));
    hub.script().refuses = Some(401);
    assert!(format!("{:#}", store.resolve("acme/private", None).unwrap_err()).contains("that the token is valid"));
}

#[test]
fn no_token_is_read_where_the_official_client_would_send_none() {
    if std::env::var_os("HF_HUB_DISABLE_IMPLICIT_TOKEN").is_some() {
        return assert!(Store::from_env().unwrap().hub.token.is_none());
    }
    // The environment is the whole process's, so the test runs again in one of its own.
    let mut again = std::process::Command::new(std::env::current_exe().unwrap());
    again.args(["--exact", std::thread::current().name().unwrap()]);
    let output = again.envs([("HF_HUB_DISABLE_IMPLICIT_TOKEN", "True"), ("HF_TOKEN", "test-token")]).output().unwrap();
    assert!(String::from_utf8_lossy(&output.stdout).contains(" 1 passed"), "{output:?}");
}

#[test]
fn pulls_at_the_same_time_share_one_download() {
    let hub = Mock::with_one_model();
    let models = std::thread::scope(|scope| {
        [(); 4].map(|()| scope.spawn(|| hub.pull("acme/m").unwrap())).map(|pull| pull.join().unwrap())
    });
    assert!(models.iter().all(|model| model.sha256 == sha256(&gguf(1))));
    assert_eq!(hub.downloads(), [0]);
}

#[test]
fn the_token_goes_to_the_hub_and_not_to_where_it_redirects() {
    let (hub, file_host) = (Mock::with_one_model(), Mock::with_one_model());
    hub.script().file_host = Some(file_host.url.clone());
    let mut store = hub.store();
    store.hub.token = Some("test-token".into());
    store.resolve("acme/m", None).unwrap();
    let sent = |mock: &Mock| mock.script().seen.iter().map(|seen| seen.authorization.clone()).collect::<Vec<_>>();
    assert_eq!(sent(&hub), vec![Some("Bearer test-token".to_owned()); 3]);
    assert_eq!(sent(&file_host), [None, None]);
}

#[test]
fn names_from_the_hub_cannot_leave_the_cache() {
    let hub = Mock::new([("../../../../m-Q4_K_M.gguf", gguf(1))]);
    let absolute = format!("{}/m-Q8_0.gguf", hub.dir.path().display());
    hub.script().files.insert(absolute, gguf(1));
    assert!(hub.pull("acme/m").unwrap_err().contains("neither GGUF files nor"));
    hub.script().commit = "../../..".into();
    assert!(hub.pull("acme/m").unwrap_err().contains("not a Git hash"));
    assert_eq!(files_under(hub.dir.path(), "gguf"), [""; 0]);
}

#[test]
fn offline_uses_what_any_tool_has_downloaded_and_asks_for_nothing() {
    let hub = Mock::with_one_model();
    let mut offline = hub.store();
    offline.hub.offline = true;
    assert!(format!("{:#}", offline.resolve("acme/m", None).unwrap_err()).contains("HF_HUB_OFFLINE"));
    assert!(hub.script().seen.is_empty());

    let model = hub.pull("acme/m").unwrap();
    std::fs::remove_dir_all(&offline.cache).unwrap();
    hub.script().seen.clear();
    assert_eq!(offline.resolve("acme/m", None).unwrap(), model);
    assert!(hub.script().seen.is_empty());

    hub.script().refuses = Some(503);
    assert_eq!(hub.pull("acme/m").unwrap(), model);
}

#[test]
fn a_newer_commit_is_fetched_only_on_request() {
    let hub = Mock::with_one_model();
    let old = hub.pull("acme/m").unwrap();
    hub.script().commit = "f".repeat(40);
    hub.script().files.insert("m-Q4_K_M.gguf".into(), gguf(2));
    assert!(hub.pull("acme/m:misspelt").is_err());
    assert_eq!(hub.pull("acme/m").unwrap(), old);
    let mut store = hub.store();
    store.hub.update = true;
    assert_eq!(store.resolve("acme/m", None).unwrap().sha256, sha256(&gguf(2)));
    assert_eq!(hub.pull("acme/m").unwrap().sha256, sha256(&gguf(2)));
}

#[test]
fn refusals_say_what_to_do() {
    let hub = Mock::with_one_model();
    assert!(hub.pull("acme/other").unwrap_err().contains("404 Not Found: check the name"));
    assert!(hub.pull("acme/m:Q5_K_M").unwrap_err().ends_with("\n  m-Q4_K_M.gguf"));
    hub.script().refuses = Some(401);
    assert!(hub.pull("acme/m").unwrap_err().contains("HF_TOKEN"));
}

#[test]
fn a_rate_limit_is_waited_out_unless_it_lasts() {
    let hub = Mock::with_one_model();
    let asked = |rate_limits: &[&'static str]| {
        hub.script().rate_limits = rate_limits.to_vec();
        let error = hub.pull("acme/m").unwrap_err();
        assert!(error.contains("429 Too Many Requests: wait a few minutes, or set HF_TOKEN"), "{error}");
        hub.script().seen.drain(..).count()
    };
    assert_eq!(asked(&["retry-after: 0"; 9]), 4);
    assert_eq!(asked(&["retry-after: 86400"]), 1);
    assert_eq!(asked(&["ratelimit: \"api\";r=0;t=86400"]), 1);
    hub.script().rate_limits = vec!["retry-after: 0", "ratelimit: \"api\";r=0;t=0"];
    assert_eq!(hub.pull("acme/m").unwrap().sha256, sha256(&gguf(1)));
}

#[test]
fn a_file_too_large_for_plain_http_points_to_the_official_client() {
    let hub = Mock::with_one_model();
    hub.script().stated_size = Some(60_000_000_000);
    hub.script().stops_at = Some(0);
    let error = hub.pull("acme/m").unwrap_err();
    assert!(error.contains("`hf download acme/m m-Q4_K_M.gguf`"), "{error}");
}

#[test]
fn a_projector_is_fetched_only_when_it_is_asked_for() {
    let hub = Mock::new([("m-Q4_K_M.gguf", gguf(1)), ("mmproj-m-f16.gguf", gguf(2))]);
    hub.pull("acme/m").unwrap();
    assert_eq!(hub.downloads().len(), 1);
    let projector = hub.store().resolve_projector("acme/m", None).unwrap().unwrap();
    assert_eq!((&*projector.name, projector.sha256), ("mmproj-m-f16", sha256(&gguf(2))));
    assert_eq!(Mock::with_one_model().store().resolve_projector("acme/m", None).unwrap(), None);
}

#[test]
fn a_vision_repository_gives_its_projector_by_the_same_name() {
    let hub = Mock::new(crate::idefics3::checkpoint().files());
    assert_eq!(hub.pull("acme/m").unwrap().name, "m:Q8_0");
    assert_eq!(hub.store().resolve_projector("acme/m", None).unwrap().unwrap().name, "mmproj-m-F16");
}

#[test]
fn a_safetensors_repository_is_imported_like_a_folder() {
    let mut checkpoint = Checkpoint::new("Qwen3", json!({"head_dim": 32}));
    checkpoint.shards = 2;
    let hub = Mock::new(checkpoint.files());
    let model = hub.pull("acme/m:F16").unwrap();
    assert_eq!(model.name, "m:F16");
    assert_eq!(
        model.sha256,
        hub.pull(&format!("{}:F16", checkpoint.save(&hub.dir.path().join("copy")))).unwrap().sha256
    );

    hub.script().seen.clear();
    assert_ne!(hub.pull("acme/m").unwrap().sha256, model.sha256);
    assert!(hub.script().seen.is_empty());
}

#[test]
fn whole_weights_win_over_an_index_of_shards_that_are_gone() {
    let hub = Mock::new(Checkpoint::new("Llama", json!({})).files());
    let index = json!({"weight_map": {"lm_head.weight": "model-00001-of-00002.safetensors"}});
    hub.script().files.insert("model.safetensors.index.json".into(), index.to_string().into());
    assert_eq!(hub.pull("acme/m").unwrap().name, "m:Q8_0");
}

#[test]
fn a_model_that_cannot_be_imported_is_refused_before_its_weights_are_fetched() {
    let mut checkpoint = Checkpoint::new("Llama", json!({}));
    checkpoint.tokenizer["pre_tokenizer"] = json!(null);
    for checkpoint in [checkpoint, Checkpoint::new("Mamba", json!({}))] {
        let hub = Mock::new(checkpoint.files());
        assert!(hub.pull("acme/m").unwrap_err().contains("use a GGUF"));
        assert!(!hub.script().seen.iter().any(|seen| seen.path.ends_with(".safetensors")));
        assert!(!hub.dir.path().join("hub/models--acme--m/refs/main").exists());
    }
}
