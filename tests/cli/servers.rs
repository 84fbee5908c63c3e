//! Servers that frame, secure or name things in their own way.
