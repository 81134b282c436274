//! The attributes files that bear on a patch's paths, and what git makes of them.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::Pair;
use crate::confined_git::Git;
use crate::host::{self, Caller};
use crate::planner::{GitDirectories, GitSettings};
use crate::workspace::{Error, at};

pub const FILE_NAME: &str = ".gitattributes";
const ASKED: [&str; 6] = ["filter", "working-tree-encoding", "ident", "text", "eol", "crlf"];

#[derive(Clone, PartialEq)]
pub struct Attributes {
    /// The system's file and then the user's.
    pub global: Vec<u8>,
    /// The repository's `info/attributes`.
    pub info: Vec<u8>,
    /// The file of each directory that has one.
    in_tree: BTreeMap<PathBuf, Vec<u8>>,
}

/// What the attributes of one path ask for.
pub struct Conversion {
    pub filter: Option<Vec<u8>>,
    pub has_encoding: bool,
    pub has_ident: bool,
    /// `None` leaves line endings to `core.autocrlf`.
    pub is_text: Option<bool>,
}

impl Attributes {
    /// As they are on the host.
    pub fn read(
        caller: &Caller,
        settings: &GitSettings,
        root: &Path,
        repository: &GitDirectories,
        pairs: &[Pair],
    ) -> Self {
        let read = |path: &Path| host::read_settings(path).unwrap_or_default();
        let has_system = std::env::var_os("GIT_ATTR_NOSYSTEM").is_none();
        let system = has_system.then(|| PathBuf::from("/etc/gitattributes"));
        let global = [system, settings.path(caller, "core.attributesfile", root)];
        let mut in_tree = BTreeMap::new();
        for directory in directories(pairs.iter().map(Pair::path)) {
            let path = root.join(directory).join(FILE_NAME);
            if path.symlink_metadata().is_ok_and(|metadata| metadata.is_file()) {
                in_tree.insert(directory.into(), read(&path));
            }
        }
        Self {
            global: global.iter().flatten().map(|path| read(path)).collect::<Vec<_>>().join(&b'\n'),
            info: read(&repository.common.join("info/attributes")),
            in_tree,
        }
    }

    /// As they are once the patch has been applied.
    pub fn after(&self, pairs: &[Pair]) -> Result<Self, Error> {
        let mut after = self.clone();
        for pair in pairs.iter().filter(|pair| pair.path().ends_with(FILE_NAME)) {
            let directory = pair.path().parent().unwrap_or(Path::new(""));
            after.in_tree.remove(directory);
            if let Some(new) = pair.new.as_ref().filter(|new| !new.is_link()) {
                let new = new.loaded().map_err(at(pair.path()))?;
                after.in_tree.insert(directory.into(), new.text().unwrap_or_default().into());
            }
        }
        Ok(after)
    }

    pub fn mentions(&self, word: &str) -> bool {
        let mut texts = self.in_tree.values().chain([&self.global, &self.info]);
        texts.any(|text| memchr::memmem::find(text, word.as_bytes()).is_some())
    }

    /// Writes the files that bear on `paths` into the work tree `top`, and makes their directories.
    pub fn write<'a>(
        &self,
        top: &Path,
        paths: impl Iterator<Item = &'a Path>,
    ) -> Result<(), Error> {
        for name in directories(paths) {
            let directory = top.join(name);
            fs::create_dir_all(&directory).map_err(at(&directory))?;
            if let Some(text) = self.in_tree.get(name) {
                fs::write(directory.join(FILE_NAME), text).map_err(at(&directory))?;
            }
        }
        Ok(())
    }

    /// `directory` is an empty one to work in.
    pub fn ask(
        &self,
        git: &Git,
        directory: &Path,
        paths: &[&Path],
    ) -> Result<Vec<Conversion>, Error> {
        let (top, global) = (directory.join("tree"), directory.join("global"));
        self.write(&top, paths.iter().copied())?;
        fs::write(&global, &self.global).map_err(at(&global))?;
        let mut command = git.command(["check-attr", "-z", "--stdin"].iter().chain(&ASKED));
        command.empty_repository(false, b"").repository_file("info/attributes", &self.info);
        command.setting("core.attributesFile", global.as_os_str().as_bytes());
        command.read(directory).current_dir(&top).env("GIT_WORK_TREE", &top);
        command.limit_matching(paths.len());
        let names = paths.iter().flat_map(|path| [path.as_os_str().as_bytes(), b"\0"].concat());
        let output = command.run(&names.collect::<Vec<_>>())?;

        // Each answer is the path, the attribute and its value.
        let values = output.split(|&byte| byte == 0).skip(2).step_by(3);
        let values: Vec<_> =
            values.map(|value| (value != b"unspecified").then_some(value)).collect();
        if values.len() != paths.len() * ASKED.len() {
            return Err(Error("git check-attr did not answer for every path".into()));
        }
        let is_on = |value: &&[u8]| *value != b"unset";
        let conversion = |values: &[Option<&[u8]>]| Conversion {
            filter: values[0].filter(is_on).map(Vec::from),
            has_encoding: values[1].filter(is_on).is_some(),
            has_ident: values[2].filter(is_on).is_some(),
            is_text: values[3].or(values[5]).or(values[4].filter(is_on)).as_ref().map(is_on),
        };
        Ok(values.chunks(ASKED.len()).map(conversion).collect())
    }
}

fn directories<'a>(paths: impl Iterator<Item = &'a Path>) -> BTreeSet<&'a Path> {
    let parents: BTreeSet<_> = paths.filter_map(Path::parent).collect();
    parents.into_iter().flat_map(Path::ancestors).collect()
}
