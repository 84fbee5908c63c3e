//! Weights and vocabulary.

use std::ffi::{CStr, CString, c_char, c_void};
use std::path::Path;
use std::ptr::NonNull;
use std::sync::Arc;

use anyhow::{Result, ensure};

use super::{Token, c_path, cpu, describe, explained, init, sys, text};

/// Architectures whose files may hold MTP layers that the pinned llama.cpp cannot run.
const WITHOUT_MTP_GRAPH: [&str; 6] = ["bailingmoe2", "dots3note", "exaone-moe", "exaone4", "glm4", "nemotron_h"];

pub struct Model {
    raw: NonNull<sys::llama_model>,
    gpu_layers: Option<u32>,
    has_mtp: bool,
    is_mtp_only: bool,
    has_markov_head: bool,
    is_outline: bool,
    has_own_products: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Weights {
    Absent,
    /// llama.cpp may rearrange them for its own kernels.
    Repacked,
    AsInTheFile,
}

// SAFETY: a loaded model is only read.
unsafe impl Send for Model {}
unsafe impl Sync for Model {}

impl Model {
    /// Loads a drafter for this model, or its outline for an outline. It multiplies with the same kernels.
    pub fn load_drafter(&self, path: &Path, gpu_layers: Option<u32>, with_mtp: bool) -> Result<Self> {
        let weights = if self.is_outline { Weights::Absent } else { Weights::Repacked };
        let mut drafter = Self::open(path, gpu_layers, with_mtp, weights)?;
        drafter.has_own_products = self.has_own_products;
        Ok(drafter)
    }

    /// The model that this is the outline of. With `own_products`, `bench-kernels` multiplies if it suits the model.
    pub fn fill_in(self: Arc<Self>, path: &Path, own_products: bool) -> Result<Self> {
        // The kernel has no product for experts, and AMX does more in one instruction than it can.
        let has_experts =
            self.metadata(&format!("{}.expert_count", self.architecture())).is_some_and(|count| count != "0");
        let has_kernel = ["Q4_K", "Q5_K", "Q6_K", "Q8_0"].iter().any(|family| self.quantization().starts_with(family));
        let suits = cpu::has_own_kernels() && cpu::cpu_level() != "amx" && !self.on_gpu() && has_kernel && !has_experts;
        let weights = if own_products && suits { Weights::AsInTheFile } else { Weights::Repacked };
        let (gpu_layers, has_mtp) = (self.gpu_layers, self.has_mtp);
        // The allocator keeps what the outline's vocabulary took, so the model's should take its place.
        drop(self);
        Self::open(path, gpu_layers, has_mtp, weights)
    }

    pub fn has_own_products(&self) -> bool {
        self.has_own_products
    }

    /// The model without its weights. Its contexts allocate nothing and cannot run, but know their sizes.
    /// `gpu_layers` of `None` puts every layer on the GPU, if there is one.
    pub fn outline(path: &Path, gpu_layers: Option<u32>, with_mtp: bool) -> Result<Self> {
        Self::open(path, gpu_layers, with_mtp, Weights::Absent)
    }

    fn open(file: &Path, gpu_layers: Option<u32>, with_mtp: bool, weights: Weights) -> Result<Self> {
        init();
        let (is_outline, has_own_products) = (weights == Weights::Absent, weights == Weights::AsInTheFile);
        let path = c_path(file)?;
        let mut no_devices = [std::ptr::null_mut()];
        // SAFETY: `path` and `no_devices` outlive the call.
        let raw = explained(|| unsafe {
            let mut params = sys::llama_model_default_params();
            params.n_gpu_layers = gpu_layers.map_or(-1, |layers| layers.min(i32::MAX as u32) as i32);
            params.load_mtp = with_mtp;
            params.use_extra_bufts = !has_own_products;
            if is_outline {
                (params.no_alloc, params.load_mode) = (true, sys::LLAMA_LOAD_MODE_NONE);
            }
            if gpu_layers == Some(0) {
                // Otherwise large batches still go to the GPU, and "CPU" would be a false report.
                params.devices = no_devices.as_mut_ptr();
            }
            NonNull::new(sys::llama_model_load_from_file(path.as_ptr(), params))
        })?;
        let mut model = Self {
            raw,
            gpu_layers,
            has_mtp: false,
            is_mtp_only: false,
            has_markov_head: false,
            is_outline,
            has_own_products,
        };
        model.has_markov_head =
            model.architecture() == "dflash" && tensor_sizes(file).iter().any(|(name, _)| name == "markov_w1.weight");
        model.is_mtp_only = unsafe { sys::llama_model_n_layer_nextn(model.raw()) } > 0 && holds_only_mtp(file);
        model.has_mtp = with_mtp && model.can_run_mtp(&path);
        Ok(model)
    }

    /// Some files declare MTP layers but were saved without them, and llama.cpp would abort on running those.
    fn can_run_mtp(&self, path: &CStr) -> bool {
        let declared = unsafe { sys::llama_model_n_layer_nextn(self.raw()) } > 0;
        // The shim sees only the first file of a split model, and the layers are in the last.
        let is_split =
            self.metadata("split.count").is_some_and(|count| count.parse().is_ok_and(|count: u32| count > 1));
        let present = || {
            let (mut kind, mut found) = (0, 0);
            // SAFETY: room for one value is stated.
            unsafe { sys::common_shim_speculative_types_from_gguf(path.as_ptr(), &mut kind, 1, &mut found) };
            found > 0
        };
        declared && !WITHOUT_MTP_GRAPH.contains(&&*self.architecture()) && (is_split || present())
    }

    pub(super) fn raw(&self) -> *mut sys::llama_model {
        self.raw.as_ptr()
    }

    pub(super) fn vocab(&self) -> *const sys::llama_vocab {
        unsafe { sys::llama_model_get_vocab(self.raw()) }
    }

    pub fn on_gpu(&self) -> bool {
        self.gpu_layers != Some(0) && unsafe { sys::llama_model_n_devices(self.raw()) } > 0
    }

    /// Where the layers really are: `CPU`, `Metal`, or `CUDA+CPU` when they are split.
    pub fn backend(&self) -> String {
        if !self.on_gpu() {
            return "CPU".into();
        }
        // SAFETY: `on_gpu` saw at least one device.
        let name = unsafe { describe(sys::llama_model_get_device(self.raw(), 0)) }.name;
        let split = self.gpu_layers.is_some_and(|layers| layers as usize <= self.layers());
        if split && !name.starts_with("CPU") { format!("{name}+CPU") } else { name }
    }

    /// The chip that computes: `Apple M4 Pro`.
    pub fn device(&self) -> String {
        // SAFETY: `on_gpu` saw at least one device, and the CPU is always registered.
        let device = unsafe {
            describe(match self.on_gpu() {
                true => sys::llama_model_get_device(self.raw(), 0),
                false => sys::ggml_backend_dev_by_type(sys::GGML_BACKEND_DEVICE_TYPE_CPU),
            })
        };
        device.device.trim().to_owned()
    }

    pub fn metadata(&self, key: &str) -> Option<String> {
        let key = CString::new(key).ok()?;
        let mut value = [0; 256];
        // SAFETY: the value is cut to the buffer and ends in NUL.
        unsafe {
            let found = sys::llama_model_meta_val_str(self.raw(), key.as_ptr(), value.as_mut_ptr(), value.len()) >= 0;
            found.then(|| text(value.as_ptr()))
        }
    }

    pub fn architecture(&self) -> String {
        self.metadata("general.architecture").unwrap_or_default()
    }

    /// The file's type as people write it: `Q4_K_M`, `F16`.
    pub fn quantization(&self) -> String {
        let name = unsafe { text(sys::llama_ftype_name(sys::llama_model_ftype(self.raw()))) };
        let name = name.replace("(guessed)", "").replace("all ", "");
        let name = name.replace(" - Small", "_S").replace(" - Medium", "_M").replace(" - Large", "_L");
        name.split_whitespace().next().unwrap_or_default().to_owned()
    }

    pub fn weight_bytes(&self) -> u64 {
        unsafe { sys::llama_model_size(self.raw()) }
    }

    pub fn parameters(&self) -> u64 {
        unsafe { sys::llama_model_n_params(self.raw()) }
    }

    pub fn trained_context(&self) -> usize {
        unsafe { sys::llama_model_n_ctx_train(self.raw()) as usize }
    }

    pub fn layers(&self) -> usize {
        unsafe { sys::llama_model_n_layer(self.raw()) as usize }
    }

    pub fn width(&self) -> usize {
        unsafe { sys::llama_model_n_embd(self.raw()) as usize }
    }

    pub fn has_mtp(&self) -> bool {
        self.has_mtp
    }

    pub fn is_mtp_only(&self) -> bool {
        self.is_mtp_only
    }

    /// Whether it has the layers that make a DFlash head a DSpark head.
    pub(super) fn has_markov_head(&self) -> bool {
        self.has_markov_head
    }

    pub fn is_outline(&self) -> bool {
        self.is_outline
    }

    /// False for encoders and diffusion models, which do not write a token at a time.
    pub fn is_autoregressive(&self) -> bool {
        let causal = self.metadata(&format!("{}.attention.causal", self.architecture())).is_none_or(|v| v == "true");
        causal && unsafe { !sys::llama_model_has_encoder(self.raw()) && !sys::llama_model_is_diffusion(self.raw()) }
    }

    /// Whether some layers fold the past into a state, which cannot be cut back like a KV cache.
    pub fn is_recurrent(&self) -> bool {
        unsafe { sys::llama_model_is_recurrent(self.raw()) || sys::llama_model_is_hybrid(self.raw()) }
    }

    /// Whether going back far needs a checkpoint: recurrent layers and sliding windows both forget.
    pub fn needs_checkpoints(&self) -> bool {
        self.is_recurrent() || unsafe { sys::llama_model_n_swa(self.raw()) > 0 }
    }

    pub fn vocabulary_size(&self) -> usize {
        unsafe { sys::llama_vocab_n_tokens(self.vocab()) as usize }
    }

    /// Fails, saying how the two differ, unless a drafter with this vocabulary suits `target`.
    pub fn check_vocabulary(&self, target: &Model) -> Result<()> {
        let (ours, theirs) = (self.vocabulary_size(), target.vocabulary_size());
        // Within one family, vocabularies differ in unused padding and a few special tokens.
        ensure!(ours.abs_diff(theirs) <= 512, "its vocabulary has {ours} tokens; the model's has {theirs}");
        let shared = ours.min(theirs);
        let different =
            (0..shared as Token).filter(|&token| self.piece(token, false) != target.piece(token, false)).count();
        ensure!(different * 100 <= shared, "its vocabulary differs from the model's in {different} tokens");
        Ok(())
    }

    pub fn ends_turn(&self, token: Token) -> bool {
        token >= 0 && unsafe { sys::llama_vocab_is_eog(self.vocab(), token) }
    }

    pub fn is_control(&self, token: Token) -> bool {
        self.knows(token) && unsafe { sys::llama_vocab_is_control(self.vocab(), token) }
    }

    fn knows(&self, token: Token) -> bool {
        usize::try_from(token).is_ok_and(|index| index < self.vocabulary_size())
    }

    /// The token that opens every prompt, for the models that want one.
    pub fn opening_token(&self) -> Option<Token> {
        unsafe { sys::llama_vocab_get_add_bos(self.vocab()).then(|| sys::llama_vocab_bos(self.vocab())) }
    }

    /// With `special`, text such as `<|im_end|>` becomes its control token.
    pub fn tokenize(&self, text: &str, special: bool) -> Vec<Token> {
        let mut tokens = vec![0; text.len() + 2];
        loop {
            let (start, bytes, room) = (text.as_ptr().cast(), text.len() as i32, tokens.len() as i32);
            // SAFETY: both buffers are as long as stated; request limits keep them far below 2 GiB.
            let count =
                unsafe { sys::llama_tokenize(self.vocab(), start, bytes, tokens.as_mut_ptr(), room, false, special) };
            tokens.resize(count.unsigned_abs() as usize, 0);
            if count >= 0 {
                return tokens;
            }
        }
    }

    /// A token's bytes as a client is shown them: none for an end token, and its name for another control token.
    pub fn spelling(&self, token: Token) -> Vec<u8> {
        if self.ends_turn(token) { Vec::new() } else { self.piece(token, true) }
    }

    /// A token's bytes, which may be part of a character. A control token has none unless `special`.
    pub fn piece(&self, token: Token, special: bool) -> Vec<u8> {
        let mut bytes = vec![0u8; 32];
        if !self.knows(token) {
            return Vec::new();
        }
        loop {
            let (start, room) = (bytes.as_mut_ptr().cast(), bytes.len() as i32);
            // SAFETY: the token is in range and the buffer as long as stated.
            let count = unsafe { sys::llama_token_to_piece(self.vocab(), token, start, room, 0, special) };
            bytes.resize(count.unsigned_abs() as usize, 0);
            if count >= 0 {
                return bytes;
            }
        }
    }
}

// ggml's GGUF reader, which has no bindings.
#[repr(C)]
struct GgufParameters {
    no_alloc: bool,
    tensors: *mut c_void,
}

unsafe extern "C" {
    fn gguf_init_from_file(path: *const c_char, parameters: GgufParameters) -> *mut c_void;
    fn gguf_get_n_tensors(file: *const c_void) -> i64;
    fn gguf_get_tensor_name(file: *const c_void, index: i64) -> *const c_char;
    fn gguf_get_tensor_size(file: *const c_void, index: i64) -> usize;
    fn gguf_free(file: *mut c_void);
}

/// Whether a file holds a model's MTP layers without the model. llama.cpp loads such a file, and crashes on running it
/// as anything but a head.
pub fn holds_only_mtp(path: &Path) -> bool {
    let names: Vec<String> = tensor_sizes(path).into_iter().map(|(name, _)| name).collect();
    names.iter().any(|name| name.contains(".nextn.")) && !names.iter().any(|name| name.starts_with("blk.0."))
}

/// Each tensor's name and bytes. Empty for a file that is not GGUF.
pub fn tensor_sizes(path: &Path) -> Vec<(String, u64)> {
    let Ok(path) = c_path(path) else { return Vec::new() };
    // SAFETY: only the header is read, and the names are copied before it is freed.
    unsafe {
        let file = gguf_init_from_file(path.as_ptr(), GgufParameters { no_alloc: true, tensors: std::ptr::null_mut() });
        if file.is_null() {
            return Vec::new();
        }
        let tensor = |index| (text(gguf_get_tensor_name(file, index)), gguf_get_tensor_size(file, index) as u64);
        let tensors = (0..gguf_get_n_tensors(file)).map(tensor).collect();
        gguf_free(file);
        tensors
    }
}

impl Drop for Model {
    fn drop(&mut self) {
        // SAFETY: everything that points into the model holds an `Arc` of it.
        unsafe { sys::llama_model_free(self.raw()) }
    }
}
