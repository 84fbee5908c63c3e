//! Makes an image new to a server that remembers what it has encoded.

use std::io::{Read, Write};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use flate2::read::ZlibDecoder;
use flate2::write::ZlibEncoder;
use flate2::{Compression, Crc};
use sha2::{Digest, Sha256};

use crate::model::Prompt;

const PNG_SIGNATURE: &[u8] = b"\x89PNG\r\n\x1a\n";
const MARKED_BYTES: usize = 4;
const PIXEL_LIMIT_MIB: u64 = 256;

/// An image that is given by its address is left alone.
pub fn mark_all(prompt: &mut Prompt, digits: &str) {
    let parts = prompt.messages.iter_mut().filter_map(|message| message.get_mut("content")?.as_array_mut()).flatten();
    for url in parts.filter_map(|part| part.pointer_mut("/image_url/url")) {
        if let Some(marked) = url.as_str().and_then(|url| mark(url, digits)) {
            *url = marked.into();
        }
    }
}

/// Some caches go by an image's bytes, and some by its pixels. Decoders ignore what follows the end of a file.
fn mark(url: &str, digits: &str) -> Option<String> {
    let (head, data) = url.split_once(";base64,").filter(|(head, _)| head.starts_with("data:"))?;
    let bytes = STANDARD.decode(data).ok()?;
    let marked = mark_png(&bytes, digits).unwrap_or_else(|| [&bytes, digits.as_bytes()].concat());
    Some(format!("{head};base64,{}", STANDARD.encode(marked)))
}

/// Overwrites the last bytes of the last row: at most four pixels in the corner, which no other pixel is predicted from.
fn mark_png(png: &[u8], digits: &str) -> Option<Vec<u8>> {
    let mut chunks = Vec::new();
    let mut rest = png.strip_prefix(PNG_SIGNATURE)?;
    while let Some((length, body)) = rest.split_first_chunk() {
        let (kind, body) = body.split_first_chunk::<4>()?;
        let (data, after) = body.split_at_checked(u32::from_be_bytes(*length) as usize)?;
        chunks.push((kind, data));
        rest = after.get(size_of::<u32>()..)?;
    }
    let (width, header) = chunks.first()?.1.split_first_chunk()?;
    // Any byte is a colour only in an image with whole bytes and no palette.
    let is_plain = matches!(header, [_, _, _, _, 8 | 16, 0 | 2 | 4 | 6, _, _, 0]);
    if !is_plain || u32::from_be_bytes(*width) < 16 * MARKED_BYTES as u32 {
        return None;
    }

    let is_pixels = |(kind, _): &(&[u8; 4], &[u8])| *kind == b"IDAT";
    let packed = chunks.iter().copied().filter(is_pixels).map(|(_, data)| data).collect::<Vec<_>>().concat();
    let (mut rows, limit) = (Vec::new(), PIXEL_LIMIT_MIB << 20);
    ZlibDecoder::new(&packed[..]).take(limit).read_to_end(&mut rows).ok().filter(|&read| (read as u64) < limit)?;
    *rows.last_chunk_mut::<MARKED_BYTES>()? = *Sha256::digest(digits).first_chunk()?;
    let mut encoder = ZlibEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(&rows).ok()?;
    let packed = encoder.finish().ok()?;

    let first = chunks.iter().position(is_pixels)?;
    chunks.retain(|chunk| !is_pixels(chunk));
    chunks.insert(first, (b"IDAT", &packed));
    let mut marked = PNG_SIGNATURE.to_vec();
    for (kind, data) in chunks {
        let (body, mut crc) = ([kind, data].concat(), Crc::new());
        crc.update(&body);
        marked.extend([&(data.len() as u32).to_be_bytes()[..], &body, &crc.sum().to_be_bytes()].concat());
    }
    Some(marked)
}

#[cfg(test)]
mod tests {
    use super::*;

    const INVOICE: &[u8] = include_bytes!("../../../workloads/vision/invoice.png");

    fn rows(png: &[u8]) -> Vec<u8> {
        let mut rows = Vec::new();
        let start = memchr::memmem::find(png, b"IDAT").unwrap() + 4;
        ZlibDecoder::new(&png[start..]).read_to_end(&mut rows).unwrap();
        rows
    }

    #[test]
    fn a_png_changes_only_in_its_last_pixels() {
        let [before, one, two] =
            [INVOICE, &mark_png(INVOICE, "1").unwrap(), &mark_png(INVOICE, "2").unwrap()].map(rows);
        let kept = before.len() - MARKED_BYTES;
        assert!(one.len() == before.len() && one[..kept] == before[..kept]);
        assert_ne!(one[kept..], two[kept..]);
    }

    #[test]
    fn any_other_file_gains_bytes_after_its_end() {
        let url = |bytes: &[u8]| format!("data:image/png;base64,{}", STANDARD.encode(bytes));
        for cut in [0, 8, 20, 40, INVOICE.len() - 1] {
            assert_eq!(mark(&url(&INVOICE[..cut]), "12"), Some(url(&[&INVOICE[..cut], b"12"].concat())));
        }
        assert_eq!(mark("https://a.example/a;base64,AAAA", "12"), None);
    }
}
