//! Text as editors and clients on any system write it.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;

/// UTF-8, or UTF-16 with a byte-order mark, as UTF-8 with no mark. Bytes that are not UTF-8 pass unchanged.
pub fn decoder(bytes: impl Read) -> impl Read {
    DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes)
}

/// A file's text, with Unix line ends.
pub fn read(path: &Path) -> io::Result<String> {
    Ok(io::read_to_string(decoder(File::open(path)?))?.replace("\r\n", "\n"))
}
