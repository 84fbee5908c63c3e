//! Scoring a finished run.
