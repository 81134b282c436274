//! Where a report or a patch goes. The command may be able to write there, so it replaces whatever has
//! its name, through a directory that was opened before the run.

use std::ffi::OsString;
use std::fs::{self, File, Permissions};
use std::io::{self, Read};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use nix::errno::Errno;
use nix::fcntl::{
    AT_FDCWD, FcntlArg, OFlag, OpenHow, ResolveFlag, fcntl, openat, openat2, renameat,
};
use nix::sys::stat::Mode;
use nix::unistd::{AccessFlags, UnlinkatFlags, access, unlinkat};

use crate::host::{self, Caller, Resolved};

pub enum Destination {
    /// A name such as `/dev/stderr` or `/dev/fd/3`, which no command can have made.
    Stream(File, PathBuf),
    File {
        directory: Resolved,
        handle: OwnedFd,
        name: OsString,
    },
}

impl Destination {
    pub fn open(caller: &Caller, path: &Path) -> io::Result<Self> {
        let path = caller.absolute(path)?;
        let (parent, name) = path.parent().zip(path.file_name()).ok_or(Errno::EISDIR)?;
        if ["/dev", "/dev/fd", "/proc/self/fd"].iter().any(|streams| parent == Path::new(streams)) {
            return File::options()
                .append(true)
                .open(&path)
                .map(|stream| Self::Stream(stream, path.clone()));
        }
        let directory = caller.resolve(parent)?;
        if directory.path.join(name).symlink_metadata().is_ok_and(|about| about.is_dir()) {
            return Err(Errno::EISDIR.into());
        }
        let how = OpenHow::new().flags(OFlag::O_PATH | OFlag::O_DIRECTORY | OFlag::O_CLOEXEC);
        let handle =
            openat2(AT_FDCWD, &directory.path, how.resolve(ResolveFlag::RESOLVE_NO_SYMLINKS))?;
        access(&directory.path, AccessFlags::W_OK)?;
        Ok(Self::File { directory, handle, name: name.into() })
    }

    pub fn directory(&self) -> Option<Resolved> {
        if let Self::File { directory, .. } = self { Some(directory.clone()) } else { None }
    }

    pub fn path(&self) -> PathBuf {
        match self {
            Self::Stream(_, path) => path.clone(),
            Self::File { directory, name, .. } => directory.path.join(name),
        }
    }

    /// `patient` says whether a stream's reader is waited for.
    pub fn write(self, report: &impl serde::Serialize, patient: bool) -> io::Result<()> {
        self.write_from((serde_json::to_string(report)? + "\n").as_bytes(), patient)
    }

    pub fn write_from(self, mut text: impl Read, patient: bool) -> io::Result<()> {
        let (handle, name) = match self {
            Self::Stream(stream, _) if !patient && !host::takes_writes(&stream) => return Ok(()),
            Self::Stream(mut stream, _) => {
                // A program's socket no longer kills us by closing, so that we still reap init.
                fcntl(&stream, FcntlArg::F_SETFL(OFlag::O_APPEND))?;
                return io::copy(&mut text, &mut stream).map(drop);
            }
            Self::File { handle, name, .. } => (handle, name),
        };
        let now = UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos();
        let draft = format!(".safe-cli-report-{}-{now}", std::process::id());
        let flags = OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL | OFlag::O_CLOEXEC;
        let create = || openat(&handle, &*draft, flags, Mode::from_bits_truncate(0o666));
        let mut file = File::from(create().or_else(|error| {
            // The command may have locked the directory, to keep a report of its own there.
            let directory = format!("/proc/self/fd/{}", handle.as_raw_fd());
            let mode = fs::metadata(&directory)
                .ok()
                .filter(|_| error == Errno::EACCES)
                .ok_or(error)?
                .mode();
            fs::set_permissions(directory, Permissions::from_mode(mode | 0o700))
                .or(Err(error))
                .and_then(|()| create())
        })?);
        let written = io::copy(&mut text, &mut file)
            .and_then(|_| Ok(renameat(&handle, &*draft, &handle, &*name)?));
        written.inspect_err(|_| _ = unlinkat(&handle, &*draft, UnlinkatFlags::NoRemoveDir))
    }
}
