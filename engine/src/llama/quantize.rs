//! Quantising a GGUF file with llama.cpp's own recipes, so that a type means what it means elsewhere.

use std::cell::RefCell;
use std::ffi::{CStr, c_char, c_void};
use std::path::Path;

use anyhow::{Context, Result, anyhow};
use llama_cpp_4::quantize::{LlamaFtype, QuantizeParams};
use llama_cpp_sys_4 as sys;

/// Tensors are converted in slabs of this size, whatever the size of the model.
const BUFFER_BYTES: usize = 64 << 20;

thread_local!(static ERRORS: RefCell<String> = const { RefCell::new(String::new()) });

unsafe extern "C" fn keep_errors(level: sys::ggml_log_level, text: *const c_char, _: *mut c_void) {
    if level == sys::GGML_LOG_LEVEL_ERROR {
        // SAFETY: llama.cpp passes a string that lasts for the call.
        ERRORS.with_borrow_mut(|errors| errors.push_str(&unsafe { CStr::from_ptr(text) }.to_string_lossy()));
    }
}

/// Writes the model in `from` to `to` as `kind`: `F16`, `Q4_K_M` and so on.
pub(crate) fn quantize(from: &Path, to: &Path, kind: &str) -> Result<()> {
    let text =
        |path: &Path| path.to_str().map(str::to_owned).with_context(|| format!("{} is not UTF-8", path.display()));
    let ftype = LlamaFtype::from_name(kind).with_context(|| format!("llama.cpp has no type {kind}"))?;
    let params = QuantizeParams::new(ftype).with_max_buf_size(BUFFER_BYTES);
    // SAFETY: the callback is a plain function and takes no data.
    unsafe { llama_cpp_4::log_set(Some(keep_errors), std::ptr::null_mut()) };
    llama_cpp_4::model_quantize(&text(from)?, &text(to)?, &params)
        .map_err(|_| anyhow!("cannot convert it to {kind}: {}", ERRORS.take().trim()))
}
