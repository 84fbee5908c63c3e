//! What the commands do, as functions from values to values. A job prints no result, so another job can call it in
//! a loop.

pub(crate) mod bisect;
pub mod compare;
pub(crate) mod history;
#[cfg(feature = "engine")]
pub(crate) mod race;
pub mod score;
#[cfg(feature = "engine")]
pub(crate) mod self_test;
pub(crate) mod series;
pub(crate) mod tune;
