//! A prompt as the model reads it: tokens, with images among them.

use std::ops::Range;

use anyhow::{Context, Result, ensure};
use sha2::{Digest, Sha256};

use crate::llama::{Chunk, ImageChunk, Model, Projector, Span, Token};

#[derive(Default)]
pub struct Prompt {
    /// An image stands here as negative numbers made from its hash, so that prefixes compare like text.
    pub tokens: Vec<Token>,
    pub images: Images,
}

#[derive(Default)]
pub struct Images(Vec<(Range<usize>, ImageChunk)>);

/// The image files of a request, and the text that holds the place of each in its messages.
pub struct Attachments {
    pub marker: String,
    pub files: Vec<Vec<u8>>,
}

impl Prompt {
    pub fn new(spans: &[Span], attached: &Attachments, model: &Model, projector: Option<&Projector>) -> Result<Self> {
        let passages = split(spans, &attached.marker);
        let (places, files) = (passages.len() - 1, attached.files.len());
        ensure!(places == files, "the chat template placed {places} of the request's {files} images");
        let mut prompt = Self::default();
        for (index, passage) in passages.iter().enumerate() {
            prompt.tokens.extend(tokenize(passage, model));
            if let Some(file) = attached.files.get(index) {
                let projector = projector.context("this server takes no images; start it with --mmproj FILE")?;
                prompt.push_image(file, projector).with_context(|| format!("image {} cannot be read", index + 1))?;
            }
        }
        prompt.open(model);
        ensure!(prompt.tokens.last().is_some_and(|&last| last >= 0), "the chat template left no text to reply to");
        Ok(prompt)
    }

    /// The text as it is, with any control tokens that it spells.
    pub fn raw(text: &str, model: &Model) -> Result<Self> {
        let mut prompt = Self { tokens: model.tokenize(text, true), ..Self::default() };
        ensure!(!prompt.tokens.is_empty(), "`prompt` has no text that this model can read");
        prompt.open(model);
        Ok(prompt)
    }

    /// Puts the model's opening token first, unless it is there.
    fn open(&mut self, model: &Model) {
        if let Some(opening) = model.opening_token().filter(|token| self.tokens.first() != Some(token)) {
            self.tokens.insert(0, opening);
            self.images.0.iter_mut().for_each(|(range, _)| *range = range.start + 1..range.end + 1);
        }
    }

    fn push_image(&mut self, file: &[u8], projector: &Projector) -> Result<()> {
        let hash = Sha256::digest(file);
        let stand_ins = hash.as_chunks().0.iter().map(|&word| Token::from_le_bytes(word) | Token::MIN).cycle();
        for chunk in projector.read(file)? {
            match chunk {
                Chunk::Text(tokens) => self.tokens.extend(tokens),
                Chunk::Image(image) => {
                    let start = self.tokens.len();
                    self.tokens.extend(stand_ins.clone().take(image.tokens()));
                    self.images.0.push((start..self.tokens.len(), image));
                }
            }
        }
        Ok(())
    }
}

impl Images {
    /// The model's position for the token at `index`, which is not inside an image.
    pub fn position(&self, index: usize) -> usize {
        let before = self.0.iter().filter(|(range, _)| range.end <= index);
        before.fold(index, |position, (range, image)| position + image.positions() - range.len())
    }

    /// `index`, or the start of the image that it falls in: an image is evaluated whole.
    pub fn round_down(&self, index: usize) -> usize {
        self.0.iter().find(|(range, _)| range.contains(&index)).map_or(index, |(range, _)| range.start)
    }

    /// The first image that starts at `index` or later, with its start.
    pub fn next(&self, index: usize) -> Option<(usize, &ImageChunk)> {
        self.0.iter().find(|(range, _)| range.start >= index).map(|(range, image)| (range.start, image))
    }
}

/// The spans before, between and after the markers.
fn split(spans: &[Span], marker: &str) -> Vec<Vec<Span>> {
    let (mut passages, mut current) = (Vec::new(), Vec::new());
    for span in spans {
        for (index, text) in span.text.split(marker).enumerate() {
            if index > 0 {
                passages.push(std::mem::take(&mut current));
            }
            current.push(Span { text: text.into(), is_input: span.is_input });
        }
    }
    passages.push(current);
    passages
}

/// Tokenises the text whole, as the model was trained to read it, unless the request's own text spells a control
/// token. Then each span is read alone, and the request's as plain text, so that it cannot forge a turn.
fn tokenize(spans: &[Span], model: &Model) -> Vec<Token> {
    let controls = |tokens: &[Token]| tokens.iter().filter(|&&token| model.is_control(token)).count();
    let whole = model.tokenize(&spans.iter().map(|span| &*span.text).collect::<String>(), true);
    let in_template =
        spans.iter().filter(|span| !span.is_input).map(|span| controls(&model.tokenize(&span.text, true)));
    if controls(&whole) <= in_template.sum() {
        return whole;
    }
    spans.iter().flat_map(|span| model.tokenize(&span.text, !span.is_input)).collect()
}
