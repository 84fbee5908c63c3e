//! The one streaming client that measures every arm.
