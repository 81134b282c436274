use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::process::Command;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::blob::Contents;
use super::*;

/// The mode and contents of each path.
type Tree = BTreeMap<PathBuf, (u32, Vec<u8>)>;

fn tree() -> impl Strategy<Value = Tree> {
    let names = [&b"a"[..], b"a/b", b"c d", b"e\"\\\n\t", b"\xff/\xc3\xa9 x", b"f ", b"g"];
    let name =
        prop::sample::select(names.map(|name| PathBuf::from(OsStr::from_bytes(name))).to_vec());
    let line = prop::sample::select(&["x\n", "y\r\n", "\n", "-- z\n", "fn f\n", "\\ w\n", "v"]);
    let text = prop::collection::vec(line, 0..30).prop_map(|lines| lines.concat().into_bytes());
    let contents = prop_oneof![4 => text, 1 => any::<Vec<u8>>(), 1 => Just(b"h".to_vec())];
    let file = (prop::sample::select(&[0o100_644, 0o100_755]), contents);
    let version = prop_oneof![5 => file, 1 => Just((0o120_000, b"h".to_vec()))];
    prop::collection::btree_map(name, version, 0..7).prop_map(|mut tree| {
        if tree.contains_key(Path::new("a")) {
            tree.remove(Path::new("a/b"));
        }
        tree
    })
}

fn create(top: &Path, tree: &Tree) {
    for (name, (mode, contents)) in tree {
        let path = top.join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        if *mode == 0o120_000 {
            symlink(OsStr::from_bytes(contents), path).unwrap();
        } else {
            fs::write(&path, contents).unwrap();
            fs::set_permissions(path, PermissionsExt::from_mode(mode & 0o777)).unwrap();
        }
    }
}

fn read(top: &Path, directory: &Path, tree: &mut Tree) {
    for entry in fs::read_dir(directory).unwrap() {
        let path = entry.unwrap().path();
        let metadata = path.symlink_metadata().unwrap();
        let version = if metadata.is_dir() {
            read(top, &path, tree);
            continue;
        } else if metadata.is_symlink() {
            (0o120_000, path.read_link().unwrap().as_os_str().as_bytes().into())
        } else {
            let is_executable = metadata.permissions().mode() & 0o100 != 0;
            (if is_executable { 0o100_755 } else { 0o100_644 }, fs::read(&path).unwrap())
        };
        tree.insert(path.strip_prefix(top).unwrap().into(), version);
    }
}

fn side<'a>(tree: &Tree, path: &'a Path) -> Option<Blob<'a>> {
    let (mode, bytes) = tree.get(path)?.clone();
    Some(Blob { path, mode, contents: Contents::Bytes(bytes), is_clean: false })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn git_apply_turns_the_old_tree_into_the_new(old in tree(), new in tree()) {
        let paths: std::collections::BTreeSet<_> = old.keys().chain(new.keys()).collect();
        let sides = paths.into_iter().map(|path| Pair::all(side(&old, path), side(&new, path)));
        let directory = tempfile::tempdir().unwrap();
        let (patch, top) = (directory.path().join("patch"), directory.path().join("top"));
        write_all(sides.flatten().collect(), false, &patch).unwrap();
        fs::create_dir(&top).unwrap();
        create(&top, &old);
        if old != new {
            let mut git = Command::new("git");
            git.env_clear().env("PATH", "/usr/bin:/bin").current_dir(&top);
            let output = git.arg("apply").arg(&patch).output().unwrap();
            prop_assert!(output.status.success(), "{}", output.stderr.escape_ascii());
        }
        let mut result = Tree::new();
        read(&top, &top, &mut result);
        prop_assert_eq!(result, new);
    }
}

#[test]
fn forbids_the_names_that_git_does() {
    for name in [".git/x", "a/.GIT", ".git. /x", "git~1/x", r"a\.git", ".git:x"] {
        assert!(names::is_forbidden(Path::new(name), false), "{name}");
    }
    for name in [".gitmodules", ".github/x", "a.git", ".git.x"] {
        assert!(!names::is_forbidden(Path::new(name), false), "{name}");
    }
    assert!(names::is_forbidden(Path::new(".gitmodules"), true));
}
