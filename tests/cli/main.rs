//! The real binary against scripted and real servers.
mod support;
