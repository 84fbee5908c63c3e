//! The cache folder: snapshots that outlive the process, least recently used out first.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::thread::JoinHandle;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use sha2::{Digest, Sha256};

use super::file::{self, Fingerprint};
use super::{Checkpoint, Prefix, Snapshot};
use crate::llama::Token;

const UNFINISHED: &str = ".benchkv-unfinished-";

pub struct Disk {
    folder: Folder,
    needs_checkpoints: bool,
    /// This model's files, with their tokens but no state.
    entries: Vec<(PathBuf, Prefix)>,
    /// At most one write runs behind the scheduler's back, which bounds the memory that snapshots take.
    writing: Option<JoinHandle<()>>,
}

#[derive(Clone)]
struct Folder {
    path: PathBuf,
    limit: u64,
    fingerprint: Fingerprint,
}

impl Disk {
    /// `identity` names everything that a saved state depends on; files saved under another are never read.
    pub fn open(path: &Path, limit: u64, identity: &str, needs_checkpoints: bool) -> Result<Self> {
        let folder = Folder { path: path.into(), limit, fingerprint: Sha256::digest(identity).into() };
        fs::create_dir_all(path).and_then(|()| tempfile::tempfile_in(path)).with_context(|| {
            format!("cannot write to the cache folder {}; choose another --cache-dir", path.display())
        })?;
        folder.make_room(0);
        let outline = |path: PathBuf| file::read_outline(&path, &folder.fingerprint).ok().map(|prefix| (path, prefix));
        let entries = folder.files().into_iter().filter_map(|(_, _, path)| outline(path)).collect();
        Ok(Self { folder, needs_checkpoints, entries, writing: None })
    }

    /// The most of `prompt` that a file can stand for.
    pub fn reusable(&self, prompt: &[Token]) -> usize {
        self.best(prompt).map_or(0, |(_, length)| length)
    }

    fn best(&self, prompt: &[Token]) -> Option<(usize, usize)> {
        let lengths = self.entries.iter().map(|(_, prefix)| prefix.reusable(prompt, self.needs_checkpoints));
        lengths
            .enumerate()
            .max_by_key(|&(index, length)| (length, std::cmp::Reverse(self.entries[index].1.tokens.len())))
    }

    /// How many leading `tokens` some file already holds.
    pub fn holds(&self, tokens: &[Token]) -> usize {
        self.entries.iter().map(|(_, prefix)| super::common_prefix(&prefix.tokens, tokens)).max().unwrap_or(0)
    }

    /// The snapshot that `reusable` spoke of. A damaged file is removed.
    pub fn load(&mut self, prompt: &[Token]) -> Option<Snapshot> {
        self.finish_writing();
        let (index, _) = self.best(prompt)?;
        let path = &self.entries[index].0;
        match file::read(path, &self.folder.fingerprint) {
            Ok(snapshot) => {
                let _ = File::open(path).and_then(|file| file.set_modified(SystemTime::now()));
                Some(snapshot)
            }
            Err(error) => {
                note!("note: ignoring the cache file {}: {error:#}", path.display());
                let _ = fs::remove_file(self.entries.remove(index).0);
                None
            }
        }
    }

    /// Starts to write a snapshot, in place of any that it extends.
    pub fn store(&mut self, snapshot: Snapshot) {
        self.finish_writing();
        if file::size(&snapshot) > self.folder.limit {
            return note!(
                "note: a prompt's state ({} bytes) is over --cache-limit, and is not kept",
                file::size(&snapshot)
            );
        }
        let tokens = snapshot.prefix.tokens.clone();
        let path = self.folder.path.join(file::name(&self.folder.fingerprint, &tokens));
        let extended = self.entries.extract_if(.., |(_, prefix)| tokens.starts_with(&prefix.tokens));
        let obsolete: Vec<_> = extended.map(|(old, _)| old).filter(|old| *old != path).collect();
        let place = |checkpoint: &Checkpoint| Checkpoint { length: checkpoint.length, state: Default::default() };
        let checkpoints = snapshot.prefix.checkpoints.iter().map(place).collect();
        self.entries.push((path.clone(), Prefix { tokens, checkpoints, anchor: None }));

        let folder = self.folder.clone();
        self.writing = Some(std::thread::spawn(move || {
            obsolete.iter().for_each(|old| _ = fs::remove_file(old));
            if let Err(error) = folder.write(&path, &snapshot) {
                note!("note: cannot write the cache file {}: {error:#}", path.display());
            }
        }));
    }

    fn finish_writing(&mut self) {
        if let Some(writing) = self.writing.take() {
            let _ = writing.join();
            self.entries.retain(|(path, _)| path.exists());
        }
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        self.finish_writing();
    }
}

impl Folder {
    fn write(&self, path: &Path, snapshot: &Snapshot) -> Result<()> {
        self.make_room(file::size(snapshot));
        // A temporary file is readable by its owner alone, as befits a file that holds prompts.
        let mut unfinished = tempfile::Builder::new().prefix(UNFINISHED).tempfile_in(&self.path)?;
        file::write(&mut unfinished, &self.fingerprint, snapshot)?;
        unfinished.persist(path)?;
        Ok(())
    }

    /// Every model's cache files, newest first, and nothing else. Sweeps up what a killed process left half written.
    fn files(&self) -> Vec<(SystemTime, u64, PathBuf)> {
        let mut files = Vec::new();
        for entry in fs::read_dir(&self.path).into_iter().flatten().flatten() {
            let Ok((size, modified)) = entry.metadata().and_then(|data| Ok((data.len(), data.modified()?))) else {
                continue;
            };
            let abandoned = modified.elapsed().is_ok_and(|age| age > Duration::from_secs(600));
            if file::is_snapshot(&entry.path()) {
                files.push((modified, size, entry.path()));
            } else if abandoned && entry.file_name().to_string_lossy().starts_with(UNFINISHED) {
                let _ = fs::remove_file(entry.path());
            }
        }
        files.sort_by(|a, b| b.cmp(a));
        files
    }

    fn make_room(&self, mut total: u64) {
        for (_, size, path) in self.files() {
            total += size;
            if total > self.limit {
                let _ = fs::remove_file(path);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn snapshot(tokens: &[Token]) -> Snapshot {
        let prefix = Prefix { tokens: tokens.to_vec(), ..Prefix::default() };
        Snapshot { prefix, state: vec![0; 1000], head_state: vec![] }
    }

    #[test]
    fn a_file_is_not_evicted_for_its_name_alone() {
        let folder = tempfile::tempdir().unwrap();
        Disk::open(folder.path(), 2500, "model", false).unwrap().store(snapshot(&[1, 1]));
        let ours = fs::read_dir(folder.path()).unwrap().next().unwrap().unwrap().path();
        let [copy, lookalike] = ["kept", &"0".repeat(32)].map(|name| folder.path().join(format!("{name}.benchkv")));
        fs::copy(&ours, &copy).unwrap();
        fs::write(&lookalike, [0; 5000]).unwrap();
        Disk::open(folder.path(), 1, "another", false).unwrap();
        assert_eq!([ours, copy, lookalike].map(|path| path.exists()), [false, true, true]);
    }

    #[test]
    fn the_folder_stays_under_its_limit_and_other_files_stay() {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("notes.txt"), [0; 5000]).unwrap();
        let mut disk = Disk::open(folder.path(), 2500, "model", false).unwrap();
        for tokens in [&[1, 1][..], &[2, 2], &[3, 3], &[3, 3, 3]] {
            disk.store(snapshot(tokens));
        }
        drop(disk);
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 3);
        assert!(folder.path().join("notes.txt").exists());
        assert_eq!(Disk::open(folder.path(), 2500, "model", false).unwrap().reusable(&[3, 3, 3, 3]), 3);
        assert_eq!(Disk::open(folder.path(), 2500, "another", false).unwrap().reusable(&[3, 3, 3, 3]), 0);
    }
}
