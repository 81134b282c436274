//! A small, fast, unprivileged Linux sandbox.
//!
//! Data moves one way: [`policy`] composes files and flags into a Policy, [`resolve`] turns that
//! into a [`plan::Plan`] for this host, and [`launcher`] enforces the Plan.
//! The supported interface is the `safe-cli` command.

pub mod binary;
pub mod cli;
pub mod doctor;
pub mod egress;
mod hooks;
pub mod host;
pub mod launcher;
pub mod observe;
pub mod plan;
pub mod policy;
pub mod report;
pub mod resolve;
mod sys;
