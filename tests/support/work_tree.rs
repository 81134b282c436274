//! Compares work trees, and kills applies, undos and their recoveries.
#![allow(dead_code, reason = "each test crate uses its own part")]

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, Permissions};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};

use crate::support::{Ran, Run, World, finish};

pub const WORKSPACES: &str = "~/.cache/safe-cli/workspaces";

/// Each path outside `.git`, with its type and mode in octal, and its contents or target.
#[derive(PartialEq, Default)]
pub struct Tree(pub BTreeMap<PathBuf, (String, String)>);

impl Tree {
    pub fn of(top: &Path) -> Self {
        let mut tree = Self::default();
        tree.add(top, Path::new(""));
        tree
    }

    fn add(&mut self, top: &Path, path: &Path) {
        let full = top.join(path);
        let metadata = full.symlink_metadata().unwrap();
        let needed = if metadata.is_dir() { 0o500 } else { 0o400 };
        let is_closed = metadata.mode() & needed != needed;
        let chmod = |mode| fs::set_permissions(&full, Permissions::from_mode(mode)).unwrap();
        is_closed.then(|| chmod(metadata.mode() | needed));
        let mut contents = Vec::new();
        if metadata.is_dir() {
            let names = fs::read_dir(&full).unwrap().map(|entry| entry.unwrap().file_name());
            names.filter(|name| name != ".git").for_each(|name| self.add(top, &path.join(name)));
        } else if metadata.is_symlink() {
            contents = full.read_link().unwrap().as_os_str().as_bytes().into();
        } else {
            contents = fs::read(&full).unwrap();
        }
        is_closed.then(|| chmod(metadata.mode()));
        let mode = format!("{:o}", metadata.mode());
        self.0.insert(path.into(), (mode, contents.escape_ascii().to_string()));
    }

    #[track_caller]
    pub fn assert_is(&self, expected: &Self, context: &str) {
        let paths: BTreeSet<_> = self.0.keys().chain(expected.0.keys()).collect();
        let versions = paths.into_iter().map(|path| (path, self.0.get(path), expected.0.get(path)));
        let wrong: Vec<_> =
            versions.filter(|(_, found, expected)| found != expected).take(8).collect();
        assert!(wrong.is_empty(), "path, found and expected: {wrong:?}\n{context}");
    }
}

pub struct Random(TestRng);

impl Random {
    pub fn new(seed: u64) -> Self {
        let mut bytes = [0; 32];
        bytes[..8].copy_from_slice(&seed.to_le_bytes());
        Self(TestRng::from_seed(RngAlgorithm::ChaCha, &bytes))
    }

    pub fn below(&mut self, count: usize) -> usize {
        self.0.next_u32() as usize % count
    }

    pub fn pick<'a>(&mut self, items: &[&'a str]) -> &'a str {
        items[self.below(items.len())]
    }
}

/// Runs `line` in a workspace, and returns the result and the id, which is empty if none was kept.
pub fn run_in_workspace(w: &World, flags: &str, line: &str) -> (Ran, String) {
    let ran = w.sh(&format!("--report ../report.json {flags}"), line);
    let id = w.json("../report.json")["workspace"]["id"].as_str().unwrap_or_default().into();
    (ran, id)
}

/// An ordinary user cannot remove a read-only directory's contents.
pub fn make_removable(w: &World) {
    w.host("chmod -R u+rwx ..").ok();
}

const BEFORE: &str =
    "set -e; mkdir -p edit gone/deep to-file/deep read-only out; echo out/ > .gitignore
for n in $(seq 24); do seq $n 200 > edit/$n; echo $n > gone/deep/$n; done
echo a | tee to-file/deep/a to-directory read-only/a mode out/old > same-size; ln -s edit/1 link";

const CHANGE: &str = "set -e; mkdir -p new/deep empty
for n in $(seq 24); do echo more >> edit/$n; seq $n > new/deep/$n; done
rm -r gone to-file to-directory; mkdir to-directory; ln -sfn edit/2 link; chmod 600 mode; chmod 750 edit
chmod u+w read-only; echo b | tee to-file to-directory/b read-only/{a,b} out/{old,new} > same-size
chmod a-w read-only new/deep";

/// Kills processes until `count` kills have landed in the life of a journal.
pub fn kill_at_random(seed: u64, count: usize) {
    let w = World::new();
    w.host(BEFORE).ok();
    w.commit();
    w.host("echo uncommitted >> edit/1; chmod a-w read-only").ok();
    let old = Tree::of(&w.project);
    let (ran, id) = run_in_workspace(&w, "--repo . --apply", CHANGE);
    ran.ok();
    let new = Tree::of(&w.project);
    let journal = w.path(&format!("{WORKSPACES}/{id}/journal.json"));
    let mut killer = Killer { w: &w, journal, random: Random::new(seed), spans: [5000; 3] };

    // Applies, undos, recoveries, and those of them that left the tree half changed.
    let [mut applies, mut undos, mut recoveries, mut halfway] = [0; 4];
    let mut is_applied = true;
    for attempt in 0.. {
        let least = applies.min(undos).min(recoveries).min(halfway);
        if applies + undos + recoveries >= count && least >= count / 8 {
            break;
        }
        assert!(attempt < 50 * count, "few kills land: {applies} {undos} {recoveries} {halfway}");
        let mut words = format!("workspace {} {id}", if is_applied { "undo" } else { "apply" });
        let mut tally = if is_applied { &mut undos } else { &mut applies };
        let mut start = killer.random.below(2);
        while killer.kill(&words, start) {
            *tally += 1;
            let found = Tree::of(&w.project);
            assert_no_file_is_lost(&found, &old, &new);
            halfway += usize::from(found != old && found != new);
            if killer.random.below(3) > 0 {
                break;
            }
            (words, start) = ("workspace list".into(), 2);
            tally = &mut recoveries;
        }
        let said = w.cli("workspace list").run();
        assert!(
            said.code == 0 && !said.err.contains("except") && !killer.journal.exists(),
            "{said:?}"
        );
        let record = w.json(&format!("{WORKSPACES}/{id}/record.json"));
        is_applied = record["applied"] != serde_json::json!([]);
        Tree::of(&w.project).assert_is(if is_applied { &new } else { &old }, &said.err);
    }
    if is_applied {
        w.cli(&format!("workspace undo {id}")).run().ok();
    }
    Tree::of(&w.project).assert_is(&old, "after the last undo");
    make_removable(&w);
}

struct Killer<'a> {
    w: &'a World,
    journal: PathBuf,
    random: Random,
    /// For each start, the microseconds over which the kills are spread. They follow the real duration.
    spans: [usize; 3],
}

impl Killer<'_> {
    /// Returns whether the kill left a journal. The time counts from when the journal exists, or, if
    /// `start` is 1, from when it has something in it.
    fn kill(&mut self, words: &str, start: usize) -> bool {
        let mut child = self.w.cli(words).spawn().unwrap();
        let has_begun = || self.journal.metadata().is_ok_and(|it| start != 1 || it.len() > 1000);
        while !has_begun() && child.try_wait().unwrap().is_none() {
            std::thread::sleep(Duration::from_micros(100));
        }
        let span = &mut self.spans[start];
        std::thread::sleep(Duration::from_micros(self.random.below(*span) as u64));
        child.kill().unwrap();
        let ran = finish(child);
        assert!(ran.code <= 0, "{ran:?}");
        let has_landed = self.journal.exists();
        *span = if has_landed { *span * 9 / 8 } else { *span / 2 + 100 };
        has_landed
    }
}

fn assert_no_file_is_lost(found: &Tree, old: &Tree, new: &Tree) {
    let paths: BTreeSet<_> = [found, old, new].iter().flat_map(|tree| tree.0.keys()).collect();
    for path in paths.into_iter().filter(|path| !path.to_string_lossy().contains(".safe-cli-")) {
        // A directory's mode is in flux, and so it counts as no file.
        let [found, old, new] = [found, old, new]
            .map(|tree| tree.0.get(path).filter(|(mode, _)| !mode.starts_with('4')));
        assert!(found == old || found == new, "{path:?} is {found:?}");
    }
}
