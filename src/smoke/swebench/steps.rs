//! The programs that the harness runs. Git runs confined, and never in a tree that a command has had.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde_json::Value;

use super::input::{Flags, Instance, Overlay};
use crate::confined_git::{self, Git};
use crate::host::{self, Caller};
use crate::planner::{self, GitDirectories};

/// The source may have another owner. Git's check of that guards against what the sandbox contains.
const UPLOAD_PACK: &str = "--upload-pack=git -c 'safe.directory=*' upload-pack";

pub struct Steps<'a> {
    pub flags: &'a Flags,
    pub git: Git,
    pub out: PathBuf,
}

pub fn describe(error: std::io::Error) -> String {
    host::describe(&error)
}

fn run(git: &confined_git::Command, input: &[u8]) -> Result<(), String> {
    git.run(input).map(drop).map_err(|error| error.to_string())
}

/// All that git reads to fetch from `source`, which is a work tree or a bare repository.
fn repository_directories(source: &Path) -> Vec<PathBuf> {
    let caller = Caller::current();
    let git = GitDirectories::at(&caller, source);
    let common = git.map_or(source.into(), |git| git.common);
    [planner::object_stores(&caller, &common), vec![source.into(), common]].concat()
}

impl Steps<'_> {
    /// A git that works in `directory`, which is made if need be, and can write nothing else.
    fn git_command(
        &self,
        directory: &str,
        args: &[&dyn AsRef<OsStr>],
    ) -> Result<confined_git::Command, String> {
        let directory = self.out.join(directory);
        fs::create_dir_all(&directory)
            .map_err(|error| format!("cannot make {}: {}", directory.display(), describe(error)))?;
        let mut git = self.git.command(args);
        git.write(&directory).current_dir(&directory);
        for role in ["AUTHOR", "COMMITTER"] {
            git.env(&format!("GIT_{role}_NAME"), "safe-cli");
            git.env(&format!("GIT_{role}_EMAIL"), "safe-cli@localhost");
        }
        Ok(git)
    }

    pub fn git(&self, directory: &str, args: &[&dyn AsRef<OsStr>]) -> Result<(), String> {
        run(&self.git_command(directory, args)?, b"")
    }

    /// Runs `git apply` with these flags on the agent's patch.
    pub fn apply(&self, directory: &str, flags: &[&dyn AsRef<OsStr>]) -> Result<(), String> {
        let patch = fs::read(self.out.join("model.patch")).map_err(describe)?;
        let args = [&[&"apply" as &dyn AsRef<OsStr>, &"--whitespace=nowarn"], flags].concat();
        run(&self.git_command(directory, &args)?, &patch)
    }

    /// Only the base commit is fetched, so the history holds no later fix.
    pub fn prepare(&self, instance: &Instance, overlay: &Overlay) -> Result<(), String> {
        let (source, commit) = self.flags.source(instance)?;
        self.git("repo", &[&"init", &"--quiet"])?;
        let mut fetch = self.git_command(
            "repo",
            &[
                &"fetch",
                &"--quiet",
                &"--depth=1",
                &"--no-tags",
                &UPLOAD_PACK,
                &"--",
                &source,
                &commit,
            ],
        )?;
        if self.flags.source_repo.is_some() {
            for directory in repository_directories(source.as_ref()) {
                fetch.read(directory);
            }
        } else {
            fetch.allow_host("github.com");
        }
        run(fetch.allow_processes(), b"")?;
        self.git("repo", &[&"checkout", &"--quiet", &"-B", &"task", &"FETCH_HEAD"])?;
        for file in &overlay.files {
            file.write(&self.out.join("repo"))?;
        }
        if !overlay.files.is_empty() {
            self.git("repo", &[&"add", &"--all", &"--force"])?;
            self.git(
                "repo",
                &[&"commit", &"--quiet", &"--allow-empty", &"--message=Add the overlay"],
            )?;
        }
        Ok(())
    }

    fn safe_cli(&self, subcommand: &str) -> Command {
        let mut command = Command::new("/proc/self/exe");
        command.arg(subcommand).stdin(Stdio::null());
        let policies = self.flags.policy.iter().map(|policy| ("--policy", policy));
        for (flag, path) in
            policies.chain(self.flags.config.iter().map(|config| ("--config", config)))
        {
            command.arg(flag).arg(path);
        }
        command
    }

    /// Returns the run's `metadata`.
    pub fn run_agent(
        &self,
        instance: &Instance,
        overlay: &Overlay,
        verify: Option<&str>,
    ) -> std::io::Result<Value> {
        let file = |name| self.out.join(name);
        fs::write(file("prompt.txt"), &instance.problem_statement)?;
        let mut run = self.safe_cli("run");
        run.args(["--allow-tools", "--output-format=json", "--repo"])
            .arg(file("repo"))
            .arg("--patch")
            .arg(file("model.patch"));
        // The agent can run the overlay, and cannot change what it is judged by.
        let read: Vec<_> = overlay
            .files
            .iter()
            .map(|one| crate::policy::literal(&file("repo").join(&one.path)))
            .collect();
        fs::write(
            file("overlay-policy.json"),
            serde_json::json!({"version": 1, "filesystem": {"read": read}}).to_string(),
        )?;
        run.arg("--policy")
            .arg(file("overlay-policy.json"))
            .args(verify.map(|line| format!("--verify={line}")))
            .args(&self.flags.run);
        run.stdin(File::open(file("prompt.txt"))?)
            .stdout(File::create(file("stdout.json"))?)
            .stderr(File::create(file("stderr.txt"))?)
            .status()?;
        Ok(serde_json::from_slice::<Value>(&fs::read(file("stdout.json"))?).unwrap_or_default()["metadata"].take())
    }

    /// A clean tree with the patch applied, and nothing else of the agent's.
    pub fn patched(&self, name: &str) -> Result<(), String> {
        let repo = self.out.join("repo");
        let mut clone =
            self.git_command(name, &[&"clone", &"--quiet", &"--no-hardlinks", &repo, &"."])?;
        run(clone.read(&repo).allow_processes(), b"")?;
        self.apply(name, &[])?;
        self.git(name, &[&"add", &"--all", &"--force"])
    }

    pub fn check(&self, name: &str, line: &str) -> Result<(), String> {
        self.patched(name)?;
        let (tree, log) = (self.out.join(name), self.out.join(format!("{name}.log")));
        let mut exec = self.safe_cli("exec");
        exec.args([
            "--policy=agent",
            "--max-stdout=256M",
            &format!("--timeout={}", self.flags.command_timeout),
        ]);
        exec.arg("--write")
            .arg(&tree)
            .arg("--cwd")
            .arg(&tree)
            .args(["--", "/bin/sh", "-c", "--", line]);
        let status = File::create(&log)
            .and_then(|file| exec.stdout(file.try_clone()?).stderr(file).status())
            .map_err(describe)?;
        if status.success() {
            Ok(())
        } else {
            Err(format!("`{line}` ended with {status}; its output is in {}", log.display()))
        }
    }

    /// Whether the service found the instance resolved, if its report says.
    pub fn submit(
        &self,
        target: &[String],
        run_id: &str,
        instance_id: &str,
    ) -> Result<Option<bool>, String> {
        let mut submit = Command::new("sb-cli");
        submit.arg("submit").args(target).args([
            "--predictions_path",
            "predictions.jsonl",
            "--run_id",
            run_id,
            "--output_dir",
            "sb-cli-reports",
        ]);
        let log = File::create(self.out.join("submission.log")).map_err(describe)?;
        let status = log.try_clone().and_then(|copy| {
            submit.current_dir(&self.out).stdin(Stdio::null()).stdout(copy).stderr(log).status()
        });
        match status.map_err(|error| format!("starting sb-cli failed: {}", describe(error)))? {
            status if !status.success() => {
                Err(format!("sb-cli ended with {status}; its output is in submission.log"))
            }
            _ => {
                let reports =
                    fs::read_dir(self.out.join("sb-cli-reports")).into_iter().flatten().flatten();
                let mut reports = reports.filter_map(|file| {
                    serde_json::from_slice::<Value>(&fs::read(file.path()).ok()?).ok()
                });
                Ok(reports.find_map(|report| {
                    Some(report["resolved_ids"].as_array()?.contains(&instance_id.into()))
                }))
            }
        }
    }
}
