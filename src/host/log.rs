//! Copies a server's output to its log. The pipe is always drained, so the server never waits for the disk's space.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::path::Path;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread;
use std::time::Duration;

use crate::text;

const FILE_BYTES: u64 = 32 << 20;
const LINE_CHARS: usize = 4096;
/// Far more of a line is redacted than kept, so that the cut does not leave half a secret unrecognised.
const READ_LINE_BYTES: usize = 64 << 10;
const TAIL_LINES: usize = 200;

#[derive(Default)]
struct Tail {
    lines: VecDeque<String>,
    complete: bool,
}

#[derive(Clone, Default)]
pub struct Log(Arc<(Mutex<Tail>, Condvar)>);

impl Log {
    /// Appends to `path` until `output` ends.
    pub fn start(
        output: impl Read + Send + 'static,
        path: &Path,
        redact: impl Fn(&str) -> String + Send + 'static,
    ) -> io::Result<Self> {
        let (file, used): (Box<dyn Write + Send>, u64) = match File::options().create(true).append(true).open(path) {
            Ok(file) => {
                let used = file.metadata()?.len();
                (Box::new(file), used)
            }
            Err(error) if matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded) => {
                (Box::new(io::sink()), 0)
            }
            Err(error) => return Err(error),
        };
        let log = Self::default();
        let copier = Copier { file, room: FILE_BYTES.saturating_sub(used), unwritten: 0, log: log.clone() };
        thread::Builder::new().name("log".into()).spawn(move || copier.run(output, redact))?;
        Ok(log)
    }

    /// The last lines, once the output has ended or `patience` has passed.
    pub fn tail(&self, lines: usize, patience: Duration) -> String {
        let (tail, ended) = &*self.0;
        let tail = tail.lock().unwrap_or_else(PoisonError::into_inner);
        let (tail, _) =
            ended.wait_timeout_while(tail, patience, |tail| !tail.complete).unwrap_or_else(PoisonError::into_inner);
        let last = tail.lines.iter().skip(tail.lines.len().saturating_sub(lines));
        last.map(String::as_str).collect::<Vec<_>>().join("\n")
    }

    fn update(&self, change: impl FnOnce(&mut Tail)) {
        change(&mut self.0.0.lock().unwrap_or_else(PoisonError::into_inner));
    }
}

struct Copier<W> {
    file: W,
    room: u64,
    /// Lines that came after the file had reached its limit.
    unwritten: usize,
    log: Log,
}

impl<W: Write> Copier<W> {
    fn run(mut self, mut output: impl Read, redact: impl Fn(&str) -> String) {
        let mut buffer = vec![0; 64 << 10];
        let mut line = Vec::new();
        loop {
            let count = match output.read(&mut buffer) {
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                Ok(0) | Err(_) => break,
                Ok(count) => count,
            };
            let mut lines = Vec::new();
            // A progress bar ends its lines with a carriage return alone.
            for (index, piece) in buffer[..count].split(|byte| b"\r\n".contains(byte)).enumerate() {
                if index > 0 {
                    lines.extend(finish(&mut line, &redact));
                }
                line.extend(&piece[..piece.len().min(READ_LINE_BYTES - line.len())]);
            }
            self.append(lines);
        }
        self.append(finish(&mut line, &redact).into_iter().collect());
        self.close();
    }

    fn append(&mut self, lines: Vec<String>) {
        let mut block = String::new();
        for line in &lines {
            match self.room.checked_sub(line.len() as u64 + 1).filter(|_| self.unwritten == 0) {
                Some(room) => {
                    self.room = room;
                    block.extend([line, "\n"]);
                }
                None => self.unwritten += 1,
            }
        }
        let _ = self.file.write_all(block.as_bytes());
        self.log.update(|tail| {
            tail.lines.extend(lines);
            tail.lines.drain(..tail.lines.len().saturating_sub(TAIL_LINES));
        });
    }

    /// The end of a log says why a server died, so it is written even past the limit.
    fn close(mut self) {
        if self.unwritten > 0 {
            let kept = self.unwritten.min(TAIL_LINES);
            if self.unwritten > kept {
                let left_out = text::count(self.unwritten - kept, "line");
                let _ =
                    writeln!(self.file, "[bench: {left_out} left out; a log is limited to {} MiB]", FILE_BYTES >> 20);
            }
            let _ = writeln!(self.file, "{}", self.log.tail(kept, Duration::ZERO));
        }
        self.log.update(|tail| tail.complete = true);
        self.log.0.1.notify_all();
    }
}

/// Takes the bytes of a line, and gives what may be stored of it.
fn finish(line: &mut Vec<u8>, redact: &impl Fn(&str) -> String) -> Option<String> {
    if line.is_empty() {
        return None;
    }
    let redacted = redact(&String::from_utf8_lossy(line));
    let limit = if line.len() < READ_LINE_BYTES { LINE_CHARS } else { LINE_CHARS.min(redacted.chars().count() / 2) };
    line.clear();
    Some(text::shorten(&redacted, limit))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn copy(output: impl Read, file: impl Write, room: u64) -> Log {
        let log = Log::default();
        Copier { file, room, unwritten: 0, log: log.clone() }.run(output, |line| line.replace("sk-secret", "***"));
        log
    }

    fn copied(output: impl Read, room: u64) -> String {
        let mut file = Vec::new();
        copy(output, &mut file, room);
        String::from_utf8(file).unwrap()
    }

    #[test]
    fn a_secret_split_across_reads_is_redacted() {
        let output = b"key sk-se".chain(&b"cret\r\n10%\r20%\rcaf\xe9"[..]);
        assert_eq!(copied(output, 1000), "key ***\n10%\n20%\ncaf\u{fffd}\n");
    }

    #[test]
    fn cutting_a_long_line_leaves_no_part_of_a_secret() {
        let line = format!("{}sk-secret{}\nnext", "x".repeat(LINE_CHARS - 6), "y".repeat(1 << 20));
        assert_eq!(copied(line.as_bytes(), 10_000), format!("{}***yyy…\nnext\n", "x".repeat(LINE_CHARS - 6)));
    }

    #[test]
    fn a_log_past_its_limit_keeps_its_start_and_its_end() {
        let output: String = (0..1000).map(|n| format!("{n:03}\n")).collect();
        let file = copied(output.as_bytes(), 8);
        assert!(file.starts_with("000\n001\n[bench: 798 lines left out; a log is limited to 32 MiB]\n800\n"), "{file}");
        assert!(file.ends_with("998\n999\n"));
    }

    #[test]
    fn a_full_disk_still_drains_the_output() {
        let output = "noise\n".repeat(100_000) + "out of memory";
        let log = copy(output.as_bytes(), &mut [0u8; 10][..], FILE_BYTES);
        assert_eq!(log.tail(2, Duration::ZERO), "noise\nout of memory");
    }
}
