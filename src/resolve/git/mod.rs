//! Keeps git working inside, and keeps the command from steering git on the host.

mod config;
mod masks;
mod protect;
mod repository;
mod settings;

pub use protect::Guard;
pub(super) use protect::protect;
pub(super) use repository::find;

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use super::Tree;
use super::environment::Environment;
use crate::host::{Caller, Resolved};
use crate::plan::Kind;

/// Gives git inside the user's identity and ignores if `carry` says so, and has it pass over the
/// masked files.
pub(super) fn configure(
    caller: &Caller,
    carry: bool,
    masked: &[Resolved],
    env: &mut Environment,
    tree: &mut Tree,
) {
    let masks = masks::by_repository(caller, masked, tree);
    if !carry && masks.is_empty() {
        return;
    }
    let home = caller.resolve(&caller.home).map_or(caller.home.clone(), |home| home.path);
    let global = home.join(".gitconfig");
    let is_private = matches!(tree.cover(&global), Some((_, Kind::Private { .. })));

    let mut files = Files { tree, count: 0 };
    let user = settings::Settings::read(caller, &mut files, carry);
    let mut text = user.text;
    for masks in masks {
        text.extend(masks.config(&user.ignores, &mut files));
    }
    if text.is_empty() {
        return;
    } else if is_private {
        return tree.insert(global, Kind::File(text));
    }
    // The user's own file is visible, so ours is included from the environment.
    let count =
        env.get(OsStr::new("GIT_CONFIG_COUNT")).and_then(|count| count.to_str()?.parse().ok());
    let count: u32 = count.unwrap_or(0);
    env.insert(format!("GIT_CONFIG_KEY_{count}").into(), "include.path".into());
    env.insert(format!("GIT_CONFIG_VALUE_{count}").into(), files.add(text).into());
    env.insert("GIT_CONFIG_COUNT".into(), count.saturating_add(1).to_string().into());
}

/// Files that we write for git inside.
struct Files<'a> {
    tree: &'a mut Tree,
    count: usize,
}

impl Files<'_> {
    fn add(&mut self, contents: Vec<u8>) -> PathBuf {
        self.count += 1;
        let path = Path::new("/.safe-cli/git").join(self.count.to_string());
        self.tree.insert(&path, Kind::File(contents));
        path
    }
}
