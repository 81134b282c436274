//! Which files git runs as hooks, and which of them git-lfs installs by itself.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

/// From githooks(5).
const NAMES: &str = "\
    applypatch-msg commit-msg fsmonitor-watchman p4-changelist p4-post-changelist p4-pre-submit \
    p4-prepare-changelist post-applypatch post-checkout post-commit post-index-change post-merge \
    post-receive post-rewrite post-update pre-applypatch pre-auto-gc pre-commit pre-merge-commit \
    pre-push pre-rebase pre-receive prepare-commit-msg proc-receive push-to-checkout \
    reference-transaction sendemail-validate update";

pub(super) fn names() -> impl Iterator<Item = &'static str> {
    NAMES.split(' ')
}

/// The entries of `directory`, less git's samples and what has been moved aside.
pub(super) fn files(directory: &Path) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(directory).into_iter().flatten().flatten();
    let live = entries.filter(|entry| {
        let name = entry.file_name();
        !name.as_encoded_bytes().ends_with(b".sample") && !super::quarantine::is_moved_aside(&name)
    });
    live.map(|entry| entry.path()).collect()
}

/// Whether git runs a file of this name. Some file systems ignore case.
pub(super) fn is_hook(path: &Path) -> bool {
    path.file_name().is_some_and(|name| names().any(|hook| name.eq_ignore_ascii_case(hook)))
}

/// Husky's hooks, in `.husky/_`, each run the script of the same name in the directory above.
pub(super) fn husky_scripts(directory: &Path) -> Option<&Path> {
    directory.parent().filter(|_| directory.ends_with("_"))
}

/// The wording of the complaint differs between versions of git-lfs, so any plain text passes.
pub(super) fn is_stock_lfs_hook(name: &OsStr, text: &[u8]) -> bool {
    let complaint = || {
        let name = name.to_str().filter(|name| names().any(|hook| hook == *name))?;
        let call = str::from_utf8(text)
            .ok()?
            .trim_end_matches('\n')
            .strip_prefix("#!/bin/sh\ncommand -v git-lfs >/dev/null 2>&1 || { ")?
            .strip_suffix(&format!("\"; exit 2; }}\ngit lfs {name} \"$@\""))?;
        call.strip_prefix("echo >&2 \"").or(call.strip_prefix(r#"printf >&2 "\n%s\n\n" ""#))
    };
    complaint().is_some_and(|text| !text.replace("\\n", "").contains(['"', '$', '`', '\\', '\n']))
}
