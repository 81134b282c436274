//! A small, fast, unprivileged Linux sandbox.
//!
//! Data moves one way: [`policy`] composes files and flags into a Policy, [`planner`] turns that
//! into a [`launcher::plan::Plan`] for this host, and [`launcher`] enforces the Plan.
//! On top of that, [`backend`] runs any command and [`runner`] calls agent CLIs. Those two and the
//! `safe-cli` command are the supported interfaces.

pub mod backend;
pub mod binary;
pub mod cli;
mod confined_git;
mod container;
pub mod doctor;
#[cfg(any(test, feature = "fuzz"))]
pub mod fuzz;
pub mod headless;
pub mod host;
mod jsonc;
mod leftovers;
pub mod observe;
pub mod planner;
pub mod policy;
pub mod report;
mod review;
pub mod runner;
mod sandbox;
mod settings;
mod smoke;
mod text;
mod workspace;
