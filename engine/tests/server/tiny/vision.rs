//! Vision projectors, and pictures for them.

use super::{Builder, LETTERS, when};

const SIDE: u64 = 32;
const PATCH: u64 = 4;
const FEATURES: u64 = 32;

impl Builder {
    /// Gemma 3's kind: a picture becomes 16 tokens that attend to each other both ways.
    pub(super) fn pooling_projector(mut self) -> Self {
        self.encoder("gemma3");
        self.numbers(&[("vision.projector.scale_factor", 2)]);
        self.matrix("v.position_embd", FEATURES, (SIDE / PATCH).pow(2), |_, _, noise| noise);
        self.norm("mm.soft_emb_norm", FEATURES);
        // Stored transposed.
        self.matrix("mm.input_projection", self.width, FEATURES, |channel, _, noise| {
            when(channel < LETTERS, 4.0 * noise)
        });
        self
    }

    /// Qwen2-VL's kind: a token for each square of 8 pixels, with a position in the grid.
    pub(super) fn grid_projector(mut self) -> Self {
        self.encoder("qwen2vl_merger");
        self.patches("v.patch_embd.weight.1");
        self.matrix("mm.0", 4 * FEATURES, FEATURES, |_, _, noise| noise);
        self.fill("mm.0.bias", &[FEATURES], 0.0);
        self.matrix("mm.2", FEATURES, self.width, |_, channel, noise| when(channel < LETTERS, 4.0 * noise));
        self.fill("mm.2.bias", &[self.width], 0.0);
        self
    }

    fn encoder(&mut self, kind: &str) {
        self.gguf.set("clip.projector_type", kind);
        self.gguf.set("clip.has_vision_encoder", true);
        self.gguf.set("clip.vision.image_mean", vec![0.5f32; 3]);
        self.gguf.set("clip.vision.image_std", vec![0.5f32; 3]);
        self.gguf.set("clip.vision.attention.layer_norm_epsilon", 1e-6f32);
        self.numbers(&[
            ("vision.image_size", SIDE),
            ("vision.patch_size", PATCH),
            ("vision.block_count", 1),
            ("vision.embedding_length", FEATURES),
            ("vision.feed_forward_length", 2 * FEATURES),
            ("vision.attention.head_count", 1),
            ("vision.projection_dim", self.width),
        ]);
        self.patches("v.patch_embd.weight");
        let attention = ["attn_q", "attn_k", "attn_v", "attn_out"].map(|name| (name, FEATURES, FEATURES));
        let feed_forward = [("ffn_up", FEATURES, 2 * FEATURES), ("ffn_down", 2 * FEATURES, FEATURES)];
        for (name, inputs, outputs) in attention.into_iter().chain(feed_forward) {
            self.matrix(&format!("v.blk.0.{name}"), inputs, outputs, |_, _, noise| noise);
            self.fill(&format!("v.blk.0.{name}.bias"), &[outputs], 0.0);
        }
        self.norm("v.blk.0.ln1", FEATURES);
        self.norm("v.blk.0.ln2", FEATURES);
    }

    fn patches(&mut self, name: &str) {
        let weights =
            (0..PATCH * PATCH * 3 * FEATURES).map(|_| rand::RngExt::random_range(&mut self.random, -0.3..0.3));
        let weights = weights.collect();
        self.gguf.tensor_f32(name, &[PATCH, PATCH, 3, FEATURES], weights);
    }
}

/// A BMP file of one colour, as large as the projectors' input.
pub fn bitmap(colour: [u8; 3]) -> Vec<u8> {
    bitmap_of(&vec![vec![colour; SIDE as usize]; SIDE as usize])
}

/// A BMP file of that size, from rows of red, green and blue.
pub fn bitmap_of(rows: &[Vec<[u8; 3]>]) -> Vec<u8> {
    const HEADERS: u32 = 54;
    let pixels: Vec<u8> = rows.iter().rev().flatten().flat_map(|&[red, green, blue]| [blue, green, red]).collect();
    let one_plane_of_24_bits = 24 << 16 | 1;
    let fields = [
        HEADERS + pixels.len() as u32,
        0,
        HEADERS,
        40,
        SIDE as u32,
        SIDE as u32,
        one_plane_of_24_bits,
        0,
        0,
        0,
        0,
        0,
        0,
    ];
    [b"BM".to_vec(), fields.into_iter().flat_map(u32::to_le_bytes).collect(), pixels].concat()
}
