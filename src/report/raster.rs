//! A drawing as a PNG. The file keeps the drawing's source, so that it can be verified like any report.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use resvg::tiny_skia::{Pixmap, Transform};
use resvg::usvg;

const SOURCE_KEYWORD: &str = "bench:source";
const SOURCE_LIMIT_BYTES: usize = 16 << 20;
const FILE_LIMIT_BYTES: u64 = 512 << 20;
const FONT: &str = "Noto Sans";
/// Processors round the edges of letters a little differently.
const SAME_SHADE: u8 = 8;

pub fn is_png(file: &Path) -> bool {
    file.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("png"))
}

pub fn png(svg: &str) -> Result<Vec<u8>> {
    let (picture, mut file) = (draw(svg)?, Vec::new());
    let mut encoder = png::Encoder::new(&mut file, picture.width(), picture.height());
    encoder.set_color(png::ColorType::Rgba);
    encoder.add_itxt_chunk(SOURCE_KEYWORD.to_owned(), svg.to_owned())?;
    encoder.write_header()?.write_image_data(&rgba(&picture))?;
    Ok(file)
}

/// A PNG that bench wrote.
pub struct Picture {
    pub source: String,
    size: (u32, u32),
    /// Null if its pixels have another layout than bench's.
    rgba: Option<Vec<u8>>,
    /// Its first part that bench would not have written.
    foreign_part: Option<String>,
}

impl Picture {
    pub fn read(file: &Path) -> Result<Self> {
        let read = || {
            let size =
                file.metadata().ok().filter(|found| found.is_file()).context("it is not an ordinary file")?.len();
            ensure!(size <= FILE_LIMIT_BYTES, "it is larger than any that bench writes");
            let bytes = std::fs::read(file)?;
            let mut reader = png::Decoder::new(&bytes[..]).read_info()?;
            let mut chunk = (reader.info().utf8_text.iter().find(|chunk| chunk.keyword == SOURCE_KEYWORD).cloned())
                .context("it does not hold its source; bench did not write it, or another program saved it again")?;
            chunk.decompress_text_with_limit(SOURCE_LIMIT_BYTES)?;
            ensure!(reader.output_buffer_size() <= 16 * SOURCE_LIMIT_BYTES, "it is larger than any that bench writes");
            let mut rgba = vec![0; reader.output_buffer_size()];
            let frame = reader.next_frame(&mut rgba)?;
            let is_ours = (frame.color_type, frame.bit_depth) == (png::ColorType::Rgba, png::BitDepth::Eight);
            let (size, foreign_part) = ((frame.width, frame.height), foreign_part(&bytes));
            anyhow::Ok(Self { source: chunk.get_text()?, size, rgba: is_ours.then_some(rgba), foreign_part })
        };
        read().with_context(|| format!("cannot check {}", file.display()))
    }

    /// Why a viewer might show something other than this drawing.
    pub fn difference_from(&self, svg: &str) -> Option<String> {
        if let Some(part) = &self.foreign_part {
            return Some(format!(
                "it holds {part}, which bench does not write, and which may change what a viewer shows"
            ));
        }
        let is_alike = |(drawn, ours): (Pixmap, &Vec<u8>)| {
            (drawn.width(), drawn.height()) == self.size
                && rgba(&drawn).iter().zip(ours).all(|(a, b)| a.abs_diff(*b) <= SAME_SHADE)
        };
        let is_alike = draw(svg).ok().zip(self.rgba.as_ref()).is_some_and(is_alike);
        (!is_alike).then(|| "its pixels are not those of the drawing that it holds".to_owned())
    }
}

/// bench writes a header, the source, the pixels and an end. Other chunks can add frames, turn the picture or recolour
/// it, and the decoder passes over those that it does not know.
fn foreign_part(file: &[u8]) -> Option<String> {
    const SIGNATURE_BYTES: usize = 8;
    const CHECKSUM_BYTES: usize = 4;
    let (mut rest, mut previous) = (file.get(SIGNATURE_BYTES..).unwrap_or_default(), None);
    while previous != Some(b"IEND") {
        let chunk = rest.split_first_chunk::<4>().and_then(|(length, rest)| {
            let (kind, rest) = rest.split_first_chunk::<4>()?;
            Some((kind, rest.get(u32::from_be_bytes(*length) as usize + CHECKSUM_BYTES..)?))
        });
        let Some((kind, after)) = chunk else { return Some("a broken chunk".to_owned()) };
        match (previous, kind) {
            (None, b"IHDR")
            | (Some(b"IHDR"), b"iTXt")
            | (Some(b"iTXt"), b"IDAT")
            | (Some(b"IDAT"), b"IDAT" | b"IEND") => {}
            _ => return Some(format!("a chunk `{}`", kind.escape_ascii())),
        }
        (rest, previous) = (after, Some(kind));
    }
    (!rest.is_empty()).then(|| "bytes after its end".to_owned())
}

/// In the light theme, and with no font of the machine's, so that every machine draws the same.
fn draw(svg: &str) -> Result<Pixmap> {
    let mut options = usvg::Options::default();
    for font in [notosans::REGULAR_TTF, notosans::BOLD_TTF] {
        options.fontdb_mut().load_font_data(font.to_vec());
    }
    options.fontdb_mut().set_sans_serif_family(FONT);
    // No drawing of ours names a file, so none is opened.
    options.image_href_resolver.resolve_string = Box::new(|_, _| None);
    let tree = usvg::Tree::from_str(svg, &options)?;
    let size = tree.size().to_int_size();
    ensure!(size.width().max(size.height()) <= 8192, "the drawing is too large for a PNG\n  help: write it as SVG");
    let mut picture = Pixmap::new(size.width(), size.height()).context("the drawing is empty")?;
    resvg::render(&tree, Transform::identity(), &mut picture.as_mut());
    Ok(picture)
}

fn rgba(picture: &Pixmap) -> Vec<u8> {
    let colours = picture.pixels().iter().map(|pixel| pixel.demultiply());
    colours.flat_map(|colour| [colour.red(), colour.green(), colour.blue(), colour.alpha()]).collect()
}
