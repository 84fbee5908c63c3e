use half::f16;

use super::*;
use crate::is_supported;

const KEYS: usize = 5 * BLOCK;

fn noise(count: usize, seed: u64) -> Vec<f32> {
    let step =
        |state: &u64| Some(state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407));
    std::iter::successors(Some(seed), step)
        .skip(1)
        .take(count)
        .map(|state| (state >> 40) as f32 / 4_194_304.0 - 2.0)
        .collect()
}

fn halves(numbers: Vec<f32>) -> Vec<u16> {
    numbers.into_iter().map(|number| f16::from_f32(number).to_bits()).collect()
}

fn vectors<T>(numbers: &[T], heads: usize, width: usize) -> Vectors<T> {
    let token_stride = heads * width;
    Vectors {
        start: numbers.as_ptr(),
        width,
        tokens: numbers.len() / token_stride,
        token_stride,
        heads,
        head_stride: width,
    }
}

/// The definition, in double precision.
fn expected(attention: &Attention, query: usize, head: usize) -> Vec<f64> {
    let Attention { queries, keys, values, mask, .. } = attention;
    let shared = head / (queries.heads / keys.heads);
    let half = |at: *const u16, column| f16::from_bits(unsafe { *at.add(column) }).to_f64();
    let weight = |key| {
        let product =
            |column| f64::from(unsafe { *queries.at(query, head).add(column) }) * half(keys.at(key, shared), column);
        ((0..keys.width).map(product).sum::<f64>() * f64::from(attention.scale) + half(mask.at(query, 0), key)).exp()
    };
    let weights: Vec<f64> = (0..KEYS).map(weight).collect();
    let sink = if attention.sinks.is_null() { 0.0 } else { f64::from(unsafe { *attention.sinks.add(head) }).exp() };
    let total = (weights.iter().sum::<f64>() + sink).max(f64::MIN_POSITIVE);
    let column = |column| (0..KEYS).map(|key| weights[key] * half(values.at(key, shared), column)).sum::<f64>() / total;
    (0..values.width).map(column).collect()
}

#[test]
fn every_shape_and_thread_count_matches_the_definition() {
    if !is_supported() {
        return;
    }
    // Sequences that interleave, a block that nobody sees, a causal edge, and a query that sees nothing.
    let visible =
        |query: usize, key: usize| key % 3 == query % 3 && key / BLOCK != 1 && key < 200 + query && query != 4;
    let shapes = [(9, 3, 64, 64), (2, 2, 8, 16), (8, 2, 128, 80), (5, 1, 40, 32)];
    for (case, (heads, shared, key_width, width)) in shapes.into_iter().enumerate() {
        for (count, threads) in [(1, 1), (1, 2), (1, 7), (5, 2), (9, 2), (70, 2), (33, 40), (26, 1), (135, 2), (27, 30)]
        {
            let queries = noise(count * heads * key_width, 1);
            let keys = halves(noise(KEYS * shared * key_width, 2));
            let values = halves(noise(KEYS * shared * width, 3));
            let hide = |at: usize| if visible(at / KEYS, at % KEYS) { 0.0 } else { f32::NEG_INFINITY };
            let (mask, sinks) = (halves((0..count * KEYS).map(hide).collect()), noise(heads, 4));
            let mut output = vec![f32::NAN; count * heads * width];
            let attention = Attention {
                queries: vectors(&queries, heads, key_width),
                keys: vectors(&keys, shared, key_width),
                values: vectors(&values, shared, width),
                mask: vectors(&mask, 1, KEYS),
                sinks: if case % 2 == 1 { sinks.as_ptr() } else { std::ptr::null() },
                scale: 0.3,
                output: output.as_mut_ptr(),
            };
            assert!(attention.fits());
            let workspace = Workspace::new(threads);
            // Twice, because a workspace is reused.
            (0..2 * threads).rev().for_each(|thread| unsafe { attention.run(&workspace, thread % threads, threads) });
            for (index, got) in output.chunks(width).enumerate() {
                // For many queries it is two steps of an F16 of this size.
                let allowed = if count >= MANY { 2e-3 } else { 2e-5 };
                let close = |(got, wanted): (&f32, f64)| (f64::from(*got) - wanted).abs() < allowed;
                let wanted = expected(&attention, index / heads, index % heads);
                assert!(
                    got.iter().zip(wanted).all(close),
                    "shape {case}, {count} queries, {threads} threads, row {index}"
                );
            }
            let on_all_threads = output.clone();
            output.fill(f32::NAN);
            unsafe { Attention { output: output.as_mut_ptr(), ..attention }.run(&workspace, 0, 1) };
            assert!(output == on_all_threads, "shape {case}: one thread rounds otherwise than {threads}");
        }
    }
}

#[test]
fn integers_stand_outliers_and_ignore_what_is_hidden() {
    if !is_supported() {
        return;
    }
    let (count, width, seen) = (40, 64, 3 * BLOCK + 9);
    let queries = noise(count * width, 1);
    let mask = halves((0..count * KEYS).map(|at| if at % KEYS < seen { 0.0 } else { f32::NEG_INFINITY }).collect());
    // Real keys have a few channels far larger than the rest, and a cache holds the remains of earlier requests.
    let cache = |seed, remains: f32| {
        let size = |at: usize| {
            if at / width >= seen {
                remains
            } else if at % width == 5 {
                30.0
            } else {
                1.0
            }
        };
        halves(noise(KEYS * width, seed).into_iter().enumerate().map(|(at, number)| number * size(at)).collect())
    };
    let outputs = [0.0, 30_000.0].map(|remains| {
        let (keys, values, mut output) = (cache(2, remains), cache(3, remains), vec![f32::NAN; count * width]);
        let attention = Attention {
            queries: vectors(&queries, 1, width),
            keys: vectors(&keys, 1, width),
            values: vectors(&values, 1, width),
            mask: vectors(&mask, 1, KEYS),
            sinks: std::ptr::null(),
            scale: 0.125,
            output: output.as_mut_ptr(),
        };
        unsafe { attention.run(&Workspace::new(1), 0, 1) };
        // The yardstick is llama.cpp's rounding of the queries to F16.
        let rounded: Vec<_> = queries.iter().map(|&number| f16::from_f32(number).to_f32()).collect();
        let of_all = |attention: &Attention| (0..count).flat_map(|query| expected(attention, query, 0)).collect();
        let exact: Vec<f64> = of_all(&attention);
        let error =
            |got: Vec<f64>| got.iter().zip(&exact).map(|(got, exact)| (got - exact).powi(2)).sum::<f64>().sqrt();
        let in_f16 = error(of_all(&Attention { queries: vectors(&rounded, 1, width), ..attention }));
        let ours = error(output.iter().map(|&number| number.into()).collect());
        assert!(ours < 2.0 * in_f16, "{ours} against {in_f16}");
        output
    });
    assert!(outputs[0] == outputs[1]);
}
