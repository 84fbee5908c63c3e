//! Renderings of a summary.
