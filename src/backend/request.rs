//! How a program asks `safe-cli` for a run: the arguments of `exec`, over a socket. The report
//! comes back on it.

use std::ffi::{OsStr, OsString};
use std::io::{self, ErrorKind, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;

/// The subcommand. Its argument is the socket's descriptor.
pub const SUBCOMMAND: &str = "__exec";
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

pub fn receive(mut socket: &UnixStream) -> io::Result<Vec<OsString>> {
    let mut length = [0; 4];
    socket.read_exact(&mut length)?;
    let mut words = vec![0; (u32::from_le_bytes(length) as usize).min(MAX_BYTES)];
    socket.read_exact(&mut words)?;
    words.pop();
    Ok(words.split(|&byte| byte == 0).map(|word| OsStr::from_bytes(word).into()).collect())
}
