//! FIFOs in a read grant that Landlock cannot keep read-only.
//!
//! A read-only mount does not stop a write to a FIFO, and Landlock's right to write in a directory
//! extends to every mount beneath it. So the FIFOs in a read grant that is inside a write grant, a
//! private directory or the private home are masked.

use std::collections::VecDeque;
use std::fs;
use std::os::unix::fs::FileTypeExt;
use std::path::Path;

use super::{Tree, grants};
use crate::host::Caller;
use crate::policy::Policy;
use launcher::plan::{Kind, Mask};

/// The search is breadth-first and ends here, so that a launch costs the same in a tree of any size.
const MAX_ENTRIES: usize = 1000;

pub(super) fn mask(caller: &Caller, policy: &Policy, tree: &mut Tree) {
    let is_read_only = |tree: &Tree, path: &Path| tree.host(path).is_some_and(|host| !host.write);
    let takes_writes = |above: &Path| {
        tree.writable(above) || matches!(tree.exactly(above), Some(Kind::Tmpfs { .. }))
    };
    let exposed = grants::of_user(caller, policy).into_iter().filter(|grant| {
        grant.is_dir() && (grant.path.ancestors().any(takes_writes) || tree.is_viewed(&grant.path))
    });
    let mut pending: VecDeque<_> = exposed.map(|grant| grant.path).collect();
    let mut budget = MAX_ENTRIES;
    while let Some(directory) = pending.pop_front().filter(|_| budget > 0) {
        if !is_read_only(tree, &directory) {
            continue;
        }
        for entry in fs::read_dir(&directory).into_iter().flatten().flatten().take(budget) {
            budget -= 1;
            match entry.file_type() {
                Ok(kind) if kind.is_dir() => pending.push_back(entry.path()),
                // One that is granted by name is meant to be opened.
                Ok(kind) if kind.is_fifo() && tree.exactly(&entry.path()).is_none() => {
                    tree.insert(entry.path(), Kind::Mask(Mask::File));
                }
                _ => {}
            }
        }
    }
}
