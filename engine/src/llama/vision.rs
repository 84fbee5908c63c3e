//! Images, through a projector file.

use std::path::Path;
use std::ptr::NonNull;
use std::sync::Arc;

use anyhow::{Context as _, Result, ensure};

use super::{Context, Model, Token, c_path, explained, sys};

/// A small file can unpack to gigabytes.
const MAX_MEGAPIXELS: i64 = 64;

pub struct Projector {
    raw: NonNull<sys::mtmd_context>,
    _model: Arc<Model>,
}

// SAFETY: mtmd documents tokenising as thread-safe. Encoding needs the `Context`, which stays on one thread.
unsafe impl Send for Projector {}
unsafe impl Sync for Projector {}

/// What an image becomes in a prompt: the model's framing tokens, and one or more tiles.
pub enum Chunk {
    Text(Vec<Token>),
    Image(ImageChunk),
}

pub struct ImageChunk(NonNull<sys::mtmd_input_chunk>);

// SAFETY: owns plain data.
unsafe impl Send for ImageChunk {}

impl Projector {
    pub fn load(path: &Path, model: &Arc<Model>, threads: usize) -> Result<Self> {
        let path = c_path(path)?;
        // SAFETY: the projector keeps the model alive.
        let raw = explained(|| unsafe {
            let defaults = sys::mtmd_context_params_default();
            let (use_gpu, n_threads) = (model.on_gpu(), threads as i32);
            let params = sys::mtmd_context_params { use_gpu, n_threads, print_timings: false, ..defaults };
            NonNull::new(sys::mtmd_init_from_file(path.as_ptr(), model.raw(), params))
        })?;
        let projector = Self { raw, _model: model.clone() };
        ensure!(unsafe { sys::mtmd_support_vision(raw.as_ptr()) }, "it has no vision encoder");
        Ok(projector)
    }

    /// Decodes and scales an image file. The costly encoding waits for `evaluate`.
    pub fn read(&self, file: &[u8]) -> Result<Vec<Chunk>> {
        let bitmap = decode(file)?;
        // SAFETY: the bitmap and the list are freed on every path, after the chunks are copied out.
        unsafe {
            let raw = self.raw.as_ptr();
            let part = sys::mtmd_input_part { text: std::ptr::null(), bitmap };
            let list = sys::mtmd_input_chunks_init();
            let tokenize = || sys::mtmd_tokenize_from_parts(raw, list, &std::ptr::from_ref(&part), 1, false);
            let chunks = explained(|| (tokenize() == 0).then_some(())).and_then(|()| {
                (0..sys::mtmd_input_chunks_size(list)).map(|i| copy(sys::mtmd_input_chunks_get(list, i))).collect()
            });
            sys::mtmd_input_chunks_free(list);
            sys::mtmd_bitmap_free(bitmap);
            chunks
        }
    }

    /// Encodes an image and appends it to a sequence.
    pub fn evaluate(&self, image: &ImageChunk, context: &mut Context, sequence: usize, position: usize) -> Result<()> {
        let (raw, batch, mut end) = (self.raw.as_ptr(), context.options().batch as i32, 0);
        let (image, position, sequence) = (image.0.as_ptr(), position as i32, sequence as i32);
        // SAFETY: the chunk came from this projector, whose model the context runs.
        let run = || unsafe {
            sys::mtmd_helper_eval_chunk_single(raw, context.raw(), image, position, sequence, batch, false, &mut end)
        };
        context.compute(run).context("the image could not be encoded")
    }
}

// mtmd's image decoder. Its own helper around these sets no limit on size, and hands what they reject to ffmpeg.
unsafe extern "C" {
    fn stbi_info_from_memory(file: *const u8, length: i32, x: &mut i32, y: &mut i32, channels: &mut i32) -> i32;
    fn stbi_load_from_memory(
        file: *const u8,
        length: i32,
        x: &mut i32,
        y: &mut i32,
        had: &mut i32,
        want: i32,
    ) -> *mut u8;
    fn stbi_image_free(pixels: *mut u8);
}

fn decode(file: &[u8]) -> Result<*mut sys::mtmd_bitmap> {
    let (start, length) = (file.as_ptr(), i32::try_from(file.len())?);
    let (mut width, mut height, mut channels) = (0, 0, 0);
    // SAFETY: the decoder reads `length` bytes, and the bitmap copies the pixels before they are freed.
    unsafe {
        let known = stbi_info_from_memory(start, length, &mut width, &mut height, &mut channels) != 0;
        ensure!(known && width != 0 && height != 0, "it is not a PNG, JPEG, GIF or BMP file, or is damaged or vast");
        let fits = (i64::from(width) * i64::from(height)).abs() <= MAX_MEGAPIXELS * 1_000_000;
        ensure!(fits, "it is {width} x {height}, over the limit of {MAX_MEGAPIXELS} megapixels; scale it down");
        let pixels = stbi_load_from_memory(start, length, &mut width, &mut height, &mut channels, 3);
        ensure!(!pixels.is_null(), "the file is damaged or cut short");
        let bitmap = sys::mtmd_bitmap_init(width as u32, height as u32, pixels);
        stbi_image_free(pixels);
        Ok(bitmap)
    }
}

unsafe fn copy(chunk: *const sys::mtmd_input_chunk) -> Result<Chunk> {
    // SAFETY: the caller passes a live chunk.
    unsafe {
        if sys::mtmd_input_chunk_get_type(chunk) != sys::MTMD_INPUT_CHUNK_TYPE_TEXT {
            let image = NonNull::new(sys::mtmd_input_chunk_copy(chunk)).context("out of memory")?;
            return Ok(Chunk::Image(ImageChunk(image)));
        }
        let mut count = 0;
        let start = sys::mtmd_input_chunk_get_tokens_text(chunk, &mut count);
        Ok(Chunk::Text((0..count).map(|index| *start.add(index)).collect()))
    }
}

impl ImageChunk {
    pub fn tokens(&self) -> usize {
        unsafe { sys::mtmd_input_chunk_get_n_tokens(self.0.as_ptr()) }
    }

    /// Fewer than its tokens on models that number an image by row and column.
    pub fn positions(&self) -> usize {
        unsafe { sys::mtmd_input_chunk_get_n_pos(self.0.as_ptr()) as usize }
    }
}

impl Drop for ImageChunk {
    fn drop(&mut self) {
        unsafe { sys::mtmd_input_chunk_free(self.0.as_ptr()) }
    }
}

impl Drop for Projector {
    fn drop(&mut self) {
        unsafe { sys::mtmd_free(self.raw.as_ptr()) }
    }
}
