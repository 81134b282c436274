//! What lies unused in a directory that has to be granted, and the denies that keep it out.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::paths::{is_noise, whole_name};
use crate::review::Survey;
use crate::review::files::Whose;
use crate::review::history::{committed, repository_of};
use crate::review::lint::is_usual_secret;
use launcher::plan::Kind;

/// Up to this many unused entries of a directory are named, however short a pattern would be.
const FEW: usize = 8;
/// Each denied entry is a mount, and adds to every launch.
pub const MAX_UNUSED: usize = 5000;

pub enum Deny {
    Whole,
    /// Every entry of the directory, except those with these names.
    AllBut(Vec<String>),
}

pub struct Usage<'a> {
    /// Has what the command gets anyway.
    given: &'a Survey<'a>,
    /// The paths that must not be denied, with every directory above them.
    needed: BTreeSet<PathBuf>,
    /// A deny covers all the names of a file, so no name of one of these is denied.
    needed_files: BTreeSet<(u64, u64)>,
}

/// The denies for one grant.
#[derive(Default)]
pub struct Unused {
    pub denies: Vec<(PathBuf, Deny)>,
    /// How many entries they deny.
    pub count: usize,
    /// Directories with too many unused entries, of which only the usual secrets are denied.
    pub left_open: Vec<PathBuf>,
}

impl<'a> Usage<'a> {
    /// `ignored` is the file that the policy is being written to.
    pub fn new<'p>(
        given: &'a Survey<'a>,
        used: impl Iterator<Item = &'p Path>,
        ignored: Option<(u64, u64)>,
    ) -> Self {
        let mut usage =
            Self { given, needed: BTreeSet::new(), needed_files: ignored.into_iter().collect() };
        used.for_each(|path| usage.need(path));
        // The command's own file is among these, which is opened before the observing starts.
        for node in &given.prepared.plan.nodes {
            if matches!(node.kind, Kind::Bind(_) | Kind::File(_) | Kind::Tmpfs { .. }) {
                usage.need(&node.path);
            }
        }
        usage
    }

    fn need(&mut self, path: &Path) {
        self.needed.extend(path.ancestors().map(PathBuf::from));
        let file = path.symlink_metadata().ok().filter(|file| file.is_file());
        self.needed_files.extend(file.map(|file| (file.dev(), file.ino())));
    }

    pub fn leave_out(&mut self, path: &Path) {
        self.needed.remove(path);
        if let Ok(file) = path.symlink_metadata() {
            self.needed_files.remove(&(file.dev(), file.ino()));
        }
    }

    /// A deny of a file that git can print is refused, so the files of a granted repository's history
    /// are not denied. Returns a note on each such repository.
    pub fn need_committed_files(&mut self) -> Vec<String> {
        let pointers: Vec<_> =
            self.needed.iter().filter(|path| path.ends_with(".git")).cloned().collect();
        let mut notes = Vec::new();
        for pointer in &pointers {
            let Some((root, git)) = repository_of(self.given.caller, pointer) else { continue };
            git.tracked().for_each(|(name, _)| self.need(&root.join(name)));
            let used = format!("it used git in {}", root.display());
            match committed(self.given, &git.common, None) {
                Ok(names) => {
                    BTreeSet::from_iter(names).iter().for_each(|name| self.need(&root.join(name)));
                    notes.push(format!("{used}, so no file that was ever committed is denied"));
                }
                Err(cause) => notes.push(format!(
                    "{used}, whose commits could not be searched, so a deny may be refused: {cause}"
                )),
            }
        }
        notes
    }

    pub fn unused(&self, grant: &Path) -> Unused {
        let mut unused = Unused::default();
        self.search(grant, &mut unused);
        unused
    }

    fn search(&self, directory: &Path, all: &mut Unused) {
        if whole_name(directory).is_some() || self.given.reach_at(directory).whose == Whose::Hosts {
            return;
        }
        let (mut kept, mut unused) = (Vec::new(), Vec::new());
        for entry in fs::read_dir(directory).into_iter().flatten().flatten() {
            let (path, Ok(metadata)) = (entry.path(), entry.metadata()) else { continue };
            if self.needed.contains(&path) && metadata.is_dir() {
                self.search(&path, all);
            }
            // A deny would follow a link, which leads nowhere inside anyway.
            let is_kept = self.needed.contains(&path)
                || metadata.is_symlink()
                || is_noise(self.given.caller, &path)
                || self.needed_files.contains(&(metadata.dev(), metadata.ino()));
            if is_kept { kept.push(entry.file_name()) } else { unused.push(path) }
        }
        kept.sort();
        let names: Option<Vec<_>> = kept.into_iter().map(|name| name.into_string().ok()).collect();
        all.count += unused.len();
        if unused.len() > MAX_UNUSED {
            all.left_open.push(directory.into());
            unused.retain(|path| is_usual_secret(&self.given.caller.home, path));
        } else if let Some(names) = names.filter(|names| unused.len() > FEW.max(names.len() + 1)) {
            return all.denies.push((directory.into(), Deny::AllBut(names)));
        }
        all.denies.extend(unused.into_iter().map(|path| (path, Deny::Whole)));
    }
}
