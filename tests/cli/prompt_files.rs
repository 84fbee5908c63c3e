//! The prompt files that people have.
