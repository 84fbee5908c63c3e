//! The inference engine built into `bench`.

mod llama {
    pub(crate) mod quantize;
}
pub mod models;
