//! Downloading one file: resumed when cut off, and given its name only when its hash is right.

use std::fs::{self, File};
use std::io::{self, BufReader, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use indicatif::HumanBytes;
use reqwest::header::CONTENT_RANGE;
use reqwest::{StatusCode, Url};

use super::http::{Client, Refused};
use super::listing::RemoteFile;
use crate::models::{cache, progress};

/// Tries in a row that bring nothing new before giving up; the pause doubles after each.
const FRUITLESS_TRIES: u32 = 3;
const FIRST_PAUSE: Duration = Duration::from_millis(250);
/// Smaller files come without a word.
const ANNOUNCE_FROM_BYTES: u64 = 10 << 20;

/// The caller holds the blob's lock.
pub(super) fn download(client: &Client, url: &Url, file: &RemoteFile, blob: &Path, cache: &Path) -> Result<()> {
    cache::create_parent(blob)?;
    // The name is fixed, so that a later run can resume. Without `bench` in it, it would be the official client's.
    let partial = blob.with_extension("bench.incomplete");
    if file.size >= ANNOUNCE_FROM_BYTES {
        note!("downloading {} ({})", file.path, HumanBytes(file.size));
    }
    loop {
        let inherited = partial.exists();
        complete(client, url, file.size, &partial)?;
        if file.is_at(&partial, cache) {
            return cache::publish(&partial, blob);
        }
        fs::remove_file(&partial)?;
        // The damage may be in what an earlier run left, so that case gets one fresh start.
        ensure!(inherited, "what arrived does not match the hub's hash and was discarded: try again");
    }
}

fn complete(client: &Client, url: &Url, size: u64, partial: &Path) -> Result<()> {
    let out = File::options().create(true).append(true).custom_flags(libc::O_NOFOLLOW).open(partial);
    let mut out = out.with_context(|| format!("cannot write {}", partial.display()))?;
    let mut furthest = out.metadata()?.len();
    let mut fruitless = 0;
    while let Err(error) = append_rest(client, url, size, &mut out) {
        let length = out.metadata()?.len();
        fruitless = if length > furthest { 0 } else { fruitless + 1 };
        furthest = furthest.max(length);
        if error.is::<Refused>() {
            return Err(error);
        }
        if fruitless == FRUITLESS_TRIES {
            let place = format!("{} of {}", HumanBytes(length), HumanBytes(size));
            return Err(error.context(format!("stopped at {place}; the same command resumes from there")));
        }
        std::thread::sleep(FIRST_PAUSE * ((1 << fruitless) - 1));
    }
    Ok(())
}

fn append_rest(client: &Client, url: &Url, size: u64, out: &mut File) -> Result<()> {
    let mut have = out.metadata()?.len();
    if have >= size {
        return Ok(());
    }
    let response = client.get(url, have)?;
    if response.status() == StatusCode::PARTIAL_CONTENT {
        let range = response.headers().get(CONTENT_RANGE).and_then(|range| range.to_str().ok());
        if !range.is_some_and(|range| range.starts_with(&format!("bytes {have}-"))) {
            out.set_len(0)?;
            bail!("the server sent another part of the file than the one asked for");
        }
    } else {
        out.set_len(0)?;
        have = 0;
    }
    let bar = progress::bytes("downloading", size).with_position(have);
    bar.reset_eta();
    let copied = io::copy(&mut BufReader::with_capacity(1 << 18, bar.wrap_read(response.take(size - have))), out)?;
    ensure!(have + copied == size, "the connection closed early");
    Ok(())
}
