//! Starts and stops arms, sends cases and appends records.
