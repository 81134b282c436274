//! A terminal for a test to type at.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::process::Child;

use nix::fcntl::OFlag;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::pty::{PtyMaster, grantpt, posix_openpt, ptsname_r, unlockpt};
use nix::sys::termios::{Termios, tcgetattr};

use super::{Run, World, eventually};

pub struct Terminal {
    master: PtyMaster,
    slave: File,
    pub name: PathBuf,
    pub child: Child,
    pub initial: Termios,
    /// What has been shown and not yet expected.
    pub screen: String,
}

impl Terminal {
    /// Runs a shell line as the leader of a session on a new 24 by 80 terminal.
    pub fn start(world: &World, line: &str) -> Self {
        let master = posix_openpt(OFlag::O_RDWR | OFlag::O_NOCTTY | OFlag::O_CLOEXEC).unwrap();
        grantpt(&master).and(unlockpt(&master)).unwrap();
        let name = PathBuf::from(ptsname_r(&master).unwrap());
        let slave = File::options()
            .read(true)
            .write(true)
            .custom_flags(libc::O_NOCTTY)
            .open(&name)
            .unwrap();
        world.command("stty").arg("-F").arg(&name).args(["rows", "24", "cols", "80"]).run().ok();
        let initial = tcgetattr(&slave).unwrap();
        let end = || slave.try_clone().unwrap();
        let mut command = world.command("setsid");
        command.args(["--ctty", "bash", "-c", line]).env("TERM", "xterm");
        let child = command.stdin(end()).stdout(end()).stderr(end()).spawn().unwrap();
        Self { master, slave, name, child, initial, screen: String::new() }
    }

    pub fn send(&mut self, keys: &str) {
        self.master.write_all(keys.as_bytes()).unwrap();
    }

    /// Waits for `text`, and returns what was shown before it.
    #[track_caller]
    pub fn expect(&mut self, text: &str) -> String {
        while !self.screen.contains(text) {
            assert!(self.read(20_000), "expected {text:?}, and the screen has {:?}", self.screen);
        }
        let (before, after) = self
            .screen
            .split_once(text)
            .map(|(before, after)| (before.into(), after.into()))
            .unwrap();
        self.screen = after;
        before
    }

    fn read(&mut self, milliseconds: u16) -> bool {
        let mut buffer = [0; 4096];
        let ready = poll(
            &mut [PollFd::new(self.master.as_fd(), PollFlags::POLLIN)],
            PollTimeout::from(milliseconds),
        ) == Ok(1);
        let length = if ready { self.master.read(&mut buffer).unwrap() } else { 0 };
        self.screen += &String::from_utf8_lossy(&buffer[..length]);
        ready
    }

    pub fn is_as_it_was(&self) -> bool {
        tcgetattr(&self.slave).unwrap() == self.initial
    }

    /// Waits for the end, with the rest of the output in `screen`. -1 stands for a signal.
    #[track_caller]
    pub fn finish(&mut self) -> i32 {
        eventually("the session ended", || {
            while self.read(0) {}
            self.child.try_wait().unwrap().is_some()
        });
        while self.read(0) {}
        self.child.wait().unwrap().code().unwrap_or(-1)
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = self.child.kill().and(self.child.wait());
    }
}
