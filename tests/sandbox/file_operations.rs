//! Seeded random file operations under random grants and denies, outside and inside. A script that
//! exits 0 inside leaves the tree that it leaves outside. Any script leaves what it may not write.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use proptest::strategy::ValueTree;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use crate::support::{Run, World};

/// From the top of the tree, whose `home` is the user's.
const FILES: [&str; 11] = [
    "home/notes",
    "home/.config/tool/rc",
    "home/code/todo",
    "home/code/p/a",
    "home/code/p/.env",
    "home/code/p/src/b",
    "home/code/p/src/k.pem",
    "home/code/p/src/deep/.env",
    "home/code/q/c",
    "srv/d",
    "srv/backup/e",
];
const DIRECTORIES: [&str; 8] = [
    "home/.config/tool",
    "home/code",
    "home/code/p",
    "home/code/p/src",
    "home/code/p/src/deep",
    "home/code/q",
    "srv",
    "srv/backup",
];
const PATTERNS: [&str; 3] = ["**/.env", "*.pem", "**/deep/"];
/// `F` is a file, `D` a directory and `N` a new name.
const OPERATIONS: [&str; 24] = [
    "cp F N",
    "cp F D",
    "cp -r D N",
    "cp -a D/. N",
    "mv F N",
    "mv F D",
    "mv D N",
    "rm F",
    "rm -f F",
    "rm -rf D",
    "mkdir -p N/x",
    "echo new > N",
    "echo more >> F",
    "cat F > N",
    "sed -i s/e/E/ F",
    "truncate -s 2 F",
    "chmod 600 F",
    "chmod -R go-r D",
    "ln F N",
    "ln -s F N",
    "ls -A D > N",
    "find D -name '*e*' -type f -delete",
    "mkdir N ; tar -C D -cf - . | tar -C N -xf -",
    "grep -rlZ home D | sort -z | xargs -0 cat > N",
];

#[derive(Debug)]
struct Case {
    cwd: &'static str,
    writes: Vec<&'static str>,
    reads: Vec<&'static str>,
    denies: Vec<&'static str>,
    /// Each with its file, its directory, the directory of its new name, and whether paths are relative.
    steps: Vec<(&'static str, &'static str, &'static str, &'static str, bool)>,
}

fn cases() -> impl Strategy<Value = Case> {
    let places = || [&FILES[..], &DIRECTORIES].concat();
    let parents = || select([&DIRECTORIES[..], &["home", "."]].concat());
    let step = (select(&OPERATIONS[..]), select(&FILES[..]), parents(), parents(), any::<bool>());
    let writes = (subsequence(&DIRECTORIES[..], 1..=4), subsequence(&FILES[..], 0..=1));
    let denies = subsequence([&places()[..], &PATTERNS].concat(), 0..=2);
    (parents(), writes, subsequence(places(), 0..=3), denies, vec(step, 1..=2)).prop_map(
        |(cwd, (directories, files), reads, denies, steps)| Case {
            cwd,
            writes: [directories, files].concat(),
            reads,
            denies,
            steps,
        },
    )
}

/// Each path with its mode, and its contents or target.
type State = BTreeMap<PathBuf, (u32, String)>;

fn read_state(top: &Path, directory: &Path, state: &mut State) {
    for entry in fs::read_dir(directory).unwrap() {
        let path = entry.unwrap().path();
        let metadata = path.symlink_metadata().unwrap();
        let contents = match fs::read_link(&path) {
            Ok(target) => target.display().to_string(),
            Err(_) if metadata.is_dir() => String::new(),
            Err(_) => fs::read_to_string(&path).unwrap(),
        };
        state.insert(path.strip_prefix(top).unwrap().into(), (metadata.mode(), contents));
        if metadata.is_dir() {
            // A copy that failed can have the mode of a directory that it could not list.
            fs::set_permissions(&path, fs::Permissions::from_mode(0o700)).unwrap();
            read_state(top, &path, state);
        }
    }
}

impl Case {
    fn script(&self, top: &Path) -> String {
        let up = "../".repeat(self.cwd.split('/').filter(|name| *name != ".").count());
        // After one of these, a relative path could lead out of the tree in the run outside.
        let is_last = |step: &(&str, _, _, _, _)| ["mv D N", "ln -s F N"].contains(&step.0);
        let count = self.steps.iter().position(is_last).map_or(usize::MAX, |last| last + 1);
        let lines = self.steps.iter().take(count).map(
            |(operation, file, directory, parent, is_relative)| {
                let start = if *is_relative { up.clone() } else { format!("{}/", top.display()) };
                let words = operation.split(' ').map(|word| match word.split_at(1) {
                    ("F", rest) => format!("{start}{file}{rest}"),
                    ("D", rest) => format!("{start}{directory}{rest}"),
                    ("N", rest) => format!("{start}{parent}/new{rest}"),
                    _ => word.into(),
                });
                words.collect::<Vec<_>>().join(" ")
            },
        );
        lines.collect::<Vec<_>>().join("\n")
    }

    fn flags(&self, top: &Path) -> String {
        let lists = [("--write", &self.writes), ("--read", &self.reads), ("--deny", &self.denies)];
        let flags = lists.into_iter().flat_map(|(flag, names)| {
            names.iter().map(move |name| match PATTERNS.contains(name) {
                true => format!("{flag} {name} "),
                false => format!("{flag} {} ", top.join(name).display()),
            })
        });
        flags.collect()
    }

    /// The exit status and the tree, after a run on a new tree at `top`.
    fn run(&self, w: &World, top: &Path, flags: Option<&str>, script: &str) -> (i32, State) {
        let _ = fs::remove_dir_all(top);
        for name in FILES {
            fs::create_dir_all(top.join(name).parent().unwrap()).unwrap();
            fs::write(top.join(name), name).unwrap();
        }
        let words = ["bash", "-e", "-o", "pipefail", "-c", script];
        let mut command = flags.map_or_else(|| w.command("env"), |flags| w.exec(flags, &[]));
        command.args(words).current_dir(top.join(self.cwd));
        command.env("HOME", top.join("home")).env("XDG_CACHE_HOME", w.path("../cache"));
        let (code, mut state) = (command.run().code, State::new());
        if top.exists() {
            read_state(top, top, &mut state);
        }
        (code, state)
    }
}

fn check(seed: u64, base: &str) {
    let w = World::new();
    let scratch = tempfile::tempdir_in(base).unwrap();
    let top = scratch.path().join("top");
    let count = std::env::var("PROPTEST_CASES").map_or(100, |count| count.parse().unwrap());
    let mut runner =
        TestRunner::new(Config { rng_seed: RngSeed::Fixed(seed), ..Config::default() });
    let (mut changed, mut stopped) = (0, 0);
    for _ in 0..count {
        let case = cases().new_tree(&mut runner).unwrap().current();
        let (script, flags) = (case.script(&top), case.flags(&top));
        let (_, before) = case.run(&w, &top, None, "");
        let outside = case.run(&w, &top, None, &script);
        let inside = case.run(&w, &top, Some(&flags), &script);
        if inside.0 == 0 {
            assert!(
                inside == outside,
                "in {}: {flags}\n{script}\n{inside:?}\n{outside:?}",
                case.cwd
            );
            changed += usize::from(inside.1 != before);
        }
        stopped += usize::from(outside.0 == 0 && ![0, 125].contains(&inside.0));
        for path in before.keys().chain(inside.1.keys()) {
            let is_under = |names: &[&str]| names.iter().any(|name| path.starts_with(name));
            if !is_under(&case.writes) || is_under(&case.denies) {
                assert_eq!(before.get(path), inside.1.get(path), "{path:?}: {flags}\n{script}");
            }
        }
    }
    println!("{count} cases: {changed} changed the tree as outside, {stopped} were stopped loudly");
    assert!(changed >= count / 20 && stopped >= count / 20, "{changed} and {stopped}");
}

#[test]
fn a_script_that_exits_0_leaves_the_tree_that_it_leaves_outside() {
    check(14, "/var/tmp");
}

#[test]
fn also_in_a_tree_under_tmp() {
    check(41, "/tmp");
}
