//! The real binary against scripted and real servers.
mod support;

mod generated;
mod plans;
mod resume;
mod run;
mod started;
mod sweeps;
