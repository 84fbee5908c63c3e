//! The arithmetic, on fixed records.

mod arms;
mod cells;
mod comparisons;
pub(super) mod fixture;
mod properties;
mod requests;
mod statistics;
mod warnings;
