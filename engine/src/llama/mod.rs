//! The only module that calls llama.cpp. It offers forward passes, memory, templates and grammars as safe Rust.
//!
//! It uses the C bindings directly: the scheduler owns a model, two contexts and a drafting session that all refer to
//! one another, which the borrowing wrappers of `llama-cpp-4` cannot express.

mod batch;
mod context;
mod cpu;
mod grammar;
mod guess;
mod head;
#[cfg(target_arch = "x86_64")]
mod kernels;
mod memory;
mod model;
pub(crate) mod quantize;
mod template;
mod threads;
mod vision;

use std::cell::RefCell;
use std::ffi::{CStr, CString, c_char, c_void};
use std::path::Path;
use std::sync::Once;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context as _, Result, bail};
use llama_cpp_sys_4 as sys;

pub use batch::Batch;
pub use context::{Context, ContextOptions, Extent, Slicing};
pub use cpu::{check_cpu, cpu_features, cpu_level};
pub use grammar::Grammar;
pub use guess::Guess;
pub use head::{Head, HeadKind};
pub use memory::Footprint;
pub use model::{Model, holds_only_mtp, tensor_sizes};
pub use template::{Chat, Message, Rendered, Span, Templates, ToolCall, ToolChoice};
pub use vision::{Chunk, ImageChunk, Projector};

/// The llama.cpp commit inside the pinned `llama-cpp-sys-4`.
pub const LLAMA_CPP_COMMIT: &str = "785322d17f";

/// An index into the vocabulary. In a prompt, negative values stand for the parts of an image.
pub type Token = i32;

/// A device that this build can compute on.
#[derive(Clone, Debug)]
pub struct Backend {
    /// `CPU`, `Metal`, `CUDA`, `Vulkan`... A GPU that leaves the model's work to the CPU is named after the CPU.
    pub name: String,
    pub device: String,
    pub is_gpu: bool,
    pub memory_bytes: u64,
}

/// The devices found on this machine, GPUs first.
pub fn backends() -> Vec<Backend> {
    init();
    // SAFETY: the registry is filled by `init` and lives as long as the process.
    let mut found: Vec<_> =
        unsafe { (0..sys::ggml_backend_dev_count()).map(|i| describe(sys::ggml_backend_dev_get(i))).collect() };
    found.sort_by_key(|backend| !backend.is_gpu);
    found
}

unsafe fn describe(device: sys::ggml_backend_dev_t) -> Backend {
    let (mut free, mut total) = (0, 0);
    // SAFETY: the caller passes a registered device.
    unsafe {
        sys::ggml_backend_dev_memory(device, &mut free, &mut total);
        let name = text(sys::ggml_backend_reg_name(sys::ggml_backend_dev_backend_reg(device)));
        let name = if name == "MTL" { "Metal".into() } else { name };
        let kind = sys::ggml_backend_dev_type(device);
        let is_gpu = kind == sys::GGML_BACKEND_DEVICE_TYPE_GPU || kind == sys::GGML_BACKEND_DEVICE_TYPE_IGPU;
        Backend {
            name: if is_gpu && !multiplies(device) { format!("CPU ({name} runs no matrix products)") } else { name },
            device: text(sys::ggml_backend_dev_description(device)),
            is_gpu,
            memory_bytes: total as u64,
        }
    }
}

/// Whether ggml gives this device matrix products, which are nearly all of a model's work. It gives none to a virtual
/// Mac's GPU, which lacks SIMD-group reductions.
unsafe fn multiplies(device: sys::ggml_backend_dev_t) -> bool {
    // SAFETY: the caller passes a registered device, and the scratch context has room for the three tensors.
    unsafe {
        let (mem_size, mem_buffer) = (3 * sys::ggml_tensor_overhead(), std::ptr::null_mut());
        let scratch = sys::ggml_init(sys::ggml_init_params { mem_size, mem_buffer, no_alloc: true });
        let weights = sys::ggml_new_tensor_2d(scratch, sys::GGML_TYPE_F16, 256, 256);
        let token = sys::ggml_new_tensor_2d(scratch, sys::GGML_TYPE_F32, 256, 1);
        let is_supported = sys::ggml_backend_dev_supports_op(device, sys::ggml_mul_mat(scratch, weights, token));
        sys::ggml_free(scratch);
        is_supported
    }
}

static VERBOSE: AtomicBool = AtomicBool::new(false);

thread_local! {
    /// llama.cpp returns a null pointer or a code, and logs the reason on the calling thread.
    static FIRST_ERROR: RefCell<Option<String>> = const { RefCell::new(None) };
}

/// Starts llama.cpp, once, with its log kept off the terminal.
pub fn init() {
    static ONCE: Once = Once::new();
    // SAFETY: `log` is a plain function that may run on any thread.
    ONCE.call_once(|| unsafe {
        sys::llama_log_set(Some(log), std::ptr::null_mut());
        sys::mtmd_helper_log_set(Some(log), std::ptr::null_mut());
        sys::common_shim_log_set_verbosity(-1);
        sys::llama_backend_init();
    });
}

/// Copies llama.cpp's own log to stderr from now on.
pub fn show_log() {
    VERBOSE.store(true, Ordering::Relaxed);
}

unsafe extern "C" fn log(level: sys::ggml_log_level, line: *const c_char, _: *mut c_void) {
    // SAFETY: llama.cpp passes a C string.
    let line = || unsafe { text(line) };
    if VERBOSE.load(Ordering::Relaxed) {
        let _ = std::io::Write::write_all(&mut std::io::stderr(), line().as_bytes());
    }
    if level == sys::GGML_LOG_LEVEL_ERROR {
        let _ = FIRST_ERROR.try_with(|first| _ = first.borrow_mut().get_or_insert_with(line));
    }
}

/// Runs a call into llama.cpp; if it yields nothing, the error is the first one that it logged.
fn explained<T>(call: impl FnOnce() -> Option<T>) -> Result<T> {
    FIRST_ERROR.take();
    call().with_context(|| {
        let line = FIRST_ERROR.take().unwrap_or_else(|| "llama.cpp gave no reason".into());
        let reason = line.split_once(": ").filter(|(function, _)| !function.contains(' ')).map_or(&*line, |s| s.1);
        reason.trim().replace(char::is_control, " ")
    })
}

/// A device failed in the middle of its work. Metal refuses every later pass, and no back end promises better.
#[derive(Debug, thiserror::Error)]
#[error("the back end failed")]
pub struct BackendFailed;

/// Whether llama.cpp has logged an error within the current call of `explained`.
fn has_logged_an_error() -> bool {
    FIRST_ERROR.with_borrow(Option::is_some)
}

/// Turns the status of one of the crate's C++ shims into a result.
fn shim_status(status: i32) -> Result<()> {
    if status != sys::LLAMA_SHIM_OK {
        bail!(shim_error());
    }
    Ok(())
}

fn shim_error() -> String {
    // SAFETY: never null, and valid until the next shim call on this thread.
    unsafe { text(sys::llama_shim_last_error()) }.trim().to_owned()
}

/// Runs a shim that fills a buffer. A good `guess` at the size spares it from doing its work twice.
fn shim_output(guess: usize, mut fill: impl FnMut(*mut c_char, usize, *mut usize) -> i32) -> Result<Vec<u8>> {
    let mut buffer = vec![0u8; guess];
    loop {
        let mut needed = 0;
        let status = fill(buffer.as_mut_ptr().cast(), buffer.len(), &mut needed);
        if status != sys::LLAMA_SHIM_BUFFER_TOO_SMALL {
            buffer.truncate(needed);
            return shim_status(status).map(|()| buffer);
        }
        buffer.resize(needed, 0);
    }
}

unsafe fn text(pointer: *const c_char) -> String {
    if pointer.is_null() {
        return String::new();
    }
    // SAFETY: the caller passes a C string.
    unsafe { CStr::from_ptr(pointer) }.to_string_lossy().into_owned()
}

fn c_path(path: &Path) -> Result<CString> {
    CString::new(path.as_os_str().as_encoded_bytes()).context("the path holds a NUL byte")
}
