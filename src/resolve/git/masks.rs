//! Has git pass over masked paths, so that it keeps working and no mask enters a commit.
//!
//! What is untracked is ignored. What is tracked gets a clean filter that answers with what the
//! index holds; git opens the file first and compares sizes, so its mask is as many zeros. The
//! sandbox sees these rules in the repository's own `info` and `config`, which outrank all others
//! and depend on no variable.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::config;
use super::index::{Entry, Index};
use super::repository::Repository;
use crate::host::{self, Caller, Resolved};
use crate::plan::{Kind, Mask};
use crate::resolve::{Error, Tree};

const FILTER: &str = "safe-cli-denied";

#[derive(Default)]
struct Rules {
    exclude: Vec<u8>,
    attributes: Vec<u8>,
}

pub(in crate::resolve) fn pass_over(
    caller: &Caller,
    masked: &[Resolved],
    tree: &mut Tree,
) -> Result<(), Error> {
    let mut indexes: BTreeMap<PathBuf, (PathBuf, Index)> = BTreeMap::new();
    let mut rules: BTreeMap<PathBuf, Rules> = BTreeMap::new();
    for found in masked {
        let repository = found.path.parent().and_then(|parent| Repository::around(caller, parent));
        let Some(repository) =
            repository.filter(|around| tree.host(&around.directory.path).is_some())
        else {
            continue;
        };
        let Ok(name) = found.path.strip_prefix(&repository.root) else { continue };
        let (common, index) = indexes.entry(repository.root.clone()).or_insert_with(|| {
            let git = repository.directories(caller);
            (git.common.clone(), git.index())
        });
        let (rules, pattern) =
            (rules.entry(common.clone()).or_default(), [b"/", &*literal(name)].concat());
        rules.exclude.extend([&pattern[..], b"\n"].concat());
        if stand_in(found, name.as_os_str().as_bytes(), index, tree) {
            let ending = format!(
                "{} filter={FILTER} -text -ident !working-tree-encoding\n",
                if found.is_dir() { "/**" } else { "" }
            );
            rules.attributes.extend([&pattern, ending.as_bytes()].concat());
        }
    }
    rules.into_iter().try_for_each(|(common, rules)| install(caller, &common, rules, tree))
}

/// Gives git something to open for each tracked file at or beneath `found`, if there is any.
fn stand_in(found: &Resolved, name: &[u8], index: &Index, tree: &mut Tree) -> bool {
    let zeros = |entry: &Entry| {
        Kind::Mask(Mask::Zeros {
            size: entry.size,
            mode: entry.mode & 0o755,
            modified: entry.modified.into(),
        })
    };
    if !found.is_dir() {
        return index.get(name).map(|entry| tree.insert(&found.path, zeros(entry))).is_some();
    }
    let prefix = [name, b"/"].concat();
    let mut any = false;
    for (name, entry) in index
        .range(prefix.clone()..)
        .map_while(|(name, entry)| Some((name.strip_prefix(&*prefix)?, entry)))
    {
        // An earlier command may have written the index.
        if name.split(|&byte| byte == b'/').any(|part| matches!(part, b"" | b"." | b"..")) {
            continue;
        }
        let path = found.path.join(OsStr::from_bytes(name));
        let kind = match entry.mode & libc::S_IFMT {
            libc::S_IFREG => zeros(entry),
            libc::S_IFLNK => Kind::Link(fs::read_link(&path).unwrap_or("denied".into())),
            _ => Kind::Directory,
        };
        tree.insert(path, kind);
        any = true;
    }
    any.then(|| tree.insert(&found.path, Kind::Empty)).is_some()
}

/// Covers `info` with a copy that has our rules, and `config` with one that has the filter.
fn install(caller: &Caller, common: &Path, rules: Rules, tree: &mut Tree) -> Result<(), Error> {
    let visible =
        |name| caller.existing(&common.join(name)).filter(|found| tree.host(&found.path).is_some());
    let (info, settings) =
        (visible("info").filter(Resolved::is_dir), visible("config").filter(Resolved::is_file));
    let with = |path: &Path, ours: &[u8]| {
        Kind::File([&host::read_settings(path).unwrap_or_default()[..], b"\n\n", ours].concat())
    };

    if !rules.attributes.is_empty() {
        info.as_ref().ok_or_else(|| Error::UnguardedMask(common.join("info")))?;
        let settings =
            settings.filter(|settings| settings.links.is_empty() && !tree.writable(&settings.path));
        let settings = settings.ok_or_else(|| Error::UnguardedMask(common.join("config")))?;
        let filter = [
            ("filter.clean", "git cat-file blob :0:%f"),
            ("filter.smudge", "cat"),
            ("filter.required", "true"),
        ];
        let filter = filter.map(|(key, value)| config::write(key, Some(FILTER.as_bytes()), value));
        tree.insert(&settings.path, with(&settings.path, &filter.concat()));
    }
    // Only what the sandbox could read anyway is copied.
    let Some(info) = info else { return Ok(()) };
    let entries = fs::read_dir(&info.path)
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(|entry| caller.existing(&entry.path()));
    let entries: Vec<_> = entries
        .filter(|entry| entry.links.is_empty() && tree.host(&entry.path).is_some())
        .collect();
    tree.remove_where(|path| path.starts_with(&info.path));
    tree.insert(&info.path, Kind::Empty);
    tree.hold_route(caller, &info);
    entries.iter().for_each(|entry| tree.expose(entry));
    for (name, ours) in [("exclude", rules.exclude), ("attributes", rules.attributes)] {
        let path = info.path.join(name);
        let file = if tree.host(&path).is_some() { with(&path, &ours) } else { Kind::File(ours) };
        tree.insert(path, file);
    }
    Ok(())
}

/// A glob for `path`. White space would end an attribute's pattern, so a class stands for it.
fn literal(path: &Path) -> Vec<u8> {
    let escape = |&byte: &u8| match byte {
        b'*' | b'?' | b'[' | b'\\' => vec![b'\\', byte],
        b' ' | b'\t' | b'\n' | b'\r' => b"[[:space:]]".to_vec(),
        _ => vec![byte],
    };
    path.as_os_str().as_bytes().iter().flat_map(escape).collect()
}
