//! The real binary against scripted and real servers.

mod completions;
mod docs;
mod doctor;
mod engines;
mod formats;
mod gate;
mod generated;
mod killed;
mod list;
mod page;
mod pitfalls;
mod plans;
mod real;
mod recordings;
mod report;
mod resume;
mod run;
mod started;
mod streams;
mod support;
mod sweeps;
mod verify;
