//! Tiny models with seeded random weights, written under `target/tmp/tiny/` when a test first asks for one.
//!
//! Every byte is a token, and every reply is lowercase letters that never end by themselves. A model mostly says the
//! letter after the last one, and about one time in five its random layers, which see the whole context, pick another.
//! So a damaged cache changes the text, while a drafter that only knows the alphabet is often right and often wrong.

mod drafters;
mod language;
mod vision;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Mutex;

use bench_engine::models::gguf::Gguf;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

pub use vision::{bitmap, bitmap_of};

/// The residual stream starts with one channel a letter, which holds the token's letter.
const LETTERS: u64 = 26;
/// Then one that is the same for every token, which lets a matrix act as a bias.
const CONSTANT: u64 = 26;
/// The random layers write only from here on.
const NOISE: u64 = 32;
const WIDTH: u64 = 64;
const HEAD: u64 = 32;
const HEADS: u64 = 2;
const INNER: u64 = 64;

const TURN_START: u64 = 256;
const TURN_END: u64 = 257;
const MASK: u64 = 258;
const TOKENS: u64 = 259;

const TEMPLATE: &str = "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n\
    {% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}";

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tiny {
    Llama,
    /// The shape of `Llama` with other weights.
    Sibling,
    /// Too wide for the drafters and the projectors.
    Wide,
    /// Qwen3.5's mix of recurrent and attention layers, with an MTP layer.
    Hybrid,
    /// `Llama` with token ids that mean other bytes.
    Foreign,
    Draft,
    Dflash,
    Eagle3,
    Projector,
    /// Qwen's kind of projector, whose images take fewer positions than tokens.
    GridProjector,
    /// A Llama that seldom writes the tokens that its tokeniser would choose. See `Builder::merged_vocabulary`.
    Merged,
    MergedHybrid,
    /// A Llama with no chat template.
    Base,
    /// A Llama whose first choice is always to end the reply.
    Curt,
    /// A hybrid with no MTP layer, and that layer as a file of its own.
    Trunk,
    Mtp,
    /// A Llama whose tokeniser puts a space before every text.
    SentencePiece,
    Dflash2,
    /// Its first guess is in the row of the text's last token.
    Dspark,
    /// Its first guess is in the row after that, as DFlash's is.
    DsparkWithBonusAnchor,
    /// A Llama with many times the parameters of `Draft`.
    Deep,
    /// Gemma 3, in which every other layer sees only a sliding window.
    Window,
}

impl Tiny {
    pub fn path(self) -> String {
        static WRITTEN: Mutex<BTreeSet<Tiny>> = Mutex::new(BTreeSet::new());
        let folder = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join("tiny");
        let path = folder.join(format!("{self:?}.gguf").to_lowercase());
        let mut written = WRITTEN.lock().unwrap();
        if written.insert(self) {
            std::fs::create_dir_all(&folder).unwrap();
            // Renamed into place, since another test process may be reading the last copy.
            let fresh = tempfile::NamedTempFile::new_in(folder).unwrap();
            self.build().gguf.write(fresh.path()).unwrap();
            fresh.persist(&path).unwrap();
        }
        path.to_str().unwrap().to_owned()
    }

    fn build(self) -> Builder {
        let new = |architecture, width| Builder::new(architecture, width, self as u64);
        match self {
            Self::Llama | Self::Sibling => new("llama", WIDTH).vocabulary(0).llama(3, 1.0),
            Self::Wide => new("llama", WIDTH + 32).vocabulary(0).llama(3, 1.0),
            Self::Hybrid => new("qwen35", WIDTH).vocabulary(0).hybrid(),
            Self::Merged => new("llama", WIDTH).merged_vocabulary().llama(3, 1.0),
            Self::MergedHybrid => new("qwen35", WIDTH).merged_vocabulary().hybrid(),
            Self::Base => new("llama", WIDTH).tokens((0..=255).map(spelling).collect(), &[]).llama(3, 1.0),
            Self::Curt => Builder { end_weight: 20.0, ..new("llama", WIDTH) }.vocabulary(0).llama(3, 1.0),
            Self::Trunk => new("qwen35", WIDTH).vocabulary(0).hybrid_parts(true, false),
            Self::Mtp => new("qwen35", WIDTH).vocabulary(0).hybrid_parts(false, true),
            Self::SentencePiece => new("llama", WIDTH).sentence_pieces().llama(3, 1.0),
            Self::Draft => new("llama", WIDTH).vocabulary(0).llama(1, 0.2),
            Self::Foreign => new("llama", WIDTH).vocabulary(1).llama(3, 1.0),
            Self::Dflash => new("dflash", WIDTH).vocabulary(0).dflash(),
            Self::Dflash2 => new("dflash", WIDTH).vocabulary(0).dflash2(),
            Self::Dspark => new("dflash", WIDTH).vocabulary(0).dspark(true),
            Self::DsparkWithBonusAnchor => new("dflash", WIDTH).vocabulary(0).dspark(false),
            Self::Deep => new("llama", WIDTH).vocabulary(0).llama(24, 0.3),
            Self::Window => new("gemma3", WIDTH).vocabulary(0).sliding_window(),
            Self::Eagle3 => new("eagle3", WIDTH).vocabulary(0).eagle3(),
            Self::Projector => new("clip", WIDTH).pooling_projector(),
            Self::GridProjector => new("clip", WIDTH).grid_projector(),
        }
    }
}

/// How byte-level BPE spells a byte: as itself if it is visible, otherwise as a character from U+0100 on.
pub fn spelling(byte: u8) -> String {
    let visible = |byte: &u8| matches!(byte, b'!'..=b'~' | 0xa1..=0xac | 0xae..);
    let hidden_before = (0..byte).filter(|byte| !visible(byte)).count() as u32;
    char::from_u32(if visible(&byte) { byte.into() } else { 256 + hidden_before }).unwrap().to_string()
}

struct Builder {
    gguf: Gguf<'static>,
    architecture: &'static str,
    width: u64,
    random: ChaCha8Rng,
    /// How much the output likes the end token.
    end_weight: f32,
}

impl Builder {
    fn new(architecture: &'static str, width: u64, seed: u64) -> Self {
        let mut gguf = Gguf::default();
        gguf.set("general.architecture", architecture);
        Self { gguf, architecture, width, random: ChaCha8Rng::seed_from_u64(seed), end_weight: -20.0 }
    }

    /// Token `id` is the byte `id + rotation`.
    fn vocabulary(self, rotation: u8) -> Self {
        self.tokens((0..=255u8).map(|id| spelling(id.wrapping_add(rotation))).collect(), &[]).chat_template()
    }

    /// The tokeniser joins "ab", "cd" and "efg", which the model writes a letter at a time. In the place of "q" the
    /// model writes the token "pZ". In the place of "xy" it writes " 日", split inside the character.
    fn merged_vocabulary(self) -> Self {
        let mut pieces: Vec<_> = (0..=255).map(spelling).collect();
        let mut spare_ids = 14..32;
        for joined in ["ab", "cd", "ef", "efg"] {
            pieces[spare_ids.next().unwrap()] = joined.into();
        }
        for (letter, bytes) in [(b'q', &b"pZ"[..]), (b'x', b" \xe6"), (b'y', b"\x97\xa5")] {
            pieces[spare_ids.next().unwrap()] = spelling(letter);
            pieces[usize::from(letter)] = bytes.iter().copied().map(spelling).collect();
        }
        self.tokens(pieces, &["a b", "c d", "e f", "ef g", "p Z"]).chat_template()
    }

    /// Letters, the space and " a" are pieces, and every other byte falls back to a token of its own.
    fn sentence_pieces(mut self) -> Self {
        let piece = |id: u64| match id as u8 {
            _ if id >= TURN_START => (format!("<control{id}>"), 3),
            1 => ("▁a".into(), 1),
            b' ' => ("▁".into(), 1),
            letter @ b'a'..=b'z' => (char::from(letter).into(), 1),
            byte => (format!("<0x{byte:02X}>"), 6),
        };
        let (pieces, types): (Vec<String>, Vec<i32>) = (0..TOKENS).map(piece).unzip();
        self.gguf.set("tokenizer.ggml.model", "llama");
        self.gguf.set("tokenizer.ggml.tokens", pieces.iter().map(String::as_str).collect::<Vec<_>>());
        self.gguf.set("tokenizer.ggml.token_type", types);
        for (role, id) in [("bos", TURN_START), ("eos", TURN_END), ("unknown", MASK)] {
            self.gguf.set(&format!("tokenizer.ggml.{role}_token_id"), id as u32);
        }
        self
    }

    fn chat_template(mut self) -> Self {
        self.gguf.set("tokenizer.chat_template", TEMPLATE);
        self
    }

    /// The 256 `pieces`, and then the control tokens.
    fn tokens(mut self, pieces: Vec<String>, merges: &[&str]) -> Self {
        let tokens: Vec<&str> =
            pieces.iter().map(String::as_str).chain(["<|im_start|>", "<|im_end|>", "<|mask|>"]).collect();
        let gguf = &mut self.gguf;
        gguf.set("tokenizer.ggml.model", "gpt2");
        gguf.set("tokenizer.ggml.pre", "qwen2");
        gguf.set("tokenizer.ggml.tokens", tokens);
        gguf.set("tokenizer.ggml.token_type", (0..TOKENS).map(|id| if id < 256 { 1 } else { 3 }).collect::<Vec<i32>>());
        gguf.set("tokenizer.ggml.merges", merges.to_vec());
        gguf.set("tokenizer.ggml.add_bos_token", false);
        for (role, id) in [("bos", TURN_START), ("eos", TURN_END), ("mask", MASK)] {
            gguf.set(&format!("tokenizer.ggml.{role}_token_id"), id as u32);
        }
        self
    }

    fn key(&self, name: &str) -> String {
        format!("{}.{name}", self.architecture)
    }

    fn numbers(&mut self, settings: &[(&str, u64)]) {
        for &(name, value) in settings {
            self.gguf.set(&self.key(name), value as u32);
        }
    }

    fn dimensions(&mut self, layers: u64) {
        self.numbers(&[
            ("block_count", layers),
            ("context_length", 1 << 16),
            ("embedding_length", self.width),
            ("feed_forward_length", INNER),
            ("attention.head_count", HEADS),
            ("attention.head_count_kv", 1),
            ("attention.key_length", HEAD),
            ("attention.value_length", HEAD),
        ]);
        self.gguf.set(&self.key("attention.layer_norm_rms_epsilon"), 1e-6f32);
    }

    fn fill(&mut self, name: &str, shape: &[u64], value: f32) {
        self.gguf.tensor_f32(name, shape, vec![value; shape.iter().product::<u64>() as usize]);
    }

    fn norm(&mut self, name: &str, length: u64) {
        self.fill(&format!("{name}.weight"), &[length], 1.0);
    }

    /// `entry(input, output, noise)` gives each weight; `noise` is fresh each time, with a variance of 1 / `inputs`.
    fn matrix(&mut self, name: &str, inputs: u64, outputs: u64, entry: impl Fn(u64, u64, f32) -> f32) {
        let bound = (3.0 / inputs as f32).sqrt();
        let values =
            (0..inputs * outputs).map(|at| entry(at % inputs, at / inputs, self.random.random_range(-bound..bound)));
        let values = values.collect();
        self.gguf.tensor_f32(&format!("{name}.weight"), &[inputs, outputs], values);
    }

    /// A random view of the residual stream. It is blind to the constant and half blind to the noise: either would
    /// come to favour one letter, and the reply would stick there.
    fn reader(&mut self, name: &str, outputs: u64, gain: f32) {
        self.matrix(name, self.width, outputs, |input, _, noise| {
            gain * noise * if input < LETTERS { 1.0 } else { when(input >= NOISE, 0.25) }
        });
    }

    /// A random way back into the residual stream that leaves the letter and the constant alone.
    fn writer(&mut self, name: &str, inputs: u64, gain: f32) {
        self.matrix(name, inputs, self.width, |_, output, noise| when(output >= NOISE, gain * noise));
    }
}

fn when(condition: bool, value: f32) -> f32 {
    if condition { value } else { 0.0 }
}

/// An entry of the matrix that moves the letter `steps` along the alphabet, keeps the constant and drops the noise.
fn advance(steps: u64, input: u64, output: u64) -> f32 {
    when(
        if input < LETTERS { output == (input + steps) % LETTERS } else { input == CONSTANT && output == CONSTANT },
        1.0,
    )
}
