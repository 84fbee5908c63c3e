//! A streaming writer of GGUF files, version 3.

use std::fs::File;
use std::io::{self, BufWriter, Read, Seek, Write};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

const MAGIC: &[u8; 4] = b"GGUF";
const VERSION: u32 = 3;
const ALIGNMENT: u64 = 32;
const ARRAY_TYPE: u32 = 9;

/// A value that can stand in the metadata.
pub trait Value {
    /// The format's number for this type.
    const TYPE: u32;
    fn encode(&self, out: &mut Vec<u8>);
}

macro_rules! numbers {
    ($($number:ty = $type:literal),*) => {$(
        impl Value for $number {
            const TYPE: u32 = $type;
            fn encode(&self, out: &mut Vec<u8>) {
                out.extend(self.to_le_bytes());
            }
        }
    )*};
}
numbers!(u32 = 4, i32 = 5, f32 = 6, u64 = 10);

impl Value for bool {
    const TYPE: u32 = 7;
    fn encode(&self, out: &mut Vec<u8>) {
        out.push(u8::from(*self));
    }
}

impl Value for &str {
    const TYPE: u32 = 8;
    fn encode(&self, out: &mut Vec<u8>) {
        (self.len() as u64).encode(out);
        out.extend_from_slice(self.as_bytes());
    }
}

impl<T: Value> Value for Vec<T> {
    const TYPE: u32 = ARRAY_TYPE;
    fn encode(&self, out: &mut Vec<u8>) {
        T::TYPE.encode(out);
        (self.len() as u64).encode(out);
        self.iter().for_each(|item| item.encode(out));
    }
}

/// The element types that are written here; llama.cpp makes the quantised ones.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Element {
    F32 = 0,
    F16 = 1,
    Bf16 = 30,
}

impl Element {
    pub fn bytes(self) -> u64 {
        if self == Self::F32 { 4 } else { 2 }
    }
}

type WriteData<'a> = Box<dyn FnOnce(&mut dyn Write) -> io::Result<()> + 'a>;

/// A file being put together. Tensor data is asked for only while it is written, so none need be in memory.
#[derive(Default)]
pub struct Gguf<'a> {
    metadata: Vec<u8>,
    keys: u64,
    index: Vec<u8>,
    tensors: Vec<(u64, WriteData<'a>)>,
    data_bytes: u64,
}

impl<'a> Gguf<'a> {
    pub fn set<T: Value>(&mut self, key: &str, value: T) {
        key.encode(&mut self.metadata);
        T::TYPE.encode(&mut self.metadata);
        value.encode(&mut self.metadata);
        self.keys += 1;
    }

    /// Adds a tensor whose bytes `write` will supply. `shape` is in ggml's order: the length of a row comes first.
    pub fn tensor(
        &mut self,
        name: &str,
        shape: &[u64],
        element: Element,
        write: impl FnOnce(&mut dyn Write) -> io::Result<()> + 'a,
    ) {
        name.encode(&mut self.index);
        (shape.len() as u32).encode(&mut self.index);
        shape.iter().for_each(|length| length.encode(&mut self.index));
        (element as u32).encode(&mut self.index);
        self.data_bytes.encode(&mut self.index);
        let bytes = shape.iter().product::<u64>() * element.bytes();
        self.data_bytes += bytes.next_multiple_of(ALIGNMENT);
        self.tensors.push((bytes, Box::new(write)));
    }

    pub fn tensor_f32(&mut self, name: &str, shape: &[u64], values: Vec<f32>) {
        self.tensor(name, shape, Element::F32, move |out| {
            values.iter().try_for_each(|value| out.write_all(&value.to_le_bytes()))
        });
    }

    pub fn write(self, path: &Path) -> Result<()> {
        let written = File::create(path).map_err(Into::into).and_then(|file| self.write_to(BufWriter::new(file)));
        written.with_context(|| format!("cannot write {}", path.display()))
    }

    fn write_to(self, mut out: impl Write + Seek) -> Result<()> {
        let mut header = MAGIC.to_vec();
        VERSION.encode(&mut header);
        (self.tensors.len() as u64).encode(&mut header);
        self.keys.encode(&mut header);
        for section in [header, self.metadata, self.index] {
            out.write_all(&section)?;
        }
        for (number, (bytes, write)) in self.tensors.into_iter().enumerate() {
            let start = pad(&mut out)?;
            write(&mut out)?;
            let written = out.stream_position()? - start;
            ensure!(written == bytes, "tensor {number} has {written} bytes where its shape needs {bytes}");
        }
        pad(&mut out)?;
        Ok(out.flush()?)
    }
}

/// Fills up to the next aligned position, and returns it.
fn pad(out: &mut (impl Write + Seek)) -> io::Result<u64> {
    let position = out.stream_position()?;
    let aligned = position.next_multiple_of(ALIGNMENT);
    out.write_all(&[0; ALIGNMENT as usize][..(aligned - position) as usize])?;
    Ok(aligned)
}

/// Refuses a file that is not GGUF at all, saying what it seems to be.
pub(super) fn check_magic(path: &Path) -> Result<()> {
    let shown = path.display();
    ensure!(path.is_file(), "the model file {shown} does not exist");
    let mut start = Vec::new();
    File::open(path)
        .and_then(|file| file.take(32).read_to_end(&mut start))
        .with_context(|| format!("cannot read {shown}"))?;
    if start.starts_with(MAGIC) {
        Ok(())
    } else if start.starts_with(b"version https://git-lfs") {
        bail!("{shown} is a Git LFS pointer, not a GGUF file: run `git lfs pull` in its repository")
    } else if path.extension().is_some_and(|extension| extension == "safetensors") {
        bail!("{shown} is not a GGUF file: to import safetensors, name the folder that holds it and config.json")
    } else {
        bail!("{shown} is not a GGUF file: it does not start with \"GGUF\"")
    }
}
