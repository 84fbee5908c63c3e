//! A stand-in GPU: ggml's CPU device under another type, so that llama.cpp and the engine take their GPU branches.
//!
//! It says nothing about a real GPU's kernels or speed. A registered device stays for the life of the process, so the
//! tests that use it run in a process of their own.

use std::ffi::{c_char, c_void};
use std::process::Command;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Mutex, OnceLock};

use llama_cpp_sys_4 as sys;

/// Set in the processes that have the device.
const VARIABLE: &str = "BENCH_TEST_STAND_IN_GPU";

#[derive(Clone, Copy, PartialEq)]
pub enum Fault {
    AtOnce,
    /// As on Metal: the pass is accepted, and its failure is only logged when it is waited for.
    WhenAwaited,
}

static WORKING_SET: AtomicUsize = AtomicUsize::new(1 << 40);
static MULTIPLIES: AtomicBool = AtomicBool::new(true);
static NEXT_FAULT: Mutex<Option<Fault>> = Mutex::new(None);
static PASSES: Mutex<Vec<usize>> = Mutex::new(Vec::new());
static CPU_COMPUTE: OnceLock<Compute> = OnceLock::new();

thread_local! {
    static UNREPORTED_FAULT: std::cell::Cell<bool> = const { std::cell::Cell::new(false) };
}

pub fn set_working_set(bytes: usize) {
    WORKING_SET.store(bytes, SeqCst);
}

/// As the GPU of a virtual Mac does.
pub fn refuse_matrix_products() {
    MULTIPLIES.store(false, SeqCst);
}

pub fn fail_next_pass(fault: Fault) {
    *NEXT_FAULT.lock().unwrap() = Some(fault);
}

/// How many rows of logits each pass has made since the last call.
pub fn take_passes() -> Vec<usize> {
    std::mem::take(&mut PASSES.lock().unwrap())
}

/// Runs the tests that `arguments` select, in a process that has the device.
pub fn run_tests(arguments: &[&str]) {
    if bench_engine::backends()[0].is_gpu {
        return eprintln!(
            "skipped: llama.cpp would share the layers with this machine's GPU, which the other tests use"
        );
    }
    let output = Command::new(std::env::current_exe().unwrap()).args(arguments).env(VARIABLE, "1").output().unwrap();
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success() && !text.contains(" 0 passed"), "{text}");
}

/// Runs the calling test's body with the device to itself.
pub fn alone(body: impl FnOnce()) {
    if install_if_wanted() { body() } else { run_tests(&["--exact", std::thread::current().name().unwrap()]) }
}

/// Registers the device, once, if this process is to have it. Returns whether it is.
pub fn install_if_wanted() -> bool {
    static INSTALLED: OnceLock<bool> = OnceLock::new();
    *INSTALLED.get_or_init(|| std::env::var_os(VARIABLE).inspect(|_| install()).is_some())
}

// The layouts of `ggml-backend-impl.h`, which has no bindings. Functions that are not replaced are plain words.
#[repr(C)]
#[derive(Clone, Copy)]
struct Registry {
    version: i32,
    name: unsafe extern "C" fn(*mut Registry) -> *const c_char,
    rest: [usize; 4],
}

#[repr(C)]
#[derive(Clone, Copy)]
struct Device {
    name_and_description: [usize; 2],
    memory: unsafe extern "C" fn(*mut Device, *mut usize, *mut usize),
    kind: unsafe extern "C" fn(*mut Device) -> sys::ggml_backend_dev_type,
    properties: usize,
    open: unsafe extern "C" fn(*mut Device, *const c_char) -> *mut Backend,
    buffers: [usize; 3],
    supports: unsafe extern "C" fn(*mut Device, *const sys::ggml_tensor) -> bool,
    offloading_and_events: [usize; 5],
    registry: *mut Registry,
    context: *mut c_void,
}

type Compute = unsafe extern "C" fn(*mut Backend, *mut sys::ggml_cgraph) -> sys::ggml_status;

#[repr(C)]
struct Backend {
    identity_and_copies: [usize; 8],
    synchronize: Option<unsafe extern "C" fn(*mut Backend)>,
    plans: [usize; 4],
    compute: Compute,
    events: [usize; 3],
    device: *mut Device,
}

// SAFETY, throughout: the structs above mirror the pinned ggml's, and the copies are never freed.
fn install() {
    bench_engine::backends();
    unsafe {
        let cpu = *cpu_device().cast::<Device>();
        let registry = Box::leak(Box::new(Registry { name, ..*cpu.registry }));
        let device = Box::leak(Box::new(Device { memory, kind, open, supports, registry, ..cpu }));
        sys::ggml_backend_device_register(std::ptr::from_mut(device).cast());
    }
}

fn cpu_device() -> sys::ggml_backend_dev_t {
    unsafe { sys::ggml_backend_dev_by_type(sys::GGML_BACKEND_DEVICE_TYPE_CPU) }
}

unsafe extern "C" fn name(_: *mut Registry) -> *const c_char {
    c"StandIn".as_ptr()
}

unsafe extern "C" fn memory(_: *mut Device, free: *mut usize, total: *mut usize) {
    unsafe { (*free, *total) = (WORKING_SET.load(SeqCst), WORKING_SET.load(SeqCst)) }
}

unsafe extern "C" fn kind(_: *mut Device) -> sys::ggml_backend_dev_type {
    sys::GGML_BACKEND_DEVICE_TYPE_GPU
}

unsafe extern "C" fn supports(_: *mut Device, node: *const sys::ggml_tensor) -> bool {
    unsafe {
        (MULTIPLIES.load(SeqCst) || (*node).op != sys::GGML_OP_MUL_MAT)
            && sys::ggml_backend_dev_supports_op(cpu_device(), node)
    }
}

unsafe extern "C" fn open(device: *mut Device, parameters: *const c_char) -> *mut Backend {
    unsafe {
        let backend = &mut *sys::ggml_backend_dev_init(cpu_device(), parameters).cast::<Backend>();
        CPU_COMPUTE.get_or_init(|| backend.compute);
        (backend.device, backend.compute, backend.synchronize) = (device, compute, Some(synchronize as _));
        backend
    }
}

unsafe extern "C" fn compute(backend: *mut Backend, graph: *mut sys::ggml_cgraph) -> sys::ggml_status {
    match NEXT_FAULT.lock().unwrap().take() {
        Some(Fault::AtOnce) => {
            log_failure();
            return sys::GGML_STATUS_FAILED;
        }
        Some(Fault::WhenAwaited) => {
            UNREPORTED_FAULT.set(true);
            return sys::GGML_STATUS_SUCCESS;
        }
        None => {}
    }
    unsafe {
        PASSES.lock().unwrap().push((*sys::ggml_graph_node(graph, -1)).ne[1] as usize);
        CPU_COMPUTE.get().unwrap()(backend, graph)
    }
}

unsafe extern "C" fn synchronize(_: *mut Backend) {
    if UNREPORTED_FAULT.take() {
        log_failure();
    }
}

fn log_failure() {
    let (mut log, mut data) = (None, std::ptr::null_mut());
    unsafe {
        sys::ggml_log_get(&mut log, &mut data);
        log.unwrap()(sys::GGML_LOG_LEVEL_ERROR, c"synchronize: the stand-in failed\n".as_ptr(), data);
    }
}
