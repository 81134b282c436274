//! Brings a workspace's objects to the user's repository, checked as a fetch from a stranger is.
//!
//! One git packs them, and is trusted with nothing, since it reads the command's files. Another,
//! which sees only that pack and the user's objects, names each object by its contents, runs fsck on
//! it, and makes sure that nothing is missing.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::Repository;
use crate::confined_git::{Command, Git};
use crate::host::{self, Caller, tree};
use crate::planner;
use crate::workspace::host_store::Sharing;
use crate::workspace::record::Class;
use crate::workspace::store::{Kept, RUN};
use crate::workspace::{Error, at};

const TIMEOUT: Duration = Duration::from_secs(600);
/// The pack's path in the quarantine.
const INCOMING: &str = "pack/pack-incoming.pack";
const PACK_HEADER_BYTES: usize = 12;

pub struct Objects<'a> {
    git: &'a Git,
    repository: &'a Repository,
    /// The user's object store, and those that it borrows from.
    stores: Vec<PathBuf>,
    /// The user's list of the commits whose parents a shallow clone lacks.
    shallow: Option<Vec<u8>>,
    is_partial: bool,
    scratch: PathBuf,
}

/// A pack in the quarantine that has passed every check.
pub struct CheckedPack {
    path: PathBuf,
    checksum: String,
}

impl<'a> Objects<'a> {
    pub fn new(caller: &Caller, git: &'a Git, kept: &Kept, repository: &'a Repository) -> Self {
        let stores = planner::object_stores(caller, &repository.common);
        let packs = stores.iter().flat_map(|store| fs::read_dir(store.join("pack")));
        let mut packs = packs.flatten().flatten().map(|entry| entry.path());
        let is_partial = packs.any(|path| path.extension().is_some_and(|end| end == "promisor"));
        let shallow = host::read_settings(&repository.common.join("shallow")).ok();
        let scratch = kept.directory.join(RUN).join("import");
        tree::remove(&scratch);
        Self { git, repository, stores, shallow, is_partial, scratch }
    }

    /// Checks all that `tips` need beyond the values of the user's refs, which are `known`. `None` if
    /// the user's repository has it all.
    pub fn check(
        &self,
        kept: &Kept,
        tips: &BTreeSet<&str>,
        known: &BTreeSet<&str>,
    ) -> Result<Option<CheckedPack>, Error> {
        if tips.is_subset(known) {
            return Ok(None);
        }
        let theirs = self.store("workspace")?;
        self.link_new_objects(kept, &theirs)?;
        let quarantine = self.store("quarantine")?;
        let revisions = self.revisions(&quarantine, tips.difference(known), known)?;

        let path = quarantine.join(INCOMING);
        // With `--local`, it leaves out what the user has. The last step finds what is missing.
        let args = ["pack-objects", "--revs", "--local", "--missing=allow-any", "--stdout", "-q"];
        let mut pack = self.command(&theirs, args);
        pack.setting("pack.compression", b"1").setting("core.bigFileThreshold", b"16m");
        pack.run_into(&revisions, &File::create(&path).map_err(at(&path))?)?;

        // `--strict` also wants every object that a tree names, which a partial clone may lack.
        let fsck = if self.is_partial { "--fsck-objects" } else { "--strict" };
        let mut index = self.command(&quarantine, ["index-pack", fsck, INCOMING]);
        let output = index.write(&quarantine).current_dir(&quarantine).run(b"")?;
        let checksum = String::from_utf8_lossy(&output).lines().next().unwrap_or_default().into();
        self.rev_list(&quarantine, &["--quiet"]).run(&revisions)?;

        let empty_bytes = PACK_HEADER_BYTES + self.repository.id_digits() / 2;
        let is_empty = path.metadata().map_err(at(&path))?.len() == empty_bytes as u64;
        Ok((!is_empty).then_some(CheckedPack { path, checksum }))
    }

    /// Git ignores a pack until its index is there, so that comes last.
    pub fn install(&self, pack: &CheckedPack, sharing: Sharing) -> Result<(), Error> {
        let directory = self.repository.common.join("objects/pack");
        for extension in ["pack", "idx"] {
            let to = directory.join(format!("pack-{}.{extension}", pack.checksum));
            let from = pack.path.with_extension(extension);
            let copy = |file: &mut File| io::copy(&mut File::open(from)?, file).map(drop);
            sharing.create(&to, 0o444, &directory, copy).map_err(at(&to))?;
        }
        Ok(())
    }

    /// Those of `ids` that are in the user's repository, and that none of `tips` leads to.
    pub fn unreachable<'b>(
        &self,
        ids: &BTreeSet<&'b str>,
        tips: &BTreeSet<&str>,
    ) -> Result<BTreeSet<&'b str>, Error> {
        if ids.is_empty() {
            return Ok(BTreeSet::new());
        }
        let store = self.store("empty")?;
        let present = self.present(&store, ids)?;
        let revisions = self.revisions(&store, present.iter(), tips)?;
        let output = self.rev_list(&store, &["--no-object-names"]).run(&revisions)?;
        let listed: BTreeSet<_> = output.split(|&byte| byte == b'\n').collect();
        Ok(present.into_iter().filter(|id| listed.contains(id.as_bytes())).collect())
    }

    /// The input for a walk from `tips` that stops at `known`. A broken ref of the user's would fail it.
    fn revisions<'b>(
        &self,
        store: &Path,
        tips: impl Iterator<Item = &'b &'b str>,
        known: &BTreeSet<&str>,
    ) -> Result<Vec<u8>, Error> {
        let stops = self.present(store, known)?.into_iter().map(|id| format!("^{id}\n"));
        Ok(tips.map(|id| format!("{id}\n")).chain(stops).collect::<String>().into())
    }

    fn present<'b>(&self, store: &Path, ids: &BTreeSet<&'b str>) -> Result<Vec<&'b str>, Error> {
        let input: String = ids.iter().map(|id| format!("{id}\n")).collect();
        let args = ["cat-file", "--buffer", "--batch-check=%(objectname)"];
        let output = self.command(store, args).run(input.as_bytes())?;
        let answers = ids.iter().zip(output.split(|&byte| byte == b'\n'));
        Ok(answers.filter(|(id, answer)| id.as_bytes() == *answer).map(|(id, _)| *id).collect())
    }

    fn rev_list(&self, store: &Path, options: &[&str]) -> Command {
        let missing = if self.is_partial { "--missing=allow-promisor" } else { "--missing=error" };
        let args = ["rev-list", "--objects", "--stdin", missing];
        let mut command = self.command(store, args.iter().chain(options).copied());
        if self.is_partial {
            command.setting("remote.origin.promisor", b"true");
        }
        command
    }

    /// Makes an empty object store that borrows from the user's.
    fn store(&self, name: &str) -> Result<PathBuf, Error> {
        let store = self.scratch.join(name);
        let make = || {
            fs::create_dir_all(store.join("info"))?;
            fs::create_dir(store.join("pack"))?;
            // The link saves quoting the path.
            symlink(self.repository.common.join("objects"), store.join("host"))?;
            fs::write(store.join("info/alternates"), "host\n")
        };
        make().map_err(at(&store))?;
        Ok(store)
    }

    /// Takes loose objects and packs alone. Alternates, commit graphs and bitmaps would steer git.
    fn link_new_objects(&self, kept: &Kept, store: &Path) -> Result<(), Error> {
        let objects = self.repository.common.join("objects");
        for change in kept.record.pending.iter().filter(|change| change.class == Class::Git) {
            let path = kept.record.repository.join(&change.path);
            if let Ok(name) = path.strip_prefix(&objects)
                && let Some((directory, file)) = name.to_str().and_then(|name| name.split_once('/'))
                && !file.contains('/')
                && (directory.len() == 2
                    || directory == "pack" && (file.ends_with(".pack") || file.ends_with(".idx")))
                && let Some(number) =
                    change.new.filter(|new| !new.is_link()).and_then(|new| new.file)
            {
                fs::create_dir_all(store.join(directory)).map_err(at(store))?;
                if fs::hard_link(kept.file(number), store.join(name)).is_err() {
                    fs::copy(kept.file(number), store.join(name)).map_err(at(&path))?;
                }
            }
        }
        Ok(())
    }

    /// A git that has no refs and no settings, and can write nothing.
    fn command<'b>(&self, store: &Path, args: impl IntoIterator<Item = &'b str>) -> Command {
        let mut command = self.git.command(args);
        command.empty_repository(self.repository.is_sha256, b"").timeout(TIMEOUT);
        command
            .env("GIT_OBJECT_DIRECTORY", store)
            .read(store)
            .read(self.repository.common.join("objects"));
        for store in &self.stores {
            command.read(store);
        }
        if let Some(shallow) = &self.shallow {
            command.repository_file("shallow", shallow);
        }
        command
    }
}

impl Drop for Objects<'_> {
    fn drop(&mut self) {
        tree::remove(&self.scratch);
    }
}
