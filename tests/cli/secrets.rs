//! No secret is stored or shown.
