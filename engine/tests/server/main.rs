//! The engine from outside: models by name, and the server over HTTP. One binary, because linking llama.cpp is slow.

// Tools.
mod bare;
mod checkpoint;
mod client;
mod idefics3;
mod oracle;
mod stand_in;
mod tiny;

// Behaviours.
mod agents;
mod bad_input;
mod batching;
mod completions;
mod constraints;
mod drafting;
mod gpu;
mod hub;
mod images;
mod import;
mod import_vision;
mod install;
mod logprobs;
mod prefix_cache;
mod real;
mod replies;
mod scoring;

use std::path::Path;

/// The files with this extension anywhere under `folder`.
fn files_under(folder: &Path, extension: &str) -> Vec<String> {
    let paths = folder.read_dir().into_iter().flatten().map(|entry| entry.unwrap().path());
    paths
        .flat_map(|path| match path.extension() {
            _ if path.is_dir() => files_under(&path, extension),
            Some(found) if found == extension => vec![path.to_str().unwrap().to_owned()],
            _ => Vec::new(),
        })
        .collect()
}
