//! Runs inside the sandbox, and says what it finds. It writes to no file, and starts no program.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;

use nix::errno::Errno;
use nix::sys::resource::{Resource, getrlimit};
use nix::unistd::{AccessFlags, access};
use serde::{Deserialize, Serialize};

use crate::host;
use launcher::sys::probe::{self as ask, Net};

pub const YES: &str = "yes";
pub const NO: &str = "no";

#[derive(Serialize, Deserialize)]
pub enum Probe {
    /// Whether the path names the host's file of this device and inode.
    See(OsString, (u64, u64)),
    /// Opens it, and no more. With an id, the file must be that one.
    Open {
        path: OsString,
        id: Option<(u64, u64)>,
        write: bool,
    },
    Execute(OsString, (u64, u64)),
    /// The error with which opening it for reading fails, or "opened".
    Closed(OsString),
    /// The directory of `PATH` in which a search finds this name.
    Search(OsString),
    /// The error of a call that is never made, or "allowed".
    Call(u32, [u64; 5]),
    /// Whether one of the calls that are refused with ENOSYS is answered.
    Answered(u32),
    /// The status with which a server answers. Its address is in the variable, or else is the text.
    Http {
        at: String,
        request: String,
    },
    Variable(OsString),
    /// Whether a link in /proc/self/ns differs from this.
    Namespace(String, OsString),
    /// A line of /proc/self/status.
    Status(String),
    Limit(String),
}

/// Each answer is a word to compare, and a detail to show.
pub fn main() -> u8 {
    let Ok(probes) = serde_json::from_reader::<_, Vec<Probe>>(io::stdin().lock()) else { return 1 };
    let net = Net::install();
    let answers: Vec<_> = probes
        .iter()
        .map(|probe| probe.answer(&net).unwrap_or_else(|error| (NO.into(), host::describe(&error))))
        .collect();
    io::stdout()
        .write_all(&serde_json::to_vec(&answers).unwrap_or_default())
        .and_then(|()| io::stdout().flush())
        .is_err()
        .into()
}

impl Probe {
    fn answer(&self, net: &nix::Result<Net>) -> io::Result<(String, String)> {
        let is = |path: &OsString, id: &(u64, u64)| match fs::metadata(path)? {
            about if (about.dev(), about.ino()) == *id => Ok(()),
            _ => Err(io::Error::other("another file has that name")),
        };
        let truth = |holds: bool| if holds { YES } else { NO }.to_owned();
        let word = match self {
            Self::See(path, id) => is(path, id).map(|()| truth(true))?,
            Self::Open { path, id, write } => {
                id.iter().try_for_each(|id| is(path, id))?;
                open(path.as_ref(), *write).map(|()| truth(true))?
            }
            Self::Execute(path, id) => is(path, id)
                .and_then(|()| Ok(ask::may_execute(path.as_ref())?))
                .map(|()| truth(true))?,
            Self::Closed(path) => match open(path.as_ref(), false) {
                Ok(()) => "opened".into(),
                Err(error) => format!("{:?}", Errno::from_raw(error.raw_os_error().unwrap_or(0))),
            },
            Self::Search(name) => {
                std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default())
                    .find(|directory| access(&directory.join(name), AccessFlags::X_OK).is_ok())
                    .map_or(NO.into(), |directory| directory.to_string_lossy().into())
            }
            Self::Call(number, args) => {
                match net.as_ref().map_err(|&error| error)?.call(*number, *args) {
                    Err(Errno::ENOSYS) => "allowed".into(),
                    answer => answer.err().map_or("made".into(), |errno| format!("{errno:?}")),
                }
            }
            Self::Answered(number) => truth(ask::is_answered(*number)),
            Self::Http { at, request } => {
                let address = std::env::var(at).unwrap_or_else(|_| at.clone());
                let mut stream = TcpStream::connect(
                    address.trim_start_matches("http://").split('/').next().unwrap_or(""),
                )?;
                let mut start = [0; 12];
                stream
                    .write_all(format!("{request} HTTP/1.1\r\nhost: probe\r\n\r\n").as_bytes())
                    .and_then(|()| stream.read_exact(&mut start))?;
                String::from_utf8_lossy(&start[9..]).into()
            }
            Self::Variable(name) => {
                std::env::var_os(name).map_or(NO.into(), |value| value.to_string_lossy().into())
            }
            Self::Namespace(name, hosts) => {
                truth(fs::read_link(format!("/proc/self/ns/{name}"))? != *hosts)
            }
            Self::Status(label) => fs::read_to_string("/proc/self/status")?
                .lines()
                .find_map(|line| line.strip_prefix(label))
                .unwrap_or("")
                .trim()
                .into(),
            Self::Limit(name) => getrlimit(resource(name).ok_or(Errno::EINVAL)?)?.0.to_string(),
        };
        Ok((word, String::new()))
    }
}

/// A directory is tried for writing with a file that has no name, and so leaves no trace.
fn open(path: &Path, write: bool) -> io::Result<()> {
    let nameless = if write && path.is_dir() { libc::O_TMPFILE } else { 0 };
    let opened = File::options()
        .read(!write)
        .write(write)
        .custom_flags(nameless | libc::O_NONBLOCK | libc::O_NOCTTY)
        .mode(0o600)
        .open(path);
    match opened.as_ref().map_err(io::Error::raw_os_error) {
        // Each comes after the checks: the file system has no such files, or a FIFO has no reader.
        Err(Some(libc::EOPNOTSUPP | libc::ENXIO)) => Ok(()),
        // A running program is refused before its mount is looked at.
        Err(Some(libc::ETXTBSY)) => Ok(access(path, AccessFlags::W_OK)?),
        _ => opened.map(drop),
    }
}

pub fn resource(limit: &str) -> Option<Resource> {
    Some(match limit {
        "cpu_time_s" => Resource::RLIMIT_CPU,
        "max_file_bytes" => Resource::RLIMIT_FSIZE,
        "max_open_files" => Resource::RLIMIT_NOFILE,
        "max_processes" => Resource::RLIMIT_NPROC,
        _ => return None,
    })
}
