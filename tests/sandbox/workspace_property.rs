//! For random commands, `--apply` gives what a direct run gives, and `undo` takes it all back.
//! `SAFE_CLI_SEEDS`, such as `0..500`, chooses other seeds.

use crate::support::{Run, World};
use crate::work_tree::{Random, Tree, kill_at_random, make_removable, run_in_workspace};

/// `big` has enough entries to be overlaid, and `small` is copied.
const START: &str = r"set -e; mkdir -p src/deep doc small big/{sub,bulk}; printf 'small/\nbig/\n*.log\n' > .gitignore
for name in a b src/a src/b src/deep/a doc/a small/a big/a big/sub/a a.log; do seq 5 | sed s,^,$name, > $name; done
touch big/bulk/{1..210}; ln -s src/a link; chmod +x b";

const BRANCH: &str =
    "set -e; git checkout -qb other; git rm -rq doc b; mkdir b; echo other | tee doc b/a >> src/a
git add -A; git commit -qm Other; git checkout -q main";

#[rustfmt::skip]
const PATHS: &[&str] = &[
    "a", "b", "c", "link", "src", "src/a", "src/b", "src/deep", "src/deep/a", "doc", "doc/a", "new",
    "new/a", "a.log", "src/b.log", "small", "small/a", "small/b", "big", "big/a", "big/b", "big/sub",
    "big/sub/a", "big/bulk/7", r#"$'odd "%41"\n\xff'"#, "'src/ -*é'",
];

/// `P` and `Q` stand for paths, and `N` for a number.
#[rustfmt::skip]
const EDITS: &[&str] = &[
    "echo N >> P", "echo N > P", ": > P", r"printf '\0\r\nN' > P", "rm -rf P", "mv -T P Q", "mkdir -p P",
    "cp -RT P Q", "rm -rf P; mkdir P; echo N > P/a", "rm -rf P; echo N > P", "ln -sfT nowhere/N P",
    "rm -rf P; ln -s a P", "chmod 700 P", "chmod g+w,o-r P", "chmod +x P", "chmod a-w P",
    "mkdir -p P/empty/N", "truncate -s 9N P", "touch -d 2001-01-01 P", "sed -i s/1/7/ P",
];

#[rustfmt::skip]
const GIT: &[&str] = &[
    "stash", "stash -u", "stash pop", "checkout other", "checkout -f main", "checkout .", "checkout -b bN",
    "reset --hard", "reset --hard other", "mv P Q", "rm -rf P", "clean -fd", "clean -fdx", "add -A",
    "commit -am N", "merge --no-edit other",
];

const USERS_GIT: &str =
    "git for-each-ref | grep -v refs/safe-cli/; cat .git/HEAD; cksum .git/index .git/config";

fn script(random: &mut Random, lines: usize, with_git: bool) -> String {
    // Dates are part of a commit's id, which a conflict marker can quote.
    let mut script = "export GIT_{AUTHOR,COMMITTER}_DATE='1000000000 +0000'\n".to_owned();
    for _ in 0..lines {
        let line = match with_git && random.below(3) == 0 {
            // With stale stat data, whether git rewrites an unmodified file depends on the clock.
            true => format!("git update-index -q --unmerged --refresh; git {}", random.pick(GIT)),
            false => random.pick(EDITS).into(),
        };
        let line = line.replace('N', &random.below(1000).to_string());
        script += &line.replace('P', random.pick(PATHS)).replace('Q', random.pick(PATHS));
        script += "\n";
    }
    script + "true"
}

fn check(seed: u64) {
    let (w, mut random) = (World::new(), Random::new(seed));
    w.host(START).ok();
    w.commit();
    w.host(BRANCH).ok();
    // Root may write to a read-only file outside the sandbox, and not inside.
    let as_user = |script: String| match crate::support::is_root() {
        true => script.replace("a-w", "go-w"),
        false => script,
    };
    let uncommitted = as_user(script(&mut random, 3, false));
    let commands = as_user(script(&mut random, 12, true));
    let context = format!("seed {seed}: on the host\n{uncommitted}\nand then\n{commands}");
    w.host(&uncommitted).ok();
    w.host(&format!("cp -a . ../direct && cd ../direct || exit\n{commands}")).ok();
    let (before, expected) = (Tree::of(&w.project), Tree::of(&w.path("../direct")));
    let users_git = w.host(USERS_GIT).ok();

    let (ran, id) = run_in_workspace(&w, "--policy git --repo . --apply", &commands);
    assert_eq!(ran.code, 0, "{ran:?}\n{context}");
    Tree::of(&w.project).assert_is(&expected, &format!("{context}\n{}", ran.err));
    for (action, tree) in [("undo", &before), ("apply", &expected)] {
        if before != expected {
            let ran = w.cli(&format!("workspace {action} {id}")).run();
            assert_eq!(ran.code, 0, "{ran:?}\n{context}");
            Tree::of(&w.project).assert_is(tree, &format!("{action} for {context}\n{ran:?}"));
        }
        assert_eq!(w.host(USERS_GIT).ok(), users_git, "{context}");
    }
    make_removable(&w);
}

#[test]
fn applying_random_commands_equals_running_them_and_undo_restores_every_byte() {
    let seeds = std::env::var("SAFE_CLI_SEEDS").unwrap_or("0..12".into());
    let (first, end) = seeds.split_once("..").unwrap();
    (first.parse().unwrap()..end.parse().unwrap()).for_each(check);
}

#[test]
fn a_kill_during_an_apply_an_undo_or_a_recovery_loses_nothing() {
    kill_at_random(0, 40);
}
