//! The files that a workload names: beside it on disk, or inside the binary.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use include_dir::{Dir, include_dir};
use serde::Serialize;

use crate::{hash, text};

static EMBEDDED: Dir = include_dir!("$CARGO_MANIFEST_DIR/workloads");

pub(super) const MAX_TEXT_MIB: u64 = 256;
const MAX_IMAGE_MIB: u64 = 32;
/// Opens bytes in base64 that stand in a row, where others have a path.
pub(super) const DATA_URL: &str = "data:application/octet-stream;base64,";

#[derive(Debug)]
pub(super) enum Folder {
    Embedded,
    Disk(PathBuf),
}

#[derive(Debug, Serialize)]
pub(super) struct Image {
    sha256: String,
    #[serde(skip)]
    pub name: String,
    #[serde(skip)]
    pub data_url: String,
}

impl Folder {
    pub fn text(&self, name: &str) -> Result<String> {
        match self {
            Self::Embedded => Ok(unix_lines(String::from_utf8(embedded(name)?.to_vec())?)),
            Self::Disk(folder) => read_text(&locate(folder, name)),
        }
    }

    pub fn image(&self, name: &str) -> Result<Image> {
        let (name, bytes) = match (name.strip_prefix(DATA_URL), self) {
            (Some(base64), _) => ("image", decode_image(base64)?),
            (None, Self::Embedded) => (name, embedded(name)?.to_vec()),
            (None, Self::Disk(folder)) => (name, read_image(&locate(folder, name))?),
        };
        let kind = match bytes[..] {
            [0x89, b'P', b'N', b'G', ..] => "png",
            [0xff, 0xd8, 0xff, ..] => "jpeg",
            [b'G', b'I', b'F', b'8', ..] => "gif",
            [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'E', b'B', b'P', ..] => "webp",
            _ => bail!("{name} is not a PNG, JPEG, GIF or WebP image"),
        };
        Ok(Image {
            sha256: hash::of_bytes(&bytes),
            name: name.rsplit(['/', '\\']).next().unwrap_or(name).to_owned(),
            data_url: format!("data:image/{kind};base64,{}", STANDARD.encode(&bytes)),
        })
    }
}

/// A user's text file, with the same content whichever system saved it.
pub(super) fn read_text(path: &Path) -> Result<String> {
    text::read_file(path, MAX_TEXT_MIB).map(unix_lines)
}

pub(super) fn unix_lines(text: String) -> String {
    if text.contains('\r') { text.replace("\r\n", "\n").replace('\r', "\n") } else { text }
}

/// A list of prompts may come from Windows, with its separators.
fn locate(folder: &Path, name: &str) -> PathBuf {
    folder.join(name.trim().replace('\\', "/"))
}

fn embedded(name: &str) -> Result<&'static [u8]> {
    Ok(EMBEDDED.get_file(name).with_context(|| format!("{name} is not built in"))?.contents())
}

fn decode_image(base64: &str) -> Result<Vec<u8>> {
    let bytes =
        STANDARD.decode(base64.split_whitespace().collect::<String>()).context("an image is not valid base64")?;
    ensure!(bytes.len() as u64 <= MAX_IMAGE_MIB << 20, "an image is larger than the limit of {MAX_IMAGE_MIB} MiB");
    Ok(bytes)
}

fn read_image(path: &Path) -> Result<Vec<u8>> {
    let limit = MAX_IMAGE_MIB << 20;
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(limit + 1).read_to_end(&mut bytes))
        .with_context(|| format!("cannot read the image {}", path.display()))?;
    ensure!(bytes.len() as u64 <= limit, "{} is larger than the limit of {MAX_IMAGE_MIB} MiB", path.display());
    Ok(bytes)
}
