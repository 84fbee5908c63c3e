//! The models that answer: plain Llama, the hybrid, and one with sliding windows.

use super::{Builder, CONSTANT, HEAD, HEADS, INNER, LETTERS, MASK, NOISE, TOKENS, TURN_END, advance, when};

/// How strongly the output prefers the next letter, against the noise. It sets the share of drafts accepted.
const ORDER: f32 = 1.1;
/// The size of the letter and of the constant in an embedding.
const SIGNAL: f32 = 5.0;

const RECURRENT_KEY_HEADS: u64 = 1;
const RECURRENT_VALUE_HEADS: u64 = 2;
const CONVOLUTION: u64 = 4;

impl Builder {
    /// `gain` scales what the random layers add.
    pub(super) fn llama(mut self, layers: u64, gain: f32) -> Self {
        self.dimensions(layers);
        self.ends();
        for layer in 0..layers {
            self.attention(layer, HEADS * HEAD, gain);
            self.feed_forward(layer, "ffn_norm", gain);
        }
        self
    }

    pub(super) fn sliding_window(mut self) -> Self {
        const LAYERS: u64 = 4;
        self.dimensions(LAYERS);
        self.numbers(&[("attention.sliding_window", 48), ("attention.sliding_window_pattern", 2)]);
        self.ends();
        // Gemma scales its embeddings by the root of the width, and each layer's output to these sizes.
        let scale = (self.width as f32).sqrt();
        for layer in 0..LAYERS {
            self.attention(layer, HEADS * HEAD, 1.0);
            self.feed_forward(layer, "ffn_norm", 1.0);
            for (norm, length, size) in [
                ("attn_q_norm", HEAD, 6.0),
                ("attn_k_norm", HEAD, 1.0),
                ("post_attention_norm", self.width, 0.4 * scale),
                ("post_ffw_norm", self.width, 0.1 * scale),
            ] {
                self.fill(&format!("blk.{layer}.{norm}.weight"), &[length], size);
            }
        }
        self
    }

    pub(super) fn hybrid(self) -> Self {
        self.hybrid_parts(true, true)
    }

    pub(super) fn hybrid_parts(mut self, trunk: bool, mtp: bool) -> Self {
        const LAYERS: u64 = 4;
        self.dimensions(LAYERS + u64::from(mtp));
        self.numbers(&[
            ("nextn_predict_layers", mtp.into()),
            ("full_attention_interval", 2),
            ("rope.dimension_count", 16),
            ("ssm.conv_kernel", CONVOLUTION),
            ("ssm.state_size", HEAD),
            ("ssm.group_count", RECURRENT_KEY_HEADS),
            ("ssm.time_step_rank", RECURRENT_VALUE_HEADS),
            ("ssm.inner_size", RECURRENT_VALUE_HEADS * HEAD),
        ]);
        self.gguf.set(&self.key("rope.dimension_sections"), vec![3, 3, 2, 0]);
        self.ends();
        for layer in 0..if trunk { LAYERS } else { 0 } {
            if layer % 2 == 0 {
                self.recurrent(layer)
            } else {
                self.gated_attention(layer, 1.0)
            }
            self.feed_forward(layer, "post_attention_norm", 1.0);
        }
        if mtp {
            self.mtp(LAYERS);
        }
        self
    }

    /// The embedding and the output.
    fn ends(&mut self) {
        let letter = |token: u64| (token + LETTERS * 4 - u64::from(b'a')) % LETTERS;
        self.matrix("token_embd", self.width, TOKENS, |channel, token, _| {
            when(channel == CONSTANT || (channel == letter(token) && token != MASK), SIGNAL)
        });
        self.norm("output_norm", self.width);
        let end_weight = self.end_weight;
        self.matrix("output", self.width, TOKENS, |channel, token, noise| match u8::try_from(token) {
            Ok(b'a'..=b'z') if channel >= NOISE => 2.0 * noise,
            Ok(b'a'..=b'z') => ORDER * advance(1, channel, letter(token)),
            _ => when(channel == CONSTANT, if token == TURN_END { end_weight } else { -20.0 }),
        });
    }

    fn attention(&mut self, layer: u64, queries: u64, gain: f32) {
        self.norm(&format!("blk.{layer}.attn_norm"), self.width);
        // Large queries and keys make attention pick out a few tokens, so that their order and position matter.
        self.reader(&format!("blk.{layer}.attn_q"), queries, 3.6);
        self.reader(&format!("blk.{layer}.attn_k"), HEAD, 3.6);
        self.reader(&format!("blk.{layer}.attn_v"), HEAD, 1.0);
        self.writer(&format!("blk.{layer}.attn_output"), HEADS * HEAD, 1.3 * gain);
    }

    fn gated_attention(&mut self, layer: u64, gain: f32) {
        self.attention(layer, 2 * HEADS * HEAD, gain);
        self.fill(&format!("blk.{layer}.attn_q_norm.weight"), &[HEAD], 12.0);
        self.norm(&format!("blk.{layer}.attn_k_norm"), HEAD);
    }

    pub(super) fn feed_forward(&mut self, layer: u64, norm: &str, gain: f32) {
        self.norm(&format!("blk.{layer}.{norm}"), self.width);
        self.reader(&format!("blk.{layer}.ffn_gate"), INNER, 1.0);
        self.reader(&format!("blk.{layer}.ffn_up"), INNER, 1.0);
        self.writer(&format!("blk.{layer}.ffn_down"), INNER, 0.3 * gain);
    }

    fn recurrent(&mut self, layer: u64) {
        let name = |part: &str| format!("blk.{layer}.{part}");
        let values = RECURRENT_VALUE_HEADS * HEAD;
        let channels = 2 * RECURRENT_KEY_HEADS * HEAD + values;
        self.norm(&name("attn_norm"), self.width);
        self.reader(&name("attn_qkv"), channels, 1.0);
        self.reader(&name("attn_gate"), values, 1.0);
        self.matrix(&name("ssm_conv1d"), CONVOLUTION, channels, |_, _, noise| noise);
        self.fill(&name("ssm_dt.bias"), &[RECURRENT_VALUE_HEADS], 0.0);
        // The state fades slowly, so a token that should have been rolled back shows for long.
        self.fill(&name("ssm_a"), &[RECURRENT_VALUE_HEADS], -0.03);
        self.reader(&name("ssm_beta"), RECURRENT_VALUE_HEADS, 1.0);
        self.reader(&name("ssm_alpha"), RECURRENT_VALUE_HEADS, 1.0);
        self.norm(&name("ssm_norm"), HEAD);
        self.writer(&name("ssm_out"), values, 2.0);
    }

    /// Drafts from the hidden state alone and ignores the token, so that it is right only when given the right state.
    fn mtp(&mut self, layer: u64) {
        self.gated_attention(layer, 0.1);
        self.feed_forward(layer, "post_attention_norm", 0.1);
        let width = self.width;
        self.norm(&format!("blk.{layer}.nextn.enorm"), width);
        self.norm(&format!("blk.{layer}.nextn.hnorm"), width);
        self.matrix(&format!("blk.{layer}.nextn.eh_proj"), 2 * width, width, |input, output, _| {
            input.checked_sub(width).map_or(0.0, |hidden| advance(1, hidden, output))
        });
    }
}
