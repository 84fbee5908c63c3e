//! Engines as data: how each starts, and the dialect that it speaks.
