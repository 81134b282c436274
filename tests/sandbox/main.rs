//! `safe-cli` from outside. Each test of a denial has a control that succeeds when granted.

#[path = "../support/mod.rs"]
mod support;
#[path = "../support/work_tree.rs"]
mod work_tree;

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
mod landlock_only;
mod layers;
mod limits;
mod manage;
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
mod workspace_apply;
mod workspace_git;
mod workspace_history;
mod workspace_kept;
mod workspace_overlay;
mod workspace_patch;
mod workspace_property;
