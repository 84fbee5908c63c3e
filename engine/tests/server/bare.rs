//! llama.cpp with nothing of the engine around it: what a model says when it is given one token at a time.

use std::ffi::CString;

use llama_cpp_sys_4 as sys;

pub struct Bare {
    model: *mut sys::llama_model,
    context: *mut sys::llama_context,
}

// SAFETY, throughout: both handles are checked when they are made and freed only on drop, and every buffer is passed
// with its own length.
impl Bare {
    pub fn load(path: &str) -> Self {
        // Starts llama.cpp, and keeps its log off the terminal.
        bench_engine::backends();
        crate::stand_in::install_if_wanted();
        let c_path = CString::new(path).unwrap();
        unsafe {
            // The CPU is the reference, whatever the engine runs on.
            let mut no_devices = [std::ptr::null_mut()];
            let on_cpu =
                sys::llama_model_params { devices: no_devices.as_mut_ptr(), ..sys::llama_model_default_params() };
            let model = sys::llama_model_load_from_file(c_path.as_ptr(), on_cpu);
            assert!(!model.is_null(), "llama.cpp cannot load {path}");
            let mut params = sys::llama_context_default_params();
            (params.n_ctx, params.n_threads, params.n_threads_batch) = (2048, 1, 1);
            (params.type_k, params.type_v) = (sys::GGML_TYPE_F32, sys::GGML_TYPE_F32);
            params.flash_attn_type = sys::LLAMA_FLASH_ATTN_TYPE_DISABLED;
            let context = sys::llama_init_from_model(model, params);
            assert!(!context.is_null(), "llama.cpp cannot run {path}");
            Self { model, context }
        }
    }

    /// With the model's own first token, if it has one.
    pub fn tokenize(&self, text: &str) -> Vec<i32> {
        let mut tokens = vec![0; text.len() + 1];
        let count = unsafe {
            let vocab = sys::llama_model_get_vocab(self.model);
            sys::llama_tokenize(
                vocab,
                text.as_ptr().cast(),
                text.len() as i32,
                tokens.as_mut_ptr(),
                tokens.len() as i32,
                true,
                true,
            )
        };
        tokens.truncate(usize::try_from(count).unwrap());
        tokens
    }

    pub fn ends_reply(&self, token: i32) -> bool {
        unsafe { sys::llama_vocab_is_eog(sys::llama_model_get_vocab(self.model), token) }
    }

    /// The logits after `tokens`, with nothing before them.
    pub fn start(&mut self, tokens: &[i32]) -> Vec<f32> {
        unsafe { sys::llama_memory_clear(sys::llama_get_memory(self.context), true) };
        self.push(tokens)
    }

    pub fn save(&self) -> Vec<u8> {
        let mut state = vec![0; unsafe { sys::llama_state_seq_get_size(self.context, 0) }];
        assert_eq!(
            unsafe { sys::llama_state_seq_get_data(self.context, state.as_mut_ptr(), state.len(), 0) },
            state.len()
        );
        state
    }

    pub fn restore(&mut self, state: &[u8]) {
        assert_eq!(unsafe { sys::llama_state_seq_set_data(self.context, state.as_ptr(), state.len(), 0) }, state.len());
    }

    /// The logits after `tokens`, which follow those given so far.
    pub fn push(&mut self, tokens: &[i32]) -> Vec<f32> {
        let mut tokens = tokens.to_vec();
        unsafe {
            assert_eq!(
                sys::llama_decode(self.context, sys::llama_batch_get_one(tokens.as_mut_ptr(), tokens.len() as i32)),
                0
            );
            let count = sys::llama_vocab_n_tokens(sys::llama_model_get_vocab(self.model));
            std::slice::from_raw_parts(sys::llama_get_logits_ith(self.context, -1), count as usize).to_vec()
        }
    }
}

impl Drop for Bare {
    fn drop(&mut self) {
        unsafe {
            sys::llama_free(self.context);
            sys::llama_model_free(self.model);
        }
    }
}
