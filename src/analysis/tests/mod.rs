//! The arithmetic, on fixed records.

mod arms;
mod cells;
mod comparisons;
mod counts;
mod first_output;
pub mod fixture;
mod properties;
mod reasoning;
mod requests;
mod same_work;
mod statistics;
mod token_gaps;
mod warnings;
