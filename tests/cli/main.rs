//! The real binary against scripted and real servers.
mod list;
mod pitfalls;
mod recordings;
mod streams;
mod support;

mod generated;
mod plans;
mod resume;
mod run;
mod started;
mod sweeps;
