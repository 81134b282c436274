//! A CLI's own login: a copy goes in, and only its refreshed tokens come back.
//!
//! A refresh token may work once. So a call that could need to refresh locks the login's directory
//! until the new tokens are saved, and a call that waited for the lock reads those. Any other call
//! gets no refresh token.

use std::fs::{self, File};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, OnceLock};
use std::time::{Duration, Instant, UNIX_EPOCH};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use nix::errno::Errno;
use nix::fcntl::{Flock, FlockArg, OFlag, OpenHow, ResolveFlag, openat2};
use nix::unistd::{AccessFlags, access};
use serde_json::{Map, Value};

use crate::host::{self, Caller};
use crate::runner::adapters::format;
use crate::runner::adapters::recipe::{Values, under_home};
use crate::runner::channel::{Job, Secret};
use crate::runner::{Code, Error, Warning};

/// The CLIs refresh as they start, up to five minutes early.
const MARGIN: Duration = Duration::from_secs(360);
const WITHHELD: &str = "safe-cli-withheld";
const MAX_BYTES: u64 = 1 << 20;

pub struct Login {
    on_host: PathBuf,
    /// From the CLI's home.
    inside: PathBuf,
    member: Option<String>,
    tokens: Vec<String>,
    refresh_token: Option<String>,
    home: OnceLock<OwnedFd>,
    state: Mutex<State>,
}

struct State {
    /// The login as the host last had it from us, or we from the host.
    known: Value,
    lock: Option<Flock<File>>,
    /// New tokens that could not be saved yet.
    unsaved: Option<Value>,
}

impl Login {
    pub fn open(
        caller: &Caller,
        job: &Job,
        about: &format::Login,
        provider: Option<&str>,
        file: Option<&Path>,
        deadline: Instant,
    ) -> Result<Self, Error> {
        let invalid = |problem| Code::InvalidConfig.because(problem);
        let inside = under_home(&about.file).map_err(invalid)?;
        let moved = about.moved_by.as_ref().and_then(|moved| {
            Some(
                caller
                    .directory(&moved.variable, &moved.directory)
                    .join(inside.strip_prefix(&moved.directory).ok()?),
            )
        });
        let on_host =
            file.map(PathBuf::from).or(moved).unwrap_or_else(|| caller.home.join(&inside));
        let member =
            about.member.as_ref().map(|name| Values { provider, ..Values::default() }.name(name));
        let mut login = Self {
            on_host: on_host.canonicalize().unwrap_or(on_host),
            inside,
            member: member.transpose().map_err(invalid)?,
            tokens: about.tokens.clone(),
            refresh_token: about.refresh_token.clone(),
            home: OnceLock::new(),
            state: State { known: Value::Null, lock: None, unsaved: None }.into(),
        };
        let forced = matches!(job.secret, Secret::Login { refresh: true, .. });
        let mut lock = None;
        let known = loop {
            let known = login
                .read()
                .and_then(|file| login.part(&file).cloned().ok_or("it holds no login".into()));
            let known = known.map_err(|problem| {
                let (file, command) = (login.on_host.display(), job.adapter.command());
                Code::CredentialMissing.because(format!(
                    "cannot use {file}: {problem}; log in with `{command}`, or use an API key"
                ))
            })?;
            let left = if forced { 0.0 } else { login.seconds_left(&known, &about.expires) };
            if left > MARGIN.as_secs_f64() {
                lock = None;
                break known;
            } else if lock.is_some() {
                break known;
            }
            lock = match login.try_lock() {
                Err(_) if left > 0.0 => break known,
                lock => lock?,
            };
            if lock.is_none() && Instant::now() > deadline {
                return Err(Code::Timeout.because(
                    "another call was refreshing the login until the deadline; try again",
                ));
            } else if lock.is_none() {
                std::thread::sleep(Duration::from_millis(20));
            }
        };
        login.state = State { known, lock, unsaved: None }.into();
        Ok(login)
    }

    pub fn file_inside(&self) -> (PathBuf, Vec<u8>) {
        let mut given = self.state().known.clone();
        let withheld = self.refresh_token.as_ref().filter(|_| !self.is_due());
        if let Some(token) = withheld.and_then(|token| given.pointer_mut(token)) {
            *token = WITHHELD.into();
        }
        let file = match &self.member {
            Some(name) => Map::from_iter([(name.clone(), given)]).into(),
            None => given,
        };
        (self.inside.clone(), file.to_string().into())
    }

    /// Whether the CLI may yet refresh.
    pub fn is_due(&self) -> bool {
        self.state().lock.is_some()
    }

    /// The model is answering, so any refresh is over.
    pub fn release(&self) {
        if self.is_due() && self.save().is_ok() {
            self.state().lock = None;
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("a panic aborts")
    }

    /// Takes the CLI's home, which stays readable after its sandbox is gone.
    pub fn follow(&self, home: OwnedFd) {
        let _ = self.home.set(home);
    }

    /// Saves the tokens if the CLI has changed them, unless the host's have changed too.
    pub fn save(&self) -> Result<(), Warning> {
        let mut state = self.state();
        let changed = self.read_inside().and_then(|inside| self.refreshed(&state.known, &inside));
        let Some(changed) = changed.or(state.unsaved.take()) else { return Ok(()) };
        let lock = state.lock.take().or_else(|| self.try_lock().ok()?);
        let saved = self.read().and_then(|mut file| {
            let part = match &self.member {
                Some(name) => file.get_mut(name),
                None => Some(&mut file),
            };
            let is_same = |part: &&mut Value| {
                self.tokens.iter().all(|token| part.pointer(token) == state.known.pointer(token))
            };
            let Some(part) = part.filter(is_same) else { return Ok(()) };
            *part = self.refreshed(part, &changed).unwrap_or_else(|| part.clone());
            let text = format!("{file:#}\n");
            // A file that is mounted into a container cannot be replaced.
            host::replace_file(&self.on_host, text.as_bytes())
                .or_else(|error| match error.raw_os_error() {
                    Some(libc::EBUSY | libc::EACCES | libc::EROFS) => {
                        fs::write(&self.on_host, text)
                    }
                    _ => Err(error),
                })
                .map_err(|error| host::describe(&error))
        });
        match saved {
            Ok(()) => state.known = changed,
            Err(_) => (state.lock, state.unsaved) = (lock, Some(changed)),
        }
        saved.map_err(|problem| {
            let file = self.on_host.display();
            let message = format!("saving the refreshed login in {file} failed: {problem}; you may have to log in again");
            Warning::new("login_not_saved", "login", "error", &message)
        })
    }

    /// `old` with the tokens of `new`, if they differ. The CLI cannot blank one, or add anything else.
    fn refreshed(&self, old: &Value, new: &Value) -> Option<Value> {
        let mut merged = old.clone();
        for token in &self.tokens {
            let usable = |value: &&Value| {
                value.is_number() || value.as_str().is_some_and(|text| !text.is_empty())
            };
            let (parent, name) = token.rsplit_once('/')?;
            match (
                new.pointer(token).filter(usable),
                merged.pointer_mut(parent).and_then(Value::as_object_mut),
            ) {
                (Some(value), _) if value == WITHHELD => {}
                (Some(value), Some(parent)) => _ = parent.insert(name.into(), value.clone()),
                (None, _) if old.pointer(token).filter(usable).is_some() => return None,
                _ => {}
            }
        }
        (merged != *old).then_some(merged)
    }

    /// 0 if that is not known, and endless for a login that has nothing to refresh.
    fn seconds_left(&self, known: &Value, expires: &str) -> f64 {
        if self.tokens.iter().all(|token| known.pointer(token).is_none()) {
            return f64::INFINITY;
        }
        let expiry = known.pointer(expires).and_then(|expiry| match expiry {
            Value::String(jwt) => {
                let claims = URL_SAFE_NO_PAD.decode(jwt.split('.').nth(1)?).ok()?;
                serde_json::from_slice::<Value>(&claims).ok()?["exp"].as_f64()
            }
            other => other.as_f64().map(|milliseconds| milliseconds / 1e3),
        });
        expiry.map_or(0.0, |expiry| expiry - UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64())
    }

    /// `None` while another call has it.
    fn try_lock(&self) -> Result<Option<Flock<File>>, Error> {
        let refuse = |problem: &str| {
            Code::CredentialInvalid.because(format!(
            "the login in {} is due for a refresh, which could not be saved: {problem}; make it writable, or use an API key",
            self.on_host.display()
        ))
        };
        access(&self.on_host, AccessFlags::W_OK).map_err(|error| refuse(error.desc()))?;
        let directory = File::open(self.on_host.parent().unwrap_or(&self.on_host));
        match Flock::lock(
            directory.map_err(|error| refuse(&host::describe(&error)))?,
            FlockArg::LockExclusiveNonblock,
        ) {
            Ok(lock) => Ok(Some(lock)),
            Err((_, Errno::EAGAIN)) => Ok(None),
            Err((_, error)) => Err(refuse(error.desc())),
        }
    }

    fn part<'a>(&self, file: &'a Value) -> Option<&'a Value> {
        self.member
            .as_ref()
            .map_or(Some(file), |name| file.get(name))
            .filter(|part| part.is_object())
    }

    fn read(&self) -> Result<Value, String> {
        let bytes = host::read_settings(&self.on_host).map_err(|error| host::describe(&error))?;
        serde_json::from_slice(&bytes).or(Err("it is not JSON".into()))
    }

    /// The CLI could have left a link or a FIFO there, or be halfway through a write.
    fn read_inside(&self) -> Option<Value> {
        let how = OpenHow::new().flags(OFlag::O_RDONLY | OFlag::O_NONBLOCK | OFlag::O_CLOEXEC);
        let how = how.resolve(ResolveFlag::RESOLVE_BENEATH | ResolveFlag::RESOLVE_NO_SYMLINKS);
        let file = File::from(openat2(self.home.get()?, &self.inside, how).ok()?);
        self.part(&serde_json::from_slice(&host::read_at_most(file, MAX_BYTES).ok()?).ok()?)
            .cloned()
    }
}
