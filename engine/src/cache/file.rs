//! One snapshot as a file: a fingerprint, then sections that each start with their length, then the SHA-256 of it all.
//!
//! The sections are the tokens, the checkpoints' lengths, the state, the head's state, and each checkpoint's state.

use std::fs::File;
use std::io::{Read, Write};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, ensure};
use sha2::{Digest, Sha256};

use super::{Checkpoint, Prefix, Snapshot};
use crate::llama::Token;

const EXTENSION: &str = "benchkv";

/// Names everything that a saved state depends on.
pub type Fingerprint = [u8; 32];

pub fn name(fingerprint: &Fingerprint, tokens: &[Token]) -> String {
    let mut hash = Sha256::new_with_prefix(fingerprint);
    for token in tokens {
        hash.update(token.to_le_bytes());
    }
    format!("{}.{EXTENSION}", hex::encode(&hash.finalize()[..16]))
}

/// Whether the engine wrote this file, for any model: its name is then the hash of what it starts with.
pub fn is_snapshot(path: &Path) -> bool {
    let own_name = || -> Result<String> {
        let mut fingerprint = Fingerprint::default();
        File::open(path)?.read_exact(&mut fingerprint)?;
        Ok(name(&fingerprint, &read_outline(path, &fingerprint)?.tokens))
    };
    path.extension().is_some_and(|extension| extension == EXTENSION)
        && path.symlink_metadata().is_ok_and(|file| file.is_file())
        && own_name().is_ok_and(|name| path.ends_with(name))
}

pub fn size(snapshot: &Snapshot) -> u64 {
    let Snapshot { prefix, state, head_state } = snapshot;
    let checkpoints: usize = prefix.checkpoints.iter().map(|checkpoint| 4 + 8 + checkpoint.state.len()).sum();
    (32 + 4 * 8 + 4 * prefix.tokens.len() + state.len() + head_state.len() + checkpoints + 32) as u64
}

pub fn write(out: &mut impl Write, fingerprint: &Fingerprint, snapshot: &Snapshot) -> Result<()> {
    let Snapshot { prefix, state, head_state } = snapshot;
    let tokens: Vec<u8> = prefix.tokens.iter().flat_map(|token| token.to_le_bytes()).collect();
    let lengths: Vec<u8> = prefix.checkpoints.iter().flat_map(|c| (c.length as u32).to_le_bytes()).collect();
    let mut hash = Sha256::new();
    let mut put = |bytes: &[u8]| {
        hash.update(bytes);
        out.write_all(bytes)
    };
    put(fingerprint)?;
    for section in
        [&tokens, &lengths, state, head_state].into_iter().chain(prefix.checkpoints.iter().map(|c| &*c.state))
    {
        put(&(section.len() as u64).to_le_bytes())?;
        put(section)?;
    }
    Ok(out.write_all(&hash.finalize())?)
}

/// The tokens and the places of the checkpoints, without any state, and not yet checked against the hash.
pub fn read_outline(path: &Path, fingerprint: &Fingerprint) -> Result<Prefix> {
    Reader::open(path, fingerprint)?.outline()
}

pub fn read(path: &Path, fingerprint: &Fingerprint) -> Result<Snapshot> {
    let mut reader = Reader::open(path, fingerprint)?;
    let mut snapshot = Snapshot { prefix: reader.outline()?, state: reader.section()?, head_state: reader.section()? };
    for checkpoint in &mut snapshot.prefix.checkpoints {
        checkpoint.state = Arc::new(reader.section()?);
    }
    let expected = reader.hash.clone().finalize();
    ensure!(reader.bytes(32)? == expected[..], "its checksum is wrong");
    Ok(snapshot)
}

struct Reader {
    file: File,
    left: u64,
    hash: Sha256,
}

impl Reader {
    fn open(path: &Path, fingerprint: &Fingerprint) -> Result<Self> {
        let file = File::open(path)?;
        let mut reader = Self { left: file.metadata()?.len(), file, hash: Sha256::new() };
        ensure!(reader.bytes(32)? == fingerprint, "it belongs to another model or other settings");
        Ok(reader)
    }

    fn bytes(&mut self, count: u64) -> Result<Vec<u8>> {
        ensure!(count <= self.left, "it is cut short");
        self.left -= count;
        let mut bytes = vec![0; count as usize];
        // Hashing each piece while it is still in the CPU's cache spares a second trip through memory.
        for piece in bytes.chunks_mut(256 << 10) {
            self.file.read_exact(piece)?;
            self.hash.update(piece);
        }
        Ok(bytes)
    }

    fn section(&mut self) -> Result<Vec<u8>> {
        let length = u64::from_le_bytes(self.bytes(8)?[..].try_into()?);
        self.bytes(length)
    }

    fn outline(&mut self) -> Result<Prefix> {
        let tokens = self.section()?.as_chunks().0.iter().map(|&word| i32::from_le_bytes(word)).collect();
        let place = |&word| Checkpoint { length: u32::from_le_bytes(word) as usize, state: Arc::default() };
        Ok(Prefix { tokens, checkpoints: self.section()?.as_chunks().0.iter().map(place).collect(), anchor: None })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_reads_back_whole_or_not_at_all() {
        let mut prefix = Prefix { tokens: vec![5, -6], ..Prefix::default() };
        prefix.checkpoint(vec![7; 3]);
        let snapshot = Snapshot { prefix, state: vec![8; 9], head_state: vec![] };
        let mut bytes = Vec::new();
        write(&mut bytes, &[1; 32], &snapshot).unwrap();
        assert_eq!(bytes.len() as u64, size(&snapshot));

        let file = tempfile::NamedTempFile::new().unwrap();
        let reread = |bytes: &[u8], fingerprint| {
            std::fs::write(&file, bytes).unwrap();
            read(file.path(), &fingerprint)
        };
        let copy = reread(&bytes, [1; 32]).unwrap();
        assert_eq!((copy.prefix.tokens, copy.state), (vec![5, -6], vec![8; 9]));
        assert_eq!((copy.prefix.checkpoints[0].length, &copy.prefix.checkpoints[0].state[..]), (2, &[7; 3][..]));
        assert!(reread(&bytes, [2; 32]).is_err());
        for at in 0..bytes.len() {
            let mut damaged = bytes.clone();
            damaged[at] ^= 0x40;
            assert!(reread(&damaged, [1; 32]).is_err() && reread(&bytes[..at], [1; 32]).is_err(), "byte {at}");
        }
    }
}
