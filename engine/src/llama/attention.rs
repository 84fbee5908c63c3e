//! Puts `bench-attention` in the place of llama.cpp's attention on x86-64 CPUs.
//!
//! llama.cpp shows each node of a graph to a callback before it runs the graph. The callback here turns the attention
//! nodes that the kernel can handle into ggml's custom operation, with the same inputs and output.

use std::ffi::{c_int, c_void};

use bench_attention::{Attention, Vectors, Workspace};

use super::sys;

/// Where a custom node keeps the attention's scale: past the words that ggml uses for the function and its data.
const SCALE: usize = 15;

pub struct Hook {
    /// The parameters of a custom node that calls `compute`.
    parameters: [i32; 16],
    _workspace: Box<Workspace>,
}

impl Hook {
    pub fn is_supported() -> bool {
        bench_attention::is_supported()
    }

    /// The hook must outlive the context that is made from `params`.
    pub fn install(params: &mut sys::llama_context_params) -> Box<Self> {
        let workspace = Box::new(Workspace::new(params.n_threads as usize));
        let data = std::ptr::from_ref(&*workspace).cast_mut().cast();
        // The layout of the parameters is private to ggml, so they are copied from a node that it makes.
        // SAFETY: the scratch context has room for one tensor, and is freed after the copy.
        let parameters = unsafe {
            let (mem_size, mem_buffer) = (sys::ggml_tensor_overhead(), std::ptr::null_mut());
            let scratch = sys::ggml_init(sys::ggml_init_params { mem_size, mem_buffer, no_alloc: true });
            let (no_inputs, tasks) = (std::ptr::null_mut(), params.n_threads);
            let node =
                sys::ggml_custom_4d(scratch, sys::GGML_TYPE_F32, 1, 1, 1, 1, no_inputs, 0, Some(compute), tasks, data);
            let parameters = (*node).op_params;
            sys::ggml_free(scratch);
            parameters
        };
        let hook = Box::new(Self { parameters, _workspace: workspace });
        params.cb_eval = Some(visit);
        params.cb_eval_user_data = std::ptr::from_ref(&*hook).cast_mut().cast();
        hook
    }
}

/// Always answers false: the graph is not to be interrupted at this node.
unsafe extern "C" fn visit(node: *mut sys::ggml_tensor, _asking: bool, hook: *mut c_void) -> bool {
    // SAFETY: llama.cpp passes a node of a graph that is not running, and the data given to `install`.
    unsafe {
        let (node, hook) = (&mut *node, &*hook.cast::<Hook>());
        if node.op == sys::GGML_OP_FLASH_ATTN_EXT && is_ordinary(node) && describe(node).fits() {
            let scale = node.op_params[0];
            (node.op, node.op_params) = (sys::GGML_OP_CUSTOM, hook.parameters);
            node.op_params[SCALE] = scale;
        }
    }
    false
}

/// F32 queries, an F16 cache and mask in one stream, and neither ALiBi nor a soft cap.
unsafe fn is_ordinary(node: &sys::ggml_tensor) -> bool {
    let types = [sys::GGML_TYPE_F32, sys::GGML_TYPE_F16, sys::GGML_TYPE_F16, sys::GGML_TYPE_F16];
    // SAFETY: an input is null or a tensor.
    unsafe {
        let plain = |(input, wanted): (&*mut sys::ggml_tensor, _)| {
            input.as_ref().is_some_and(|t| t.type_ == wanted && t.ne[3] == 1 && t.nb[0] == sys::ggml_type_size(wanted))
        };
        node.src.iter().zip(types).all(plain)
            && node.src[5..].iter().all(|input| input.is_null())
            && node.op_params[1..3] == [0, 0]
            && sys::ggml_is_contiguous(node)
    }
}

unsafe fn describe(node: &sys::ggml_tensor) -> Attention {
    fn vectors<T>(tensor: &sys::ggml_tensor) -> Vectors<T> {
        let [width, tokens, heads, _] = tensor.ne.map(|count| count as usize);
        let [_, token_stride, head_stride, _] = tensor.nb.map(|bytes| bytes / size_of::<T>());
        Vectors { start: tensor.data.cast(), width, tokens, token_stride, heads, head_stride }
    }
    // SAFETY: `is_ordinary` saw the first four inputs.
    unsafe {
        Attention {
            queries: vectors(&*node.src[0]),
            keys: vectors(&*node.src[1]),
            values: vectors(&*node.src[2]),
            mask: vectors(&*node.src[3]),
            sinks: node.src[4].as_ref().map_or(std::ptr::null(), |sinks| sinks.data.cast()),
            scale: f32::from_bits(node.op_params[SCALE] as u32),
            output: node.data.cast(),
        }
    }
}

unsafe extern "C" fn compute(node: *mut sys::ggml_tensor, thread: c_int, threads: c_int, workspace: *mut c_void) {
    // SAFETY: `visit` checked the node. ggml calls this once on each thread, and waits for all before the next node.
    unsafe { describe(&*node).run(&*workspace.cast(), thread as usize, threads as usize) }
}
