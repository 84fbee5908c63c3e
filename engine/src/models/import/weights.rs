//! The tensors of safetensors files, checked against those that are wanted and copied a piece at a time.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::rc::Rc;

use anyhow::{Context, Result, bail, ensure};
use half::{bf16, f16};
use indicatif::ProgressBar;
use safetensors::Dtype;
use safetensors::tensor::Metadata;

use super::USE_A_GGUF;
use crate::models::gguf::{Element, Gguf};
use crate::models::progress;

/// The format's own limit.
const MAX_HEADER_BYTES: u64 = 100_000_000;
const PIECE_BYTES: u64 = 4 << 20;

/// A tensor where it lies in its file.
struct Stored {
    file: Rc<File>,
    start: u64,
    /// Rows first, as PyTorch has it.
    shape: Vec<u64>,
    element: Element,
}

/// A tensor that the architecture needs.
pub(super) struct Wanted {
    pub source: String,
    pub target: String,
    pub shape: Vec<u64>,
    /// The type to write, if not the one that it came in.
    pub element: Option<Element>,
    /// The rows of one attention head, where they have to be interleaved.
    pub head_rows: Option<u64>,
}

pub(super) struct Weights(BTreeMap<String, Stored>);

impl Weights {
    pub fn open(folder: &Path, files: &[String]) -> Result<Self> {
        let mut weights = Self(BTreeMap::new());
        for name in files {
            weights.index(&folder.join(name)).with_context(|| format!("cannot read {name}"))?;
        }
        Ok(weights)
    }

    fn index(&mut self, path: &Path) -> Result<()> {
        const DAMAGED: &str = "it is damaged or not safetensors: download it again (in a Git clone, `git lfs pull`)";
        let file = Rc::new(File::open(path)?);
        let mut length = [0; 8];
        file.read_exact_at(&mut length, 0).context(DAMAGED)?;
        let length = u64::from_le_bytes(length);
        ensure!(length <= MAX_HEADER_BYTES, DAMAGED);
        let mut header = vec![0; length as usize];
        file.read_exact_at(&mut header, 8).context(DAMAGED)?;
        let header: Metadata = serde_json::from_slice(&header).context(DAMAGED)?;
        let (size, declared) = (file.metadata()?.len(), (8 + length).saturating_add(header.data_len() as u64));
        ensure!(size == declared, "it has {size} bytes where its header says {declared}: download it again");
        for (name, tensor) in header.tensors() {
            let element = match tensor.dtype {
                Dtype::F32 => Element::F32,
                Dtype::F16 => Element::F16,
                Dtype::BF16 => Element::Bf16,
                other => {
                    bail!("the tensor {name:?} is {other}, and only F32, F16 and BF16 can be imported: {USE_A_GGUF}")
                }
            };
            let start = 8 + length + tensor.data_offsets.0 as u64;
            let shape = tensor.shape.iter().map(|&length| length as u64).collect();
            ensure!(!self.0.contains_key(&name), "the tensor {name:?} is also in another shard");
            self.0.insert(name, Stored { file: file.clone(), start, shape, element });
        }
        Ok(())
    }

    pub fn retain(&mut self, keep: impl Fn(&str) -> bool) {
        self.0.retain(|name, _| keep(name));
    }

    /// Cuts each tensor whose name has the ending `fused` into its first and last rows, under these endings.
    pub fn split_rows(&mut self, fused: &str, halves: [&str; 2]) -> Result<()> {
        let whole: Vec<_> = self.0.extract_if(.., |name, _| name.ends_with(fused)).collect();
        for (name, stored) in whole {
            let shape = match stored.shape[..] {
                [rows, columns] if rows.is_multiple_of(2) => vec![rows / 2, columns],
                _ => bail!("{name} has the shape {:?}, which is not that of two equal matrices", stored.shape),
            };
            for (ending, start) in halves.into_iter().zip([stored.start, stored.start + stored.bytes() / 2]) {
                let half = Stored { file: stored.file.clone(), start, shape: shape.clone(), element: stored.element };
                self.0.insert(format!("{}{ending}", &name[..name.len() - fused.len()]), half);
            }
        }
        Ok(())
    }

    /// Adds every tensor. One that is missing, misshapen or left over means that this is some other `network`.
    pub fn add(mut self, gguf: &mut Gguf, wanted: impl Iterator<Item = Wanted>, network: &str) -> Result<()> {
        let bar = progress::bytes("converting", self.0.values().map(Stored::bytes).sum());
        for Wanted { source, target, shape, element, head_rows } in wanted {
            let stored = self.0.remove(&source).with_context(|| format!("the weights have no tensor {source}"))?;
            ensure!(
                stored.shape == shape,
                "{source} has the shape {:?} where config.json implies {shape:?}",
                stored.shape
            );
            // llama.cpp's kernels take norms and biases only as F32.
            let element = if shape.len() == 1 { Element::F32 } else { element.unwrap_or(stored.element) };
            let ggml_shape: Vec<u64> = shape.into_iter().rev().collect();
            let bar = bar.clone();
            gguf.tensor(&target, &ggml_shape, element, move |out| {
                stored
                    .copy(out, element, head_rows, &bar)
                    .map_err(|error| io::Error::new(error.kind(), format!("{source}: {error}")))
            });
        }
        if let Some(name) = self.0.keys().next() {
            bail!("the tensor {name:?} is no part of a plain {network}: {USE_A_GGUF}");
        }
        Ok(())
    }
}

impl Stored {
    fn bytes(&self) -> u64 {
        self.shape.iter().product::<u64>() * self.element.bytes()
    }

    fn copy(&self, out: &mut dyn Write, element: Element, head_rows: Option<u64>, bar: &ProgressBar) -> io::Result<()> {
        let row_bytes = self.bytes() / self.shape[0];
        let piece_bytes = head_rows.map_or(PIECE_BYTES, |rows| rows * row_bytes);
        for offset in (0..self.bytes()).step_by(piece_bytes as usize) {
            let mut piece = vec![0; piece_bytes.min(self.bytes() - offset) as usize];
            self.file.read_exact_at(&mut piece, self.start + offset)?;
            bar.inc(piece.len() as u64);
            if head_rows.is_some() {
                piece = interleave_halves(&piece, row_bytes as usize);
            }
            if element != self.element {
                piece = convert(&piece, self.element, element)?;
            }
            out.write_all(&piece)?;
        }
        Ok(())
    }
}

/// Transformers rotates row `i` of a head with row `i + half`; llama.cpp, but for Qwen, rotates neighbours.
fn interleave_halves(head: &[u8], row_bytes: usize) -> Vec<u8> {
    let (first, second) = head.split_at(head.len() / 2);
    first.chunks(row_bytes).zip(second.chunks(row_bytes)).flat_map(|(a, b)| [a, b]).collect::<Vec<_>>().concat()
}

/// BF16 and F32 reach far beyond F16, so a value may not fit.
fn convert(bytes: &[u8], from: Element, to: Element) -> io::Result<Vec<u8>> {
    let values: Vec<f32> = match from {
        Element::F32 => bytes.as_chunks().0.iter().map(|&bits| f32::from_le_bytes(bits)).collect(),
        Element::F16 => bytes.as_chunks().0.iter().map(|&bits| f16::from_le_bytes(bits).to_f32()).collect(),
        Element::Bf16 => bytes.as_chunks().0.iter().map(|&bits| bf16::from_le_bytes(bits).to_f32()).collect(),
    };
    let largest = if to == Element::F16 { f16::MAX.to_f32() } else { f32::MAX };
    if let Some(value) = values.iter().find(|value| value.is_nan() || value.abs() > largest) {
        return Err(io::Error::other(format!("it holds {value}, which is not a number that {to:?} can hold")));
    }
    Ok(match to {
        Element::F32 => values.into_iter().flat_map(f32::to_le_bytes).collect(),
        Element::F16 => values.into_iter().flat_map(|value| f16::from_f32(value).to_le_bytes()).collect(),
        Element::Bf16 => values.into_iter().flat_map(|value| bf16::from_f32(value).to_le_bytes()).collect(),
    })
}
