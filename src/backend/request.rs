//! How a program asks `safe-cli` for a run: the arguments of `exec`, over a socket. The report
//! comes back on it.

use std::ffi::{OsStr, OsString};
use std::io::{self, ErrorKind, Read};
use std::os::unix::ffi::OsStrExt;

/// The subcommand. Its argument is the socket's descriptor.
pub const SUBCOMMAND: &str = "__exec";
/// After that, it says that the first command is only an example, and the real one follows.
pub const AHEAD: &str = "ahead";
/// Far more than the kernel takes for a command line.
const MAX_BYTES: usize = 64 << 20;

/// A length, and then the words, each ended by a NUL.
pub fn encode(options: &[OsString], command: &[OsString]) -> io::Result<Vec<u8>> {
    let mut request = vec![0; 4];
    for word in options
        .iter()
        .map(|word| word.as_bytes())
        .chain([&b"--"[..]])
        .chain(command.iter().map(|word| word.as_bytes()))
    {
        if word.contains(&0) || request.len() + word.len() > MAX_BYTES {
            return Err(io::Error::new(
                ErrorKind::InvalidInput,
                "an argument holds a NUL, or all are over 64 MiB",
            ));
        }
        request.extend(word.iter().chain(&[0]));
    }
    let length = request.len() as u32 - 4;
    request[..4].copy_from_slice(&length.to_le_bytes());
    Ok(request)
}

pub fn receive(mut socket: impl Read) -> io::Result<Vec<OsString>> {
    let mut length = [0; 4];
    socket.read_exact(&mut length)?;
    let mut words = vec![0; (u32::from_le_bytes(length) as usize).min(MAX_BYTES)];
    socket.read_exact(&mut words)?;
    words.pop();
    Ok(words.split(|&byte| byte == 0).map(|word| OsStr::from_bytes(word).into()).collect())
}

/// The second request to a prepared sandbox: its command, after what a new one would inherit.
pub fn encode_command(command: &[OsString]) -> io::Result<Vec<u8>> {
    encode(&Context::current().0, command)
}

pub fn receive_command(socket: impl Read) -> io::Result<(Context, Vec<OsString>)> {
    let mut words = receive(socket)?;
    let end = words.iter().position(|word| word == "--").filter(|&end| end > 1);
    let mut command = words.split_off(end.ok_or(ErrorKind::InvalidData)?);
    command.remove(0);
    Ok((Context(words), command))
}

/// The working directory, the umask, and then each variable with its value.
#[derive(PartialEq)]
pub struct Context(Vec<OsString>);

impl Context {
    pub fn current() -> Self {
        let directory = std::env::current_dir().unwrap_or_default();
        // The call that reads it also sets it, for every thread.
        let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
        let umask = status.lines().find_map(|line| line.strip_prefix("Umask:"));
        let variables = std::env::vars_os().map(|(name, value)| [name, value].join("=".as_ref()));
        Self(
            [directory.into(), umask.unwrap_or_default().trim().into()]
                .into_iter()
                .chain(variables)
                .collect(),
        )
    }

    pub fn directory(&self) -> &OsStr {
        &self.0[0]
    }

    pub fn umask(&self) -> Option<u32> {
        u32::from_str_radix(self.0[1].to_str()?, 8).ok()
    }

    pub fn variables(&self) -> impl Iterator<Item = (&OsStr, &OsStr)> {
        self.0[2..].iter().filter_map(|pair| {
            let (name, value) = pair.as_bytes().split_at(memchr::memchr(b'=', pair.as_bytes())?);
            Some((OsStr::from_bytes(name), OsStr::from_bytes(&value[1..])))
        })
    }
}
