//! Mixed prompts, sweeps of the arrival rate, and traces.
