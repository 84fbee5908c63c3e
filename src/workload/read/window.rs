//! A text file, gzipped or not, of which only the part being read is in memory.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use anyhow::{Context, Error, Result, anyhow, ensure};
use flate2::bufread::MultiGzDecoder;

use crate::text;
use crate::workload::folder::{MAX_TEXT_MIB, unix_lines};

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
const MIN_READ_BYTES: usize = 256 << 10;
pub(super) const MAX_ROW_MIB: usize = 64;
/// For a file of which only a sample is kept.
const MAX_SAMPLED_MIB: u64 = 16 << 10;

pub(super) struct Window {
    /// The file, as errors name it.
    pub place: String,
    /// The line on which [`Self::rest`] begins.
    pub line: usize,
    input: Box<dyn Read>,
    /// The start of a character that the last read cut in two.
    unfinished: Vec<u8>,
    sampled: bool,
    bytes_read: u64,
    text: String,
    start: usize,
    after_carriage_return: bool,
    ended: bool,
    may_end_in_a_character: bool,
}

impl Window {
    pub fn open(path: &Path, sampled: bool) -> Result<Self> {
        let place = text::printable(&path.display().to_string());
        let unreadable = || format!("cannot read {place}");
        let file = File::open(path).with_context(unreadable)?;
        check_size(file.metadata()?.len(), sampled, &place)?;
        let mut file = BufReader::new(file);
        let gzipped = file.fill_buf().with_context(unreadable)?.starts_with(&GZIP_MAGIC);
        let input: Box<dyn Read> = if gzipped { Box::new(MultiGzDecoder::new(file)) } else { Box::new(file) };
        Ok(Self {
            place,
            line: 1,
            input: Box::new(text::decoder(input)),
            unfinished: Vec::new(),
            sampled,
            bytes_read: 0,
            text: String::new(),
            start: 0,
            after_carriage_return: false,
            ended: false,
            may_end_in_a_character: false,
        })
    }

    /// For a file whose writer may have been killed in the middle of a character.
    pub fn forgiving_a_cut(self) -> Self {
        Self { may_end_in_a_character: true, ..self }
    }

    pub fn is_on_its_last_line(&mut self) -> bool {
        while !self.rest().trim_end().contains('\n') {
            match self.grow() {
                Ok(true) => {}
                Ok(false) => return !self.rest().is_empty(),
                Err(_) => break,
            }
        }
        false
    }

    /// The text that has been read and not yet passed. Every line of it ends in `\n` alone.
    pub fn rest(&self) -> &str {
        &self.text[self.start..]
    }

    /// Whether [`Self::rest`] runs to the end of the file.
    pub fn has_ended(&self) -> bool {
        self.ended
    }

    pub fn advance(&mut self, bytes: usize) {
        self.line += memchr::memchr_iter(b'\n', &self.rest().as_bytes()[..bytes]).count();
        self.start += bytes;
    }

    /// Reads on, at least doubling the rest, so that a long row is parsed only a few times. False at the file's end.
    pub fn grow(&mut self) -> Result<bool> {
        if self.ended {
            return Ok(false);
        }
        self.text.drain(..std::mem::take(&mut self.start));
        if self.text.len() >> 20 >= MAX_ROW_MIB {
            return Err(self.error(anyhow!("this row is longer than the limit of {MAX_ROW_MIB} MiB")));
        }
        let wanted = self.text.len().max(MIN_READ_BYTES).min((MAX_ROW_MIB << 20) - self.text.len());
        let mut bytes = std::mem::take(&mut self.unfinished);
        let read = self.input.by_ref().take(wanted as u64).read_to_end(&mut bytes);
        let read = read.with_context(|| format!("cannot read {}", self.place))?;
        self.ended = read < wanted;
        self.bytes_read += read as u64;
        check_size(self.bytes_read, self.sampled, &self.place)?;
        self.append(&bytes).map(|()| true)
    }

    fn append(&mut self, bytes: &[u8]) -> Result<()> {
        let (piece, rest) = text::valid_start(bytes);
        let mut piece = piece.to_owned();
        // A line end may be parted between two reads.
        if self.after_carriage_return && piece.starts_with('\n') {
            piece.remove(0);
        }
        self.after_carriage_return = piece.ends_with('\r');
        self.text.push_str(&unix_lines(piece));
        if !rest.is_empty() && (self.ended && !self.may_end_in_a_character || rest.len() >= size_of::<char>()) {
            self.advance(self.rest().len());
            return Err(text::not_utf8(&self.place, self.line));
        }
        self.unfinished = rest.to_vec();
        Ok(())
    }

    /// An error about what [`Self::rest`] begins with.
    pub fn error(&self, cause: Error) -> Error {
        super::error_at(&self.place, self.line, &cause)
    }
}

pub(super) fn check_size(bytes: u64, sampled: bool, place: &str) -> Result<()> {
    ensure!(
        sampled || bytes <= MAX_TEXT_MIB << 20,
        "{place} holds more than the limit of {MAX_TEXT_MIB} MiB\n  help: take a part of it with --sample N"
    );
    ensure!(bytes <= MAX_SAMPLED_MIB << 20, "{place} holds more than the limit of {} GiB", MAX_SAMPLED_MIB >> 10);
    Ok(())
}
