//! Drafters that read the target's hidden states and borrow its embedding and output. They find their place in the
//! alphabet from those states alone, so their drafts are accepted only if the engine hands over the right ones.

use super::{Builder, CONSTANT, HEAD, HEADS, INNER, LETTERS, TOKENS, advance, when};

const TARGET_LAYERS: [i32; 3] = [0, 1, 2];
const BLOCK: u64 = 4;
const ROPE_BASE: f32 = 10_000.0;

impl Builder {
    /// Each place in the block looks `BLOCK - 1` positions back and counts on from the letter there.
    pub(super) fn dflash(mut self) -> Self {
        const LOOK_BACK: u64 = BLOCK - 1;
        let width = self.width;
        self.features();
        self.numbers(&[("block_size", BLOCK)]);
        self.norm("enc.output_norm", width);
        // Keys are all alike, and the query is such a key turned back by the rotation of `LOOK_BACK` positions.
        self.matrix("blk.0.attn_k", width, HEAD, |input, output, _| when(input == CONSTANT && output < HEAD / 2, 1.0));
        self.matrix("blk.0.attn_q", width, HEADS * HEAD, |input, output, _| {
            let pair = output % (HEAD / 2);
            let angle = -(LOOK_BACK as f32) * ROPE_BASE.powf(-2.0 * pair as f32 / HEAD as f32);
            when(input == CONSTANT, if output % HEAD < HEAD / 2 { angle.cos() } else { angle.sin() })
        });
        self.fill("blk.0.attn_q_norm.weight", &[HEAD], 40.0);
        self.norm("blk.0.attn_k_norm", HEAD);
        // The output layer takes the last step.
        self.matrix("blk.0.attn_v", width, HEAD, |input, output, _| advance(LOOK_BACK - 1, input, output));
        self.matrix("blk.0.attn_output", HEADS * HEAD, width, |input, output, _| 4.0 * advance(0, input, output));
        self.feed_forward(0, "ffn_norm", 0.1);
        self
    }

    /// DFlash behind convolutions that change nothing, and a selector too weak to overrule it.
    pub(super) fn dflash2(self) -> Self {
        const RANK: u64 = 32;
        let mut this = self.dflash();
        let width = this.width;
        this.numbers(&[
            ("conv_kernel_size", 2),
            ("conv_group_size", 32),
            ("selector_rank", RANK),
            ("selector_top_k", 4),
        ]);
        for part in ["attn", "ffn"] {
            let first_tap_only = (0..4 * width).map(|at| when((at / width).is_multiple_of(2), 1.0)).collect();
            this.gguf.tensor_f32(&format!("blk.0.{part}_conv_base"), &[width, 2, 2], first_tap_only);
            this.matrix(&format!("blk.0.{part}_conv_proj"), width, 4 * width / 32, |_, _, _| 0.0);
        }
        this.matrix("selector_predecessor", RANK, TOKENS, |_, _, noise| noise);
        this.matrix("selector_successor", RANK, TOKENS, |_, _, noise| noise);
        this.matrix("selector_hidden", width, RANK, |_, _, noise| noise);
        this
    }

    /// DFlash under a Markov head that overrules it, and counts on from the token before each place.
    pub(super) fn dspark(self, sample_from_anchor: bool) -> Self {
        let mut this = self.dflash();
        let letter_of = |token: u64| token.checked_sub(b'a'.into()).filter(|&letter| letter < LETTERS);
        this.gguf.set(&this.key("sample_from_anchor"), sample_from_anchor);
        this.matrix("markov_w1", 32, TOKENS, |letter, token, _| when(letter_of(token) == Some(letter), 1.0));
        this.matrix("markov_w2", 32, TOKENS, |letter, token, _| {
            when(letter < LETTERS && letter_of(token) == Some((letter + 1) % LETTERS), 1000.0)
        });
        this
    }

    /// Its feed-forward layer moves the hidden state on by one letter at each step.
    pub(super) fn eagle3(mut self) -> Self {
        let width = self.width;
        self.features();
        self.numbers(&[("target_hidden_size", width)]);
        self.gguf.set(&self.key("norm_before_residual"), true);
        self.norm("blk.0.attn_norm_2", width);
        for (name, outputs) in [("attn_q", HEADS * HEAD), ("attn_k", HEAD), ("attn_v", HEAD)] {
            self.matrix(&format!("blk.0.{name}"), 2 * width, outputs, |_, _, noise| noise);
        }
        self.writer("blk.0.attn_output", HEADS * HEAD, 0.1);
        self.norm("blk.0.ffn_norm", width);
        self.matrix("blk.0.ffn_gate", width, INNER, |input, _, _| when(input == CONSTANT, 2.0));
        self.matrix("blk.0.ffn_up", width, INNER, |input, output, _| advance(1, input, output));
        self.matrix("blk.0.ffn_down", INNER, width, |input, output, _| advance(0, input, output));
        self
    }

    /// What both have in common: one layer, fed the letter from the target's layers.
    fn features(&mut self) {
        let width = self.width;
        self.dimensions(1);
        self.gguf.set(&self.key("rope.freq_base"), ROPE_BASE);
        self.gguf.set(&self.key("target_layers"), TARGET_LAYERS.to_vec());
        self.matrix("fc", TARGET_LAYERS.len() as u64 * width, width, |input, output, _| {
            advance(0, input % width, output)
        });
        self.norm("blk.0.attn_norm", width);
        self.norm("output_norm", width);
    }
}
