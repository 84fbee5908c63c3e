//! Whether a candidate still writes the right text.
