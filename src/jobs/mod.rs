//! What the commands do, as functions from values to values. A job prints no result, so another job can call it in
//! a loop.

pub mod compare;
pub mod gate;
pub mod score;
