//! Puts `bench-kernels` in the place of llama.cpp's attention and products on x86-64 CPUs.
//!
//! llama.cpp shows each node of a graph to a callback before it runs the graph. The callback here turns the nodes that
//! a kernel can handle into ggml's custom operation, with the same inputs and output.

use std::ffi::{c_int, c_void};

use bench_kernels::{Attention, Product, Quant, Vectors, Workspace};

use super::sys;

/// Where a custom node keeps the attention's scale: past the words that ggml uses for the function and its data.
const SCALE: usize = 15;

type Parameters = [i32; 16];

pub struct Hook {
    /// The parameters of the custom nodes that call `attend` and `multiply`. `None` leaves those nodes to llama.cpp.
    attention: Option<Parameters>,
    product: Option<Parameters>,
    _workspace: Box<Workspace>,
}

impl Hook {
    /// The hook must outlive the context that is made from `params`.
    pub fn install(params: &mut sys::llama_context_params, attention: bool, products: bool) -> Box<Self> {
        let workspace = Box::new(Workspace::new(params.n_threads as usize));
        let data = std::ptr::from_ref(&*workspace).cast_mut().cast();
        let hook = Box::new(Self {
            attention: attention.then(|| parameters(Some(attend), params.n_threads, data)),
            product: products.then(|| parameters(Some(multiply), params.n_threads, data)),
            _workspace: workspace,
        });
        params.cb_eval = Some(visit);
        params.cb_eval_user_data = std::ptr::from_ref(&*hook).cast_mut().cast();
        hook
    }
}

/// The layout of a custom node's parameters is private to ggml, so they are copied from a node that it makes.
fn parameters(function: sys::ggml_custom_op_t, tasks: c_int, data: *mut c_void) -> Parameters {
    // SAFETY: the scratch context has room for one tensor, and is freed after the copy.
    unsafe {
        let (mem_size, mem_buffer) = (sys::ggml_tensor_overhead(), std::ptr::null_mut());
        let scratch = sys::ggml_init(sys::ggml_init_params { mem_size, mem_buffer, no_alloc: true });
        let no_inputs = std::ptr::null_mut();
        let node = sys::ggml_custom_4d(scratch, sys::GGML_TYPE_F32, 1, 1, 1, 1, no_inputs, 0, function, tasks, data);
        let parameters = (*node).op_params;
        sys::ggml_free(scratch);
        parameters
    }
}

/// Always answers false: the graph is not to be interrupted at this node.
unsafe extern "C" fn visit(node: *mut sys::ggml_tensor, _asking: bool, hook: *mut c_void) -> bool {
    // SAFETY: llama.cpp passes a node of a graph that is not running, and the data given to `install`.
    unsafe {
        let (node, hook) = (&mut *node, &*hook.cast::<Hook>());
        match (node.op, hook.attention, hook.product) {
            (sys::GGML_OP_FLASH_ATTN_EXT, Some(parameters), _) if is_ordinary(node) && describe(node).fits() => {
                let scale = node.op_params[0];
                (node.op, node.op_params) = (sys::GGML_OP_CUSTOM, parameters);
                node.op_params[SCALE] = scale;
            }
            (sys::GGML_OP_MUL_MAT, _, Some(parameters)) if product(node).is_some() => {
                (node.op, node.op_params) = (sys::GGML_OP_CUSTOM, parameters);
            }
            _ => {}
        }
    }
    false
}

/// `None` unless it is one matrix of K-quants or Q8_0, as the file has it, times plain F32 activations.
unsafe fn product(node: &sys::ggml_tensor) -> Option<Product> {
    // SAFETY: a product has two inputs.
    unsafe {
        let (weights, activations) = (&*node.src[0], &*node.src[1]);
        let quant = match weights.type_ {
            sys::GGML_TYPE_Q4_K => Quant::Q4K,
            sys::GGML_TYPE_Q5_K => Quant::Q5K,
            sys::GGML_TYPE_Q6_K => Quant::Q6K,
            sys::GGML_TYPE_Q8_0 => Quant::Q8,
            _ => return None,
        };
        // llama.cpp marks the weights that it has repacked in `extra`.
        let is_plain = weights.extra.is_null()
            && weights.ne[2..] == [1, 1]
            && activations.type_ == sys::GGML_TYPE_F32
            && [weights, activations, node].iter().all(|&tensor| sys::ggml_is_contiguous(tensor));
        is_plain.then(|| Product {
            quant,
            weights: weights.data.cast(),
            rows: weights.ne[1] as usize,
            width: weights.ne[0] as usize,
            activations: activations.data.cast(),
            tokens: sys::ggml_nrows(activations) as usize,
            output: node.data.cast(),
        })
    }
}

unsafe extern "C" fn multiply(node: *mut sys::ggml_tensor, thread: c_int, threads: c_int, _: *mut c_void) {
    // SAFETY: as for `attend`.
    unsafe { product(&*node).expect("`visit` checked the node").run(thread as usize, threads as usize) }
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

unsafe extern "C" fn attend(node: *mut sys::ggml_tensor, thread: c_int, threads: c_int, workspace: *mut c_void) {
    // SAFETY: `visit` checked the node. ggml calls this once on each thread, and waits for all before the next node.
    unsafe { describe(&*node).run(&*workspace.cast(), thread as usize, threads as usize) }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng};
    use rand_chacha::ChaCha8Rng;

    use super::*;

    const ROWS: usize = 37;
    const WIDTH: usize = 768;

    fn ours(quant: Quant, weights: &[u8], activations: &[f32], threads: usize) -> Vec<f32> {
        let tokens = activations.len() / WIDTH;
        let mut output = vec![f32::NAN; tokens * ROWS];
        let (weights, activations) = (weights.as_ptr(), activations.as_ptr());
        let product =
            Product { quant, weights, rows: ROWS, width: WIDTH, activations, tokens, output: output.as_mut_ptr() };
        (0..threads).for_each(|thread| unsafe { product.run(thread, threads) });
        output
    }

    fn of_ggml(kind: sys::ggml_type, weights: &[u8], activations: &[f32]) -> Vec<f32> {
        let (mut quantised, mut output) = (vec![0u32; WIDTH], Vec::new());
        for token in activations.chunks(WIDTH) {
            let (quantised, width) = (quantised.as_mut_ptr().cast::<c_void>(), WIDTH as i32);
            unsafe {
                let traits = *sys::ggml_get_type_traits_cpu(kind);
                let quantise = (*sys::ggml_get_type_traits_cpu(traits.vec_dot_type)).from_float.unwrap();
                quantise(token.as_ptr(), quantised, width.into());
                for row in weights.chunks(weights.len() / ROWS) {
                    let (mut sum, dot) = (0.0, traits.vec_dot.unwrap());
                    dot(width, &mut sum, 0, row.as_ptr().cast(), 0, quantised, 0, 1);
                    output.push(sum);
                }
            }
        }
        output
    }

    #[test]
    fn products_are_ggmls_in_any_batch_and_do_not_depend_on_the_threads() {
        if !bench_kernels::is_supported() {
            return;
        }
        unsafe { sys::ggml_cpu_init() };
        let mut random = ChaCha8Rng::seed_from_u64(1);
        let mut noise = |count: usize| (0..count).map(|_| random.random_range(-1f32..1.0).powi(3)).collect::<Vec<_>>();
        for (quant, kind) in [
            (Quant::Q4K, sys::GGML_TYPE_Q4_K),
            (Quant::Q5K, sys::GGML_TYPE_Q5_K),
            (Quant::Q6K, sys::GGML_TYPE_Q6_K),
            (Quant::Q8, sys::GGML_TYPE_Q8_0),
        ] {
            let (mut floats, mut activations) = (noise(ROWS * WIDTH), noise(210 * WIDTH));
            // The largest quants on both sides, which must not overflow, and a block of zeros.
            floats[..WIDTH].iter_mut().enumerate().for_each(|(at, it)| *it = if at % 16 == 0 { -1.0 } else { 0.99 });
            activations[..WIDTH].fill(-3.0);
            activations[WIDTH..WIDTH + 256].fill(0.0);
            let mut weights = vec![0u8; ROWS * unsafe { sys::ggml_row_size(kind, WIDTH as i64) }];
            let (from, to) = (floats.as_ptr(), weights.as_mut_ptr().cast());
            unsafe { sys::ggml_quantize_chunk(kind, from, to, 0, ROWS as i64, WIDTH as i64, std::ptr::null()) };

            let theirs = of_ggml(kind, &weights, &activations);
            for tokens in (1..=17).chain([33, 210]) {
                let on = |threads| ours(quant, &weights, &activations[..tokens * WIDTH], threads);
                let alone = on(1);
                for (ours, theirs) in alone.iter().zip(&theirs) {
                    let is_close = (ours - theirs).abs() < 1e-3 + 1e-5 * theirs.abs();
                    assert!(is_close, "{quant:?}, {tokens} tokens: {ours} and {theirs}");
                }
                assert_eq!(on(2 + tokens % 4), alone);
            }
        }
    }
}
