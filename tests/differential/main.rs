//! A job gives the same result in the sandbox as outside it, or fails loudly and harms nothing.
//! `scripts/programs` installs the packages that the jobs need.

#[path = "../support/mod.rs"]
mod support;

mod faults;
mod job;
mod programs;
mod snapshot;
mod verdicts;
