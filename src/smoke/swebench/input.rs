//! The flags of `safe-cli smoke swebench`, and the two files that they name.

use std::ffi::OsString;
use std::path::{Component, Path, PathBuf};

use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::{host, jsonc};

#[derive(clap::Args)]
pub struct Flags {
    /// One SWE-bench instance, as JSON
    #[arg(long, value_name = "FILE")]
    pub instance_file: PathBuf,
    /// Fetch the base commit from this repository, and not from GitHub
    #[arg(long, value_name = "DIR")]
    pub source_repo: Option<PathBuf>,
    /// JSON with files to commit before the agent runs, and the two commands
    #[arg(long, value_name = "FILE")]
    pub overlay: Option<PathBuf>,
    /// The reproduction, which the patch must make pass
    #[arg(long, value_name = "COMMAND")]
    pub behavior_command: Option<String>,
    /// The tests that the patch must leave passing
    #[arg(long, value_name = "COMMAND")]
    pub regression_command: Option<String>,
    /// To run in the agent's own workspace [default: the behavior command]
    #[arg(long, value_name = "COMMAND")]
    pub verify: Option<String>,
    /// Add a policy, for the agent and both commands
    #[arg(long, value_name = "NAME|FILE")]
    pub policy: Vec<PathBuf>,
    /// In place of ~/.config/safe-cli/config.json
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// For each of the two commands
    #[arg(long, value_name = "SECONDS", default_value_t = 1800)]
    pub command_timeout: u32,
    /// A new or empty directory for the artifacts [default: a new one in the current directory]
    #[arg(long, value_name = "DIR")]
    pub out: Option<PathBuf>,
    /// Remove that directory afterwards
    #[arg(long)]
    pub cleanup: bool,
    /// Send a patch that applies to `sb-cli submit`
    #[arg(long, num_args = 2, value_names = ["SUBSET", "SPLIT"])]
    pub submit: Option<Vec<String>>,
    /// Flags for `safe-cli run`, such as --adapter
    #[arg(last = true, value_name = "FLAG")]
    pub run: Vec<OsString>,
}

/// A row of the data set. Its other members, the gold patch among them, are not read.
#[derive(Deserialize)]
pub struct Instance {
    pub instance_id: String,
    pub repo: Option<String>,
    pub base_commit: Option<String>,
    pub problem_statement: String,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Overlay {
    pub files: Vec<File>,
    pub behavior_command: Option<String>,
    pub regression_command: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct File {
    pub path: PathBuf,
    pub content: String,
}

pub fn read<T: DeserializeOwned>(path: &Path) -> Result<T, String> {
    let bytes = host::read_settings(path)
        .map_err(|error| format!("cannot read {}: {}", path.display(), host::describe(&error)))?;
    jsonc::parse_foreign(&bytes)
        .map_err(|problem| format!("{}:{}: {problem}", path.display(), problem.line.unwrap_or(1)))
}

impl Flags {
    /// Where the base commit comes from, and that commit.
    pub fn source(&self, instance: &Instance) -> Result<(OsString, String), String> {
        let is_name = |name: &&String| {
            name.split('/').count() == 2
                && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"/._-".contains(&byte))
        };
        let source = match (&self.source_repo, instance.repo.as_ref().filter(is_name)) {
            (Some(path), _) => path
                .canonicalize()
                .map_err(|error| format!("--source-repo: {}", host::describe(&error)))?
                .into(),
            (None, Some(name)) => format!("https://github.com/{name}.git").into(),
            (None, None) => {
                return Err(
                    "the instance has no \"repo\" of the form OWNER/NAME; give --source-repo"
                        .into(),
                );
            }
        };
        match &instance.base_commit {
            Some(id)
                if [40, 64].contains(&id.len())
                    && id.bytes().all(|byte| byte.is_ascii_hexdigit()) =>
            {
                Ok((source, id.clone()))
            }
            None if self.source_repo.is_some() => Ok((source, "HEAD".into())),
            _ => Err("the instance needs a \"base_commit\" that is a whole commit id".into()),
        }
    }
}

impl File {
    pub fn write(&self, repo: &Path) -> Result<(), String> {
        let (path, refuse) = (repo.join(&self.path), |problem: String| {
            format!("the overlay's file {}: {problem}", self.path.display())
        });
        let is_plain = |part| {
            matches!(part, Component::Normal(name) if !name.eq_ignore_ascii_case(".git"))
                || part == Component::CurDir
        };
        if !self.path.components().all(is_plain)
            || path.ancestors().take_while(|above| *above != repo).any(Path::is_symlink)
        {
            return Err(refuse(
                "give a path from the repository's top, through no link and outside .git".into(),
            ));
        }
        let written = std::fs::create_dir_all(path.parent().unwrap_or(repo))
            .and_then(|()| std::fs::write(&path, &self.content));
        written.map_err(|error| refuse(host::describe(&error)))
    }
}

/// Whether it would pass whatever the patch did.
pub fn is_trivial(command: &str) -> bool {
    let passes = |simple: &str| {
        let mut words =
            simple.split_whitespace().map(|word| word.trim_matches(['\'', '"', '(', ')']));
        let name = words.find(|word| !["sh", "bash", "-c", "-lc"].contains(word)).unwrap_or("");
        let name = name.rsplit('/').next().unwrap_or(name);
        ["", ":", "true", "echo", "printf", "pwd", "sleep", "cd"].contains(&name)
            || name == "exit" && words.all(|status| status == "0")
    };
    let command = &*command.replace(">&", ">");
    // The last command of a list gives its status, and `|| true` hides any other.
    let last = command.trim().trim_end_matches(';').rsplit([';', '\n']).next().unwrap_or("");
    let stops_early = command.contains("set -e") || command.contains("exit 1");
    let judged = if stops_early { command } else { last };
    judged.rsplit("||").next().unwrap_or("").split([';', '\n', '&', '|']).all(passes)
}

#[cfg(test)]
mod tests {
    use super::is_trivial;

    #[test]
    fn only_a_command_that_cannot_fail_is_trivial() {
        for line in [
            "",
            "true",
            " /bin/true 2>&1",
            "exit 0",
            "sh -c 'true'",
            "cd x && echo ok",
            "pytest || true",
            "pytest; true",
        ] {
            assert!(is_trivial(line), "{line}");
        }
        for line in [
            "pytest",
            "true && make test",
            "echo a; ./check",
            "test -f x || exit 1; true",
            "cd x && python repro.py 2>&1",
        ] {
            assert!(!is_trivial(line), "{line}");
        }
    }
}
