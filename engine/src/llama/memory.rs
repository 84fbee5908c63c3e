//! How much memory a context takes, and how much its device has.

use super::{Context, Model, describe, sys, text};

/// Bytes, by what they hold.
#[derive(Clone, Copy, Default)]
pub struct Footprint {
    pub weights: u64,
    /// The KV cache and recurrent states.
    pub cache: u64,
    /// The intermediate results of a pass.
    pub scratch: u64,
}

impl Footprint {
    pub fn total(self) -> u64 {
        self.weights + self.cache + self.scratch
    }
}

impl Context {
    /// What it takes on the model's GPUs, or in main memory if the model is on none.
    pub fn device_footprint(&self) -> Footprint {
        // SAFETY: the devices are registered, and each has a buffer type.
        let buffer_name =
            |device| unsafe { text(sys::ggml_backend_buft_name(sys::ggml_backend_dev_buffer_type(device))) };
        let on_gpus: Vec<_> = self.model().gpus().map(buffer_name).collect();
        self.footprint(|name| on_gpus.is_empty() || on_gpus.iter().any(|gpu| gpu == name))
    }

    /// The size of its cache, wherever that is.
    pub fn cache_bytes(&self) -> u64 {
        self.footprint(|_| true).cache
    }

    fn footprint(&self, counts: impl Fn(&str) -> bool) -> Footprint {
        let mut sum = Footprint::default();
        // SAFETY: all zeroes is a valid entry, the room is stated, and each name ends in NUL.
        unsafe {
            let mut entries: [sys::llama_memory_breakdown_entry; 64] = std::mem::zeroed();
            let found = sys::llama_memory_breakdown_collect(self.raw(), entries.as_mut_ptr(), entries.len());
            for entry in entries[..found].iter().filter(|entry| counts(&text(entry.buft_name.as_ptr()))) {
                sum.weights += entry.model as u64;
                sum.cache += entry.context as u64;
                sum.scratch += entry.compute as u64;
            }
        }
        sum
    }
}

impl Model {
    /// The memory of the model's GPUs, which on Metal is the recommended working set. With none, main memory.
    /// `None` if the device does not say.
    pub fn device_memory(&self) -> Option<u64> {
        // SAFETY: every device here is registered.
        let bytes = unsafe {
            let cpu = (!self.on_gpu()).then(|| sys::ggml_backend_dev_by_type(sys::GGML_BACKEND_DEVICE_TYPE_CPU));
            self.gpus().chain(cpu).map(|device| describe(device).memory_bytes).sum()
        };
        (bytes > 0).then_some(bytes)
    }

    fn gpus(&self) -> impl Iterator<Item = sys::ggml_backend_dev_t> {
        // SAFETY: the indices are below the model's own count.
        let count = if self.on_gpu() { unsafe { sys::llama_model_n_devices(self.raw()) } } else { 0 };
        (0..count).map(|index| unsafe { sys::llama_model_get_device(self.raw(), index) })
    }
}
