//! Keeps the modes of the user's terminal in step with those of the command's PTY.
//!
//! When safe-cli is a foreground job of its own, the user's terminal goes raw and the PTY does all
//! the line editing. In a pipeline, a script or a parallel build the terminal is shared, so the PTY
//! is put in `EXTPROC` mode: the user's terminal keeps editing lines and sending signals, and its
//! modes change only as the command changes the PTY's.
//!
//! This runs in the supervisor, with the privileges of the user.

use std::fs::File;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use nix::sys::termios::{
    LocalFlags, OutputFlags, SetArg, Termios, cfmakeraw, tcgetattr, tcsetattr,
};
use nix::unistd::{getpgrp, tcgetpgrp};

use super::message::{Channel, Message};

/// The modes that the user's terminal and the PTY start with.
#[derive(Clone)]
pub(super) struct Setup {
    pub outer: Termios,
    pub inner: Termios,
}

pub(super) struct TermiosSync {
    pub users: Arc<File>,
    pub master: Arc<OwnedFd>,
    pub channel: Arc<Channel>,
    pub initial: Termios,
    /// While we have changed the user's modes: what they were, and what we made them.
    pub change: Option<(Termios, Termios)>,
    pub paused: bool,
}

impl TermiosSync {
    pub fn follow(&mut self) {
        let (Ok(inner), Ok(now)) = (tcgetattr(&self.master), tcgetattr(&self.users)) else {
            return;
        };
        // Only our own changes are undone, as another run may be sharing the terminal.
        let before =
            self.change.as_ref().map_or(now.clone(), |(before, ours)| carry(&now, ours, before));
        // In the background, the terminal's modes are another job's.
        let foreground = in_foreground(&self.users);
        let mut wanted = before.clone();
        let active = foreground && !self.paused;
        if active && inner.local_flags.contains(LocalFlags::EXTPROC) {
            wanted = carry(&before, &self.initial, &inner);
            // The line's speed and framing are not the command's to set.
            wanted.control_flags = before.control_flags;
            // Mapping to upper case would turn filtered text into 8-bit controls.
            wanted.output_flags -= OutputFlags::OLCUC - before.output_flags;
            wanted.local_flags -= LocalFlags::EXTPROC | (LocalFlags::TOSTOP - before.local_flags);
        } else if active {
            cfmakeraw(&mut wanted);
        }
        let changed = !same(&wanted, &before);
        if changed && self.change.is_none() {
            self.channel.send(Message::TerminalChanged(true));
        }
        if foreground && !same(&wanted, &now) {
            let _ = tcsetattr(&self.users, SetArg::TCSANOW, &wanted);
        }
        if !changed && self.change.is_some() {
            self.channel.send(Message::TerminalChanged(false));
        }
        self.change = changed.then_some((before, wanted));
    }
}

/// `base`, changed wherever `to` differs from `from`.
fn carry(base: &Termios, from: &Termios, to: &Termios) -> Termios {
    let mut termios = base.clone();
    termios.input_flags = (base.input_flags - (from.input_flags - to.input_flags))
        | (to.input_flags - from.input_flags);
    termios.output_flags = (base.output_flags - (from.output_flags - to.output_flags))
        | (to.output_flags - from.output_flags);
    termios.control_flags = (base.control_flags - (from.control_flags - to.control_flags))
        | (to.control_flags - from.control_flags);
    termios.local_flags = (base.local_flags - (from.local_flags - to.local_flags))
        | (to.local_flags - from.local_flags);
    for (key, (from, to)) in
        termios.control_chars.iter_mut().zip(from.control_chars.iter().zip(to.control_chars))
    {
        *key = if *from == to { *key } else { to };
    }
    termios
}

fn same(one: &Termios, other: &Termios) -> bool {
    let parts = |all: &Termios| {
        (all.input_flags, all.output_flags, all.control_flags, all.local_flags, all.control_chars)
    };
    parts(one) == parts(other)
}

/// A terminal that does not control us has no background.
pub(super) fn in_foreground(terminal: &File) -> bool {
    tcgetpgrp(terminal).map_or(true, |group| group == getpgrp())
}
