//! Hashes of model files, remembered so that a large model is read once and not at every start.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use sha2::{Digest, Sha256};

use super::{cache, progress};

/// Smaller files are hashed afresh: that is quick, and they can be rewritten within one tick of the file clock.
const REMEMBER_FROM_BYTES: u64 = 16 << 20;

/// SHA-256 of `files` joined in order, in hexadecimal.
pub(super) fn sha256(files: &[PathBuf], cache: Option<&Path>) -> Result<String> {
    let (identity, bytes) = identify(files)?;
    let memo = cache.filter(|_| bytes >= REMEMBER_FROM_BYTES).map(|cache| cache.join("hashes").join(identity));
    if let Some(known) = memo.as_ref().and_then(|memo| fs::read_to_string(memo).ok()).filter(|text| is_hex(text, 64)) {
        return Ok(known);
    }
    let mut hasher = Sha256::new();
    let bar = progress::bytes("hashing", bytes);
    for path in files {
        File::open(path)
            .and_then(|file| feed(&mut hasher, bar.wrap_read(file)))
            .with_context(|| format!("cannot read {}", path.display()))?;
    }
    let hash = hex::encode(hasher.finalize());
    if let Some(memo) = memo {
        // A read-only cache costs time, not correctness.
        let _ = cache::write_whole(&memo, hash.as_bytes());
    }
    Ok(hash)
}

/// The id that Git gives a file, which is how the hub names the files that it keeps outside LFS.
pub(super) fn git_blob_id(path: &Path) -> Result<String> {
    let file = File::open(path)?;
    let mut hasher = sha1::Sha1::new_with_prefix(format!("blob {}\0", file.metadata()?.len()));
    feed(&mut hasher, file)?;
    Ok(hex::encode(hasher.finalize()))
}

pub(super) fn is_hex(text: &str, digits: usize) -> bool {
    text.len() == digits && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}

/// A name that changes whenever one of the files does, and their total size. It survives a rename.
fn identify(files: &[PathBuf]) -> Result<(String, u64)> {
    let mut identity = Sha256::new();
    let mut bytes = 0;
    for path in files {
        let file = fs::metadata(path).with_context(|| format!("cannot read {}", path.display()))?;
        let born = file.created().ok();
        identity.update(format!("{:?}", (file.dev(), file.ino(), born, file.len(), file.mtime(), file.mtime_nsec())));
        bytes += file.len();
    }
    Ok((hex::encode(identity.finalize()), bytes))
}

fn feed(hasher: &mut impl Digest, reader: impl Read) -> io::Result<()> {
    let mut reader = BufReader::with_capacity(1 << 20, reader);
    loop {
        let chunk = reader.fill_buf()?;
        if chunk.is_empty() {
            return Ok(());
        }
        hasher.update(chunk);
        let length = chunk.len();
        reader.consume(length);
    }
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, SystemTime};

    use super::*;

    #[test]
    fn hashes_match_sha256sum_and_git() {
        let dir = tempfile::tempdir().unwrap();
        let parts = [dir.path().join("1"), dir.path().join("2")];
        fs::write(&parts[0], "a").unwrap();
        fs::write(&parts[1], "bc").unwrap();
        assert_eq!(sha256(&parts, None).unwrap(), "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
        assert_eq!(git_blob_id(&parts[0]).unwrap(), "2e65efe2a145dda7ee51d1741299f848e5bf752e");
    }

    #[test]
    fn a_large_file_is_hashed_once_until_it_changes() {
        let dir = tempfile::tempdir().unwrap();
        let files = [dir.path().join("model")];
        let file = File::create(&files[0]).unwrap();
        file.set_len(REMEMBER_FROM_BYTES).unwrap();
        let real = sha256(&files, Some(dir.path())).unwrap();

        let memo = fs::read_dir(dir.path().join("hashes")).unwrap().next().unwrap().unwrap().path();
        fs::write(memo, "0".repeat(64)).unwrap();
        assert_eq!(sha256(&files, Some(dir.path())).unwrap(), "0".repeat(64));

        file.set_modified(SystemTime::now() + Duration::from_secs(1)).unwrap();
        assert_eq!(sha256(&files, Some(dir.path())).unwrap(), real);
    }
}
