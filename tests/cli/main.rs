//! The real binary against scripted and real servers.
mod engines;
mod list;
mod pitfalls;
mod recordings;
mod streams;
mod support;

mod completions;
mod doctor;
mod gate;
mod generated;
mod killed;
mod page;
mod plans;
mod resume;
mod run;
mod started;
mod sweeps;
