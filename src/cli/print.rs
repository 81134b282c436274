//! Our own output. Paths and policy text in it may be hostile, and stay text.

use std::fmt::Display;
use std::io::{self, Write, stderr, stdout};
use std::os::fd::AsFd;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use crate::host;
use crate::report::REFUSED;
pub use crate::text::{inert, quoted, readable};

/// One line on standard error.
pub fn say(message: impl Display) {
    let message = super::workspace::suggest::complete(&message.to_string());
    let _ = stderr().write_all(format!("safe-cli: {}\n", inert(&message)).as_bytes());
}

/// Says each line. Unless `patient`, a stalled reader loses them and does not hold us up.
pub fn say_all(lines: &[String], patient: bool) {
    lines.iter().take_while(|_| patient || host::takes_writes(stderr())).for_each(say);
}

/// Writes standard error as it is.
pub fn aside(text: &str) -> u8 {
    if stderr().write_all(text.as_bytes()).is_ok() { 0 } else { REFUSED }
}

/// Has no buffer, and waits for a stream that the caller left non-blocking.
pub struct Patient<T>(pub T);

impl<T: AsFd> Write for Patient<T> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        loop {
            match nix::unistd::write(&self.0, bytes) {
                Err(Errno::EAGAIN) => {
                    poll(&mut [PollFd::new(self.0.as_fd(), PollFlags::POLLOUT)], PollTimeout::NONE)?
                }
                written => return Ok(written?),
            };
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Writes standard output, and returns the exit status.
pub fn out(text: &str) -> u8 {
    let mut stream = stdout();
    match stream.write_all(text.as_bytes()).and_then(|()| stream.flush()) {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => {
            say(format_args!("writing the output failed: {}", host::describe(&error)));
            REFUSED
        }
        _ => 0,
    }
}
