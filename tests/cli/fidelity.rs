//! Whether a candidate still writes the right text, and what follows when it does not.
