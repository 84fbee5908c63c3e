//! The file that `bench record` appends to: one line for each turn, which only its owner can read.

use std::fs::{File, Permissions};
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use serde::de::IgnoredAny;

use crate::text;

/// How every row begins.
const OPENING: &[u8] = b"{\"route\":";
const PRIVATE: u32 = 0o600;

pub struct Recording {
    file: File,
}

impl Recording {
    /// Makes the file, or goes on with a recording. Any other file is left as it is.
    pub fn open(path: &Path) -> Result<Self> {
        let open = || {
            ensure!(path.is_file() || !path.exists(), "it is not a file\n  help: give --out a name like work.jsonl");
            let file = File::options().read(true).append(true).create(true).mode(PRIVATE).open(path)?;
            file.try_lock().ok().context("another bench is recording to it\n  help: give --out another name")?;
            let mut recording = Self { file };
            if recording.mend()? {
                text::note(&format!("{}: its last line was cut off, and is dropped", path.display()));
            }
            recording.file.set_permissions(Permissions::from_mode(PRIVATE))?;
            Ok(recording)
        };
        open().with_context(|| format!("cannot record to {}", path.display()))
    }

    /// Makes the file end in a whole line. Returns whether a part of a row had to go.
    fn mend(&mut self) -> Result<bool> {
        let mut reader = BufReader::new(&self.file);
        // An editor may have added a byte-order mark, blank lines or spaces.
        let is_sign = |byte: &u8| !byte.is_ascii_whitespace() && !"\u{feff}".as_bytes().contains(byte);
        let signs: Vec<u8> = reader.fill_buf()?.iter().copied().filter(is_sign).take(OPENING.len()).collect();
        let is_ours = OPENING.starts_with(&signs);
        ensure!(is_ours, "it exists, and is not a recording\n  help: give --out another name");
        let (mut line, mut whole_bytes) = (Vec::new(), 0);
        while reader.read_until(b'\n', &mut line)? > 0 && line.ends_with(b"\n") {
            whole_bytes += line.len() as u64;
            line.clear();
        }
        if line.is_empty() {
            return Ok(false);
        }
        let is_row = line.starts_with(OPENING) || OPENING.starts_with(&line);
        let is_cut = is_row && serde_json::from_slice::<IgnoredAny>(&line).is_err();
        if is_cut { self.file.set_len(whole_bytes) } else { self.file.write_all(b"\n") }?;
        Ok(is_cut)
    }

    /// The row is with the kernel when this returns, so no end of the process can lose it.
    pub fn append(&mut self, row: &impl Serialize) -> Result<()> {
        let mut line = serde_json::to_vec(row)?;
        line.push(b'\n');
        let length = self.file.metadata()?.len();
        // Half a row, as a full disk leaves, would spoil the next one too.
        Ok(self.file.write_all(&line).inspect_err(|_| _ = self.file.set_len(length))?)
    }
}
