//! A drawing as a PNG. The file keeps the drawing's source, so that it can be verified like any report.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use resvg::tiny_skia::{Pixmap, Transform};
use resvg::usvg;

const SOURCE_KEYWORD: &str = "bench:source";
const SOURCE_LIMIT_BYTES: usize = 16 << 20;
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
    rgba: Vec<u8>,
}

impl Picture {
    pub fn read(file: &Path) -> Result<Self> {
        let read = || {
            let mut reader = png::Decoder::new(std::fs::File::open(file)?).read_info()?;
            let mut chunk = (reader.info().utf8_text.iter().find(|chunk| chunk.keyword == SOURCE_KEYWORD).cloned())
                .context("it does not hold its source; bench did not write it, or another program saved it again")?;
            chunk.decompress_text_with_limit(SOURCE_LIMIT_BYTES)?;
            ensure!(reader.output_buffer_size() <= 16 * SOURCE_LIMIT_BYTES, "it is larger than any that bench writes");
            let mut rgba = vec![0; reader.output_buffer_size()];
            let frame = reader.next_frame(&mut rgba)?;
            anyhow::Ok(Self { source: chunk.get_text()?, size: (frame.width, frame.height), rgba })
        };
        read().with_context(|| format!("cannot check {}", file.display()))
    }

    pub fn shows_its_source(&self) -> bool {
        draw(&self.source).is_ok_and(|drawn| {
            let rgba = rgba(&drawn);
            (drawn.width(), drawn.height(), rgba.len()) == (self.size.0, self.size.1, self.rgba.len())
                && rgba.iter().zip(&self.rgba).all(|(a, b)| a.abs_diff(*b) <= SAME_SHADE)
        })
    }
}

/// In the light theme, and with no font of the machine's, so that every machine draws the same.
fn draw(svg: &str) -> Result<Pixmap> {
    let mut options = usvg::Options::default();
    for font in [notosans::REGULAR_TTF, notosans::BOLD_TTF] {
        options.fontdb_mut().load_font_data(font.to_vec());
    }
    options.fontdb_mut().set_sans_serif_family(FONT);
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
