//! What the commands do, as functions from values to values. A job prints no result, so another job can call it in
//! a loop.

pub mod compare;
#[cfg(feature = "engine")]
pub(crate) mod race;
pub mod record;
pub mod score;
#[cfg(feature = "engine")]
pub(crate) mod self_test;
