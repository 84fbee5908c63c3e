//! The marker that keeps prompts cold.
