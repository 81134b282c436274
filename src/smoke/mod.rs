//! Checks that users can run against a real vendor.

pub mod headless;
pub mod swebench;
