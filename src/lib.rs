//! A small, fast, unprivileged Linux sandbox.
//!
//! Data moves one way: [`policy`] composes files and flags into a Policy, [`resolve`] turns that
//! into a [`plan::Plan`] for this host, and [`launcher`] enforces the Plan.
//! [`runner`] calls agent CLIs on top of that. It and the `safe-cli` command are the supported
//! interfaces.

pub mod binary;
pub mod cli;
pub mod doctor;
pub mod egress;
pub mod headless;
mod hooks;
pub mod host;
mod jsonc;
pub mod launcher;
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
