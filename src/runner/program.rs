//! Finds the real program behind a CLI's command, and checks it against its pin.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{Adapter, Code, Error};
use crate::binary::{self, Digest, Inspector, Pin, Program, Role};
use crate::host::Caller;
use crate::settings::{Pinned, Settings, Source};
use crate::text::quoted;

/// What the config says of a CLI.
#[derive(Clone, Serialize, Deserialize)]
pub struct BinaryLocation {
    pub path: Option<PathBuf>,
    /// Look on `PATH`, and vet nothing that is not pinned.
    pub lax: bool,
}

pub(crate) struct Cli {
    /// As the user knows it.
    pub command: PathBuf,
    pub program: Program,
    pub interpreter_dir: Option<PathBuf>,
    pub pinned: Option<Digest>,
    /// The command that pins it again.
    repin: String,
}

impl Cli {
    pub fn choose(
        caller: &Caller,
        adapter: &Adapter,
        given: &BinaryLocation,
        settings: &Settings,
        config: Option<&Path>,
    ) -> Result<Self, Error> {
        let end = |path: &Path| caller.existing(path).map(|found| found.path);
        let pin = settings.pins.get(adapter.name()).filter(|pin| {
            given.path.as_ref().is_none_or(|path| {
                path == &pin.path || end(path).is_some() && end(path) == end(pin.path.as_ref())
            })
        });
        let command = match (&given.path, pin) {
            (Some(path), _) => path.clone(),
            (None, Some(pin)) if pin.path.starts_with('/') => pin.path.clone().into(),
            (None, None) if given.lax => adapter.command().into(),
            _ => {
                return Err(Code::BinaryMissing.because(format!(
                    "no {} is pinned by an absolute path; run `{}`, or name it with --binary",
                    adapter.name(),
                    pin_command(adapter, adapter.command().as_ref(), config)
                )));
            }
        };
        let repin = pin_command(adapter, &command, config);
        let directory = pin.and_then(|pin| pin.interpreter_dir.as_deref());
        let found = Self::inspect(caller, adapter, &command, directory.map(OsStr::new));
        let cli = found.map_err(|error| match (Error::from(error), pin) {
            (error, Some(_)) => error.code.because(format!("{error}; `{repin}` pins it again")),
            (error, None) => error,
        })?;
        if pin.is_none() && !given.lax {
            Pin::new(caller, &cli.program)?;
        }
        Ok(Self { pinned: pin.map(|pin| pin.sha256), repin, ..cli })
    }

    /// `command` is a path, or a name on `PATH`.
    pub fn inspect(
        caller: &Caller,
        adapter: &Adapter,
        command: &Path,
        interpreter_dir: Option<&OsStr>,
    ) -> Result<Self, binary::Error> {
        let search_path = caller.search_path();
        let interpreter_path = interpreter_dir.unwrap_or(&search_path);
        let inspector =
            Inspector { caller, interpreter_path, system_granted: false, granted: &|_| false };
        let command = inspector.find(command, &search_path).unwrap_or_else(|| command.into());
        let native = behind(caller, adapter, &command);
        let mut program = inspector.inspect(native.as_ref().unwrap_or(&command))?;
        // Whoever can change the link chooses the program.
        program.runtime.extend(native.and_then(|_| caller.existing(&command)));

        let interpreter = program.stages.iter().rfind(|(role, _)| *role == Role::Interpreter);
        let interpreter_dir = interpreter.and_then(|(_, file)| {
            caller.search_directories(interpreter_path).find(|directory| {
                let mut names = file.places().filter_map(Path::file_name);
                names.any(|name| {
                    caller
                        .existing(&directory.join(name))
                        .is_some_and(|found| found.path == file.path)
                })
            })
        });
        Ok(Self { command, program, interpreter_dir, pinned: None, repin: String::new() })
    }

    /// For a run with no Plan, which would check the pin itself.
    pub fn check_pin(&self, caller: &Caller) -> Result<(), Error> {
        let Some(pinned) = self.pinned else { return Ok(()) };
        Pin::new(caller, &self.program)?.check(pinned)?.map(drop).map_err(|_| self.changed())
    }

    pub fn changed(&self) -> Error {
        Code::BinaryChanged.because(format!(
            "{} has changed since it was pinned; if you trust the change, run `{}`",
            self.program.path.display(),
            self.repin
        ))
    }

    pub fn pin(&self, caller: &Caller) -> Result<Pinned, binary::Error> {
        let text = |path: &PathBuf| path.to_string_lossy().into();
        let (sha256, _) = Pin::new(caller, &self.program)?.digest()?;
        let interpreter_dir = self.interpreter_dir.as_ref().map(text);
        Ok(Pinned { path: text(&self.command), sha256, interpreter_dir })
    }
}

/// npm's command is a stub or a launcher. The program is in a package of its own, which is found
/// as Node would find it.
fn behind(caller: &Caller, adapter: &Adapter, command: &Path) -> Option<PathBuf> {
    let (package, programs) = adapter.npm_programs()?;
    let file = caller.existing(command)?.path;
    let own =
        file.ancestors().find(|above| above.ends_with(Path::new("node_modules").join(package)))?;
    let mut places = programs.iter().flat_map(|program| {
        own.ancestors().map(move |above| above.join("node_modules").join(program))
    });
    places.find_map(|place| caller.existing(&place)).map(|found| found.path)
}

fn pin_command(adapter: &Adapter, command: &Path, config: Option<&Path>) -> String {
    let is_plain = adapter.file().is_none() && command.ends_with(adapter.command());
    let adapter = Some(adapter.file().unwrap_or(adapter.name().as_ref())).filter(|_| !is_plain);
    let flags = [("--adapter", adapter), ("--config", config)];
    let flags =
        flags.iter().filter_map(|(flag, value)| Some(format!("{flag} {} ", quoted((*value)?))));
    format!("safe-cli pin {}{}", flags.collect::<String>(), quoted(command))
}

/// What a call would run, with the same checks: its command, the program behind that, and its pin.
pub fn locate(
    adapter: &Adapter,
    given: &BinaryLocation,
    config: Option<PathBuf>,
) -> Result<(PathBuf, PathBuf, Option<Digest>), Error> {
    let (mut caller, source) =
        (Caller::current(), Source { config, allow_outside_cache_root: false });
    let settings = source.open(&mut caller)?;
    let cli = Cli::choose(&caller, adapter, given, &settings, source.config.as_deref())?;
    cli.check_pin(&caller).map(|()| (cli.command, cli.program.path, cli.pinned))
}

impl From<binary::Error> for Error {
    fn from(error: binary::Error) -> Self {
        use binary::Error::{Missing, NotExecutable, NotOnPath};
        match error {
            NotOnPath(_) | Missing { .. } | NotExecutable { .. } => {
                Code::BinaryMissing.because(error)
            }
            _ => Code::BinaryUnsafe.because(format!("the CLI fails vetting: {}", error.cause())),
        }
    }
}
