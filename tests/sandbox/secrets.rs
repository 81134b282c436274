//! What an agent's policy hides in a workspace.

use std::io::Read;
use std::process::Stdio;

use serde_json::json;

use crate::support::{SECRET, World};

const AGENT: &str = "--policy agent --repo . --report ../report.json";
const FIND_SECRET: &str = "grep -rlsF canary- . | sort";

fn project() -> World {
    let w = World::new();
    w.write("src/main.c", "int main() {}\n");
    w.write("tests/server.key", "tracked\n");
    w.write("log/.keep", "");
    w.write("bin/run", "tracked\n");
    w.write(".gitignore", ".env\nlocal_settings.py\nprivate/\nlog/*.log\nnode_modules\ntarget\ndist/*\n*.o\n*.cfg\n/app\n");
    w.commit();
    w
}

#[test]
fn untracked_secrets_are_hidden_and_dependencies_and_new_work_are_not() {
    let w = project();
    w.write("~/.config/git/ignore", "*.mine\n");
    w.write(".git/info/exclude", "notes\n");
    w.host("git init -q inner; echo 'vault' > inner/.gitignore").ok();
    let hidden = [
        ".env",
        "a.mine",
        "bin/deploy.cfg",
        "dist/.env",
        "id_ed25519",
        "inner/vault",
        "log/dev.log",
        "new/.env.local",
        "notes",
        "out/site.cfg",
        "private",
        "src/local_settings.py",
    ];
    for name in hidden {
        w.write(if name == "private" { "private/bin/token" } else { name }, SECRET);
    }
    let shown = [
        "node_modules/tls/test/key.pem",
        "node_modules/pkg/.env",
        "target/debug/test.key",
        "dist/app.js",
        "env/lib/certifi/cacert.pem",
        "env/pyvenv.cfg",
        "src/main.o",
        "src/new.c",
        ".env.example",
        "tests/server.key",
        "inner/source",
        "out/page.html",
    ];
    for name in shown {
        w.write(name, "shown\n");
    }
    w.write("env/.gitignore", "*\n");
    w.copy("/bin/true", "app");

    let line = format!(
        "set -e; cat {} > /dev/null; ./app; touch target/new; git status > /dev/null; {FIND_SECRET}",
        shown.join(" ")
    );
    let ran = w.sh(AGENT, &line);
    assert!(
        ran.err.contains("hidden as possible secrets: .env, a.mine")
            && ran.err.contains("--read PATH"),
        "{ran:?}"
    );
    assert_eq!(ran.ok(), "");
    assert_eq!(w.json("../report.json")["workspace"]["hidden"], json!(hidden));
    for line in ["cat .env", "ls private", "cp src/local_settings.py /tmp"] {
        w.sh(AGENT, line).denied("Permission denied");
    }
    assert_eq!(w.sh("--policy git --repo .", FIND_SECRET).ok().lines().count(), hidden.len());
}

#[test]
fn only_a_grant_by_name_shows_a_secret() {
    let w = project();
    for name in [".env", "src/.env", "private/a", "private/b"] {
        w.write(name, SECRET);
    }
    w.link("link", ".env");
    let policy = w.policy(&format!(r#""filesystem": {{"write": ["{}"]}}"#, w.name("src/.env")));
    for (flags, found) in [
        ("--read .env", "./.env"),
        ("--read private", "./private/a\n./private/b"),
        ("--read private/a", "./private/a"),
        (&policy, "./src/.env"),
        ("--read src --read link", ""),
    ] {
        assert_eq!(w.sh(&format!("{AGENT} {flags}"), FIND_SECRET).ok(), found, "{flags}");
    }
}

#[test]
fn a_hidden_file_is_not_copied_or_changed_and_its_history_stops_no_run() {
    let w = project();
    w.write("src/.env", SECRET);
    w.write("private/deep/token", SECRET);
    w.host("git add -f src/.env; git commit -qm Add; git rm -q --cached src/.env; git commit -qm Forget").ok();
    let line = ": > .gitignore; echo x > src/.env; git clean -fdxq; mv src moved; rm -rf src private; true";
    w.sh(&format!("{AGENT} --apply --patch private/deep/out.patch"), line).ok();
    assert_eq!(
        w.json("../report.json")["workspace"]["changed_files"],
        json!([".gitignore", "src/main.c"])
    );
    assert_eq!(w.read("src/.env") + &w.read("private/deep/token"), SECRET.repeat(2));

    // A run that is killed leaves its copy.
    let mut child =
        w.exec(AGENT, &["sh", "-c", "echo; exec sleep 99"]).stdout(Stdio::piped()).spawn().unwrap();
    child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    child.kill().and(child.wait()).unwrap();
    let copy = "cd ~/.cache/safe-cli/workspaces/*/run/tree/upper/.safe-cli-copy; chmod u+r src/.env; tr -d '\\0' < src/.env";
    assert_eq!(w.host(copy).ok(), "");
    w.sh(&format!("{AGENT} --deny src/.env"), "true").refused(&["git has a copy"]);
}

#[test]
fn git_works_without_the_credentials_in_its_own_files() {
    let w = project();
    let url = format!("https://user:{SECRET}@example.test/a.git");
    w.host(&format!(
        "set -e; git clone -q . ../origin; git -c protocol.file.allow=always submodule -q add ../origin lib/sub
        git commit -qm Sub; git worktree add -q ../linked; git config extensions.worktreeConfig true
        git init -q node_modules/pkg; git remote add ssh ssh://git@example.test/a.git
        for top in . lib/sub node_modules/pkg; do git -C $top remote add up {url}; done
        git remote add bare https://{SECRET}@example.test/b.git; git config lfs.url 'https://example.test/lfs?token={SECRET}'
        git -C ../linked config --worktree http.extraHeader 'Authorization: Bearer {SECRET}'
        git config url.{url}.insteadOf short:; git config credential.helper '!echo password={SECRET}'
        git config github.token {SECRET}; git config core.sshCommand 'sshpass -p {SECRET} ssh'; git config user.name Local
        echo '# {SECRET}' >> .git/config; git config -f .git/more.config http.extraHeader {SECRET}; git config include.path more.config
        git update-ref -m 'pull {url}: Fast-forward' HEAD HEAD~; git reset -q HEAD@{{1}}
        mkdir -p .git/lfs/logs; echo {url} | tee .git/FETCH_HEAD .git/lfs/logs/1.log .git/credentials"
    ))
    .ok();
    let before = w.state_but_for_commits(".git");
    let line = format!(
        "set -e; git commit -q --allow-empty -m New; git reflog > /dev/null; git log -1 --format=%an; git remote get-url up; git remote get-url ssh; git -C lib/sub remote get-url up; {FIND_SECRET}"
    );
    let urls =
        "https://example.test/a.git\nssh://git@example.test/a.git\nhttps://example.test/a.git";
    assert_eq!(w.sh(AGENT, &line).ok(), format!("Local\n{urls}"));
    let changes = &w.json("../report.json")["workspace"];
    assert_eq!(changes["hidden"], json!([".git/credentials", ".git/lfs/logs", ".git/more.config"]));
    assert!(changes["redacted"].as_array().unwrap().contains(&json!(".git/config")), "{changes}");
    assert_eq!(w.state_but_for_commits(".git"), before);

    let in_linked =
        "git config -l; grep -rs canary- $(git rev-parse --git-common-dir); git status -s";
    assert!(!w.sh("--policy agent --repo ../linked", in_linked).ok().contains(SECRET));
    assert!(w.sh("--policy git --repo ../linked", in_linked).ok().contains(SECRET));
    let granted = format!("{AGENT} --read .git/config --read .git/more.config");
    assert_eq!(w.sh(&granted, "git remote get-url up").ok(), url);
}

#[test]
fn a_reflog_loses_its_credentials_and_keeps_the_rest_in_either_ref_format() {
    let w = World::new();
    w.write("~/.gitconfig", "[user]\nname = Test\nemail = test@example.test\n");
    // A git older than 2.45 knows only one format, and passes over the variable.
    for format in ["files", "reftable"] {
        let pull = format!("GIT_REFLOG_ACTION='pull https://{SECRET}@example.test/a.git'");
        w.host(&format!(
            "set -e; rm -rf .git ../linked; GIT_DEFAULT_REF_FORMAT={format} git init -q
            w() {{ git commit -q --allow-empty -m $1; }}; w One; {pull} w Two; w Three; {pull} w Four
            git worktree add -q ../linked; cd ../linked; {pull} w Five"
        ))
        .ok();
        let line = "git log -g --all --format=%gs; git log -g --format=%gs worktrees/linked/HEAD";
        let shown = w.sh(AGENT, line).ok();
        assert!(!shown.contains(SECRET) && shown.contains("commit: Three"), "{shown}");
        assert!(w.sh("--policy git --repo .", line).ok().contains(SECRET));
    }
}

#[test]
fn git_adds_and_stashes_everything_but_a_hidden_file_that_is_not_ignored() {
    let w = project();
    w.write("~/.gitconfig", "[user]\nname = Test\nemail = test@example.test\n");
    w.write("id_ed25519", SECRET);
    w.write("src/[my] server.pem", SECRET);
    let line =
        "set -e; echo new > new; git stash -qu; git stash pop >&2; git add -A; git status -s";
    assert_eq!(w.sh(AGENT, line).ok(), "A  new");
    w.host("rm -r .git/info").ok();
    assert_eq!(w.sh(AGENT, line).ok(), "A  new");
    w.sh(AGENT, "cat id_ed25519").denied("Permission denied");
    assert!(w.host("git status -s").ok().contains("?? id_ed25519"));
}

#[test]
fn a_filter_with_a_secret_in_its_command_line_is_hidden_and_fails() {
    let w = project();
    w.write(".gitattributes", "*.enc filter=crypt\n*.up filter=upper\n");
    w.host(&format!(
        "git config filter.crypt.clean 'cat; : -k {SECRET}'; git config filter.crypt.required false
        git config filter.upper.clean 'tr a-z A-Z'; git config user.apiKey {SECRET}"
    ))
    .ok();
    let line = format!("echo a > a.up; git add a.up; git show :a.up; {FIND_SECRET}");
    assert_eq!(w.sh(AGENT, &line).ok(), "A");
    let add = "echo a > a.enc; git add a.enc";
    w.sh(AGENT, add).says(128, &["needs --read .git/config"]);
    w.sh(&format!("{AGENT} --read .git/config"), add).ok();
}
