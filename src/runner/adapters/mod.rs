//! How each CLI is called. An adapter is data: the shipped ones are the files of `adapters/`.

pub(crate) mod format;
pub(super) mod output;
pub(super) mod recipe;

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use serde::{Deserialize, Serialize};

use self::format::Description;
pub use self::format::Lockdown;
#[doc(hidden)]
pub use self::recipe::{Invocation, Values};
use super::{Code, Error};
use crate::jsonc::unknown;
use crate::{host, settings};

macro_rules! shipped {
    ($($constant:ident = $name:literal),*) => {
        $(pub static $constant: LazyLock<Adapter> = LazyLock::new(|| {
            let text = include_bytes!(concat!("../../../adapters/", $name, ".json"));
            let description = settings::parse($name.as_ref(), text).expect("it is tested");
            Adapter { description: Arc::new(description), file: None }
        });)*

        pub static SHIPPED: [(&str, &LazyLock<Adapter>); 4] = [$(($name, &$constant)),*];
    };
}

shipped!(CLAUDE_CODE = "claude-code", CODEX = "codex", GEMINI = "gemini", OPENCODE = "opencode");

#[derive(Clone, Serialize, Deserialize)]
pub struct Adapter {
    pub(super) description: Arc<Description>,
    file: Option<PathBuf>,
}

impl Adapter {
    /// A shipped adapter by name, or a file by a path with a `/` or a `.` in it.
    pub fn find(name: impl AsRef<Path>) -> Result<Self, Error> {
        let (path, name) = (name.as_ref(), name.as_ref().to_string_lossy());
        if name.contains(['/', '.']) {
            return Self::from_file(path);
        }
        let found = SHIPPED.iter().find(|(known, _)| *known == name);
        found.map(|(_, adapter)| Self::clone(adapter)).ok_or_else(|| {
            let problem = unknown("adapter", &name, SHIPPED.iter().map(|(name, _)| *name));
            Code::InvalidConfig.because(format!("{problem}; for a file, give its path"))
        })
    }

    pub fn from_file(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        let invalid =
            |problem: String| Code::InvalidConfig.because(format!("{}: {problem}", path.display()));
        let read =
            std::path::absolute(path).and_then(|file| Ok((host::read_settings(&file)?, file)));
        let (bytes, file) = read.map_err(|error| {
            invalid(format!("cannot read the adapter: {}", host::describe(&error)))
        })?;
        let description: Description = settings::parse(path, &bytes)?;
        description.check().map_err(invalid)?;
        Ok(Self { description: description.into(), file: Some(file) })
    }

    pub fn name(&self) -> &str {
        &self.description.name
    }

    /// What the CLI is called on `PATH`.
    pub fn command(&self) -> &str {
        &self.description.command
    }

    pub fn lockdown(&self) -> Lockdown {
        self.description.lockdown
    }

    /// `None` for a shipped one.
    pub fn file(&self) -> Option<&Path> {
        self.file.as_deref()
    }

    /// What the CLI is given for a key and its default model. The benchmarks start it bare with this.
    #[doc(hidden)]
    pub fn invocation(&self, values: Values) -> Result<Invocation, String> {
        let recipe::Choice { recipe, provider, model } =
            self.description.choose(None, recipe::Mode::Key)?;
        recipe.fill(&Values { provider, model, ..values })
    }

    /// A built-in name, or a path.
    pub(super) fn policy(&self, with_tools: bool) -> PathBuf {
        let name = match with_tools {
            true => self
                .description
                .agent
                .as_ref()
                .and_then(|agent| agent.policy.as_deref())
                .unwrap_or("agent"),
            false => self.description.policy.as_deref().unwrap_or("model-call"),
        };
        let directory = self.file().and_then(Path::parent).filter(|_| name.contains(['/', '.']));
        directory.map_or(name.into(), |directory| directory.join(name))
    }

    /// The package that users install, and where under a `node_modules` its program may be.
    pub(super) fn npm_programs(&self) -> Option<(&str, &[String])> {
        let npm = self.description.npm.as_ref()?;
        Some((&npm.package, npm.programs.get(std::env::consts::ARCH)?))
    }
}

impl fmt::Debug for Adapter {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.debug_tuple("Adapter").field(&self.name()).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shipped_adapters_pass_the_checks_that_a_users_file_must() {
        for (name, adapter) in SHIPPED {
            assert_eq!((adapter.name(), adapter.description.check()), (name, Ok(())));
            assert_eq!(adapter.lockdown() == Lockdown::Full, name == "claude-code");
        }
    }
}
