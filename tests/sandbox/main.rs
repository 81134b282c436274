//! `safe-cli` from outside. Each test of a denial has a control that succeeds when granted.

#[path = "../support/mod.rs"]
mod support;

mod alone;
mod backend;
mod cancel;
mod denies;
mod escapes;
mod explain;
mod faults;
mod file_operations;
mod files;
mod git;
mod history;
mod home;
mod hosts;
mod input;
mod isolation;
mod json;
mod kept;
mod layers;
mod limits;
mod output;
mod parents;
mod patterns;
mod pins;
mod policies;
mod prepared;
mod processes;
mod report;
mod search_path;
mod secrets;
mod settings;
mod startup;
mod stored;
mod syscalls;
mod terminal;
mod workspace;
mod workspace_git;
