//! No figure or ratio stands where the work was not the same.
