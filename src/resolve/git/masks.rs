//! Has git pass over masked files, so that it keeps working and no mask enters a commit.
//!
//! An untracked one is ignored. A tracked one gets a clean filter that answers with what the index
//! holds; git opens it first and compares sizes, so its mask is as many zeros. A masked directory
//! needs nothing: git leaves alone what it cannot look at.

use std::collections::BTreeMap;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::repository::Repository;
use super::{Files, config};
use crate::host::{self, Caller, Resolved};
use crate::plan::{Kind, Mask};
use crate::resolve::Tree;

const FILTER: &str = "safe-cli-denied";

pub(super) struct Masks {
    git_directory: PathBuf,
    /// One for each masked file, from the root of the work tree.
    patterns: Vec<Vec<u8>>,
}

pub(super) fn by_repository(caller: &Caller, masked: &[Resolved], tree: &mut Tree) -> Vec<Masks> {
    let mut all: BTreeMap<PathBuf, (Option<Vec<u8>>, Masks)> = BTreeMap::new();
    for file in masked.iter().filter(|file| file.is_file()) {
        let repository = file.path.parent().and_then(|parent| Repository::around(caller, parent));
        let Some(repository) =
            repository.filter(|found| tree.host(&found.directory.path).is_some())
        else {
            continue;
        };
        let (Ok(name), Some(about)) = (file.path.strip_prefix(&repository.root), &file.about)
        else {
            continue;
        };
        let (index, masks) = all.entry(repository.root.clone()).or_insert_with(|| {
            let git_directory = repository.directory.path;
            (plain_index(&git_directory), Masks { git_directory, patterns: Vec::new() })
        });
        masks.patterns.push([b"/", &*literal(name)].concat());

        let entry = [name.as_os_str().as_bytes(), b"\0"].concat();
        if index.as_ref().is_none_or(|index| memchr::memmem::find(index, &entry).is_some()) {
            let (size, mode, modified) =
                (about.size(), about.mode() & 0o777, (about.mtime(), about.mtime_nsec()));
            tree.insert(&file.path, Kind::Mask(Mask::Zeros { size, mode, modified }));
        }
    }
    all.into_values().map(|(_, masks)| masks).collect()
}

/// The index, if it spells out every tracked name. Otherwise any file may be tracked.
fn plain_index(git_directory: &Path) -> Option<Vec<u8>> {
    let Ok(file) = host::open_regular(&git_directory.join("index")) else {
        return Some(Vec::new());
    };
    let index = host::read_at_most(file, 256 << 20).ok()?;
    let is_split = memchr::memmem::find(&index, b"link\0").is_some();
    matches!(index.get(4..8), Some([0, 0, 0, 2 | 3]) if !is_split).then_some(index)
}

impl Masks {
    pub(super) fn config(&self, ignores: &[u8], files: &mut Files) -> Vec<u8> {
        let lines = |ending: &str| {
            self.patterns
                .iter()
                .flat_map(|pattern| [pattern, ending.as_bytes()].concat())
                .collect::<Vec<_>>()
        };
        let ignores = files.add([ignores, &lines("\n")].concat());
        let attributes = files.add(lines(&format!(" filter={FILTER} -text -ident\n")));
        let filter = |key, value| config::write(key, Some(FILTER.as_bytes()), value);
        let settings = [
            config::write("core.excludesfile", None, ignores.as_os_str().as_bytes()),
            config::write("core.attributesfile", None, attributes.as_os_str().as_bytes()),
            filter("filter.clean", "git cat-file blob :0:%f"),
            filter("filter.smudge", "cat"),
            filter("filter.required", "true"),
        ];
        let only_here = [b"gitdir:", &*literal(&self.git_directory)].concat();
        config::write(
            "includeif.path",
            Some(&only_here),
            files.add(settings.concat()).as_os_str().as_bytes(),
        )
    }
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
