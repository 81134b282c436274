//! A small, fast, unprivileged Linux sandbox.
//!
//! Data moves one way: [`policy`] composes files and flags into a Policy, [`resolve`] turns that
//! into a [`plan::Plan`] for this host, and [`launcher`] enforces the Plan.
//! On top of that, [`backend`] runs any command and [`runner`] calls agent CLIs. Those two and the
//! `safe-cli` command are the supported interfaces.

pub mod backend;
pub mod binary;
pub mod cli;
mod confined_git;
mod container;
pub mod doctor;
pub mod egress;
#[cfg(any(test, feature = "fuzz"))]
pub mod fuzz;
pub mod headless;
mod hooks;
pub mod host;
mod jsonc;
pub mod launcher;
mod leftovers;
pub mod observe;
pub mod plan;
pub mod policy;
pub mod report;
pub mod resolve;
mod review;
pub mod runner;
mod settings;
mod smoke;
mod sys;
mod text;
mod workspace;
