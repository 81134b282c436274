//! The command lines of Podman and Docker.

use std::fs;
use std::io::Write;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use nix::sys::resource::{Resource, getrlimit};
use nix::unistd::{getegid, geteuid};
use sha2::{Digest, Sha256};

use super::layout::{CONTROL_SOCKET, Layout, PROGRAM};
use super::{CONTAINER_INIT, Error};
use crate::host::Caller;
use launcher::plan::HOSTNAME;

const COMMON: [&str; 11] = [
    "run",
    "--rm",
    "--pull=never",
    "--network=none",
    "--read-only",
    "--cap-drop=all",
    "--security-opt=no-new-privileges",
    // Otherwise SELinux wants every granted file relabelled.
    "--security-opt=label=disable",
    "--log-driver=none",
    "--init=false",
    "--workdir=/",
];

/// What an engine needs to find its daemon, its settings, its storage and its helpers. It gets no
/// other variable, since its processes outlive ours and its logs can record them.
const VARIABLES: [&str; 23] = [
    "PATH",
    "HOME",
    "USER",
    "LOGNAME",
    "TMPDIR",
    "XDG_CONFIG_HOME",
    "XDG_DATA_HOME",
    "XDG_RUNTIME_DIR",
    "DBUS_SESSION_BUS_ADDRESS",
    "DOCKER_API_VERSION",
    "DOCKER_CERT_PATH",
    "DOCKER_CONFIG",
    "DOCKER_CONTEXT",
    "DOCKER_HOST",
    "DOCKER_TLS",
    "DOCKER_TLS_VERIFY",
    "CONTAINER_CONNECTION",
    "CONTAINER_HOST",
    "CONTAINERS_CONF",
    "CONTAINERS_CONF_OVERRIDE",
    "CONTAINERS_STORAGE_CONF",
    "STORAGE_DRIVER",
    "STORAGE_OPTS",
];

pub struct Engine {
    program: PathBuf,
    is_podman: bool,
    has_runc: bool,
}

impl Engine {
    /// The chosen name or path, or else the first of the two on `PATH`.
    pub fn find(caller: &Caller, chosen: Option<&Path>) -> Result<Self, Error> {
        let search_path = caller.search_path();
        let on_path = |name: &Path| {
            caller
                .search_directories(&search_path)
                .map(|directory| directory.join(name))
                .find(|path| path.is_file())
        };
        let program = match chosen {
            Some(path) if path.components().count() > 1 => {
                caller.absolute(path).ok().filter(|path| path.is_file())
            }
            Some(name) => on_path(name),
            None => on_path("podman".as_ref()).or_else(|| on_path("docker".as_ref())),
        };
        let name = chosen.map_or("podman or docker".into(), |chosen| chosen.display().to_string());
        let program = program.ok_or_else(|| {
            Error(format!(
                "there is no {name} for the container tier; install it, or use the OS tier"
            ))
        })?;
        let is_podman = program.canonicalize().is_ok_and(|real| {
            real.file_name().is_some_and(|name| name.to_string_lossy().contains("podman"))
        });
        Ok(Self {
            program,
            is_podman,
            has_runc: on_path("runc".as_ref())
                .or_else(|| on_path("/usr/sbin/runc".as_ref()))
                .is_some(),
        })
    }

    pub fn program(&self) -> &Path {
        &self.program
    }

    fn command(&self) -> Command {
        let mut command = Command::new(&self.program);
        command.env_clear();
        command.envs(VARIABLES.iter().filter_map(|name| Some((name, std::env::var_os(name)?))));
        command
    }

    pub(super) fn run(&self, layout: &Layout, scratch: &Path) -> Result<Command, Error> {
        let mut command = self.command();
        // crun refuses some hosts' cgroup layouts.
        command.args((self.is_podman && self.has_runc).then_some("--runtime=runc"));
        command.args(COMMON).arg(format!("--hostname={HOSTNAME}")).args(&layout.flags);
        // An engine's own defaults can be above what it is allowed to set.
        for (name, resource) in
            [("nofile", Resource::RLIMIT_NOFILE), ("nproc", Resource::RLIMIT_NPROC)]
        {
            let most = getrlimit(resource).map_or(1024, |(_, hard)| hard.min(1 << 20));
            command.arg(format!("--ulimit={name}={most}:{most}"));
        }
        command.arg(format!("--user={}:{}", geteuid(), getegid()));
        if self.is_podman {
            command.args([
                "--no-hosts",
                "--passwd=false",
                "--read-only-tmpfs=false",
                "--http-proxy=false",
                "--env-host=false",
            ]);
            command.args((!geteuid().is_root()).then_some("--userns=keep-id"));
            command.arg("--rootfs").arg(directory(layout, scratch)?);
        } else {
            command.arg(self.image(layout)?);
        }
        command.args([PROGRAM, CONTAINER_INIT, CONTROL_SOCKET]);
        Ok(command)
    }

    /// Docker starts only from an image. Ours has no file, and is made once for each set of links.
    fn image(&self, layout: &Layout) -> Result<String, Error> {
        let mut archive = tar::Builder::new(Vec::new());
        for (path, target) in &layout.skeleton {
            let (mut header, path) =
                (tar::Header::new_gnu(), path.strip_prefix("/").unwrap_or(path));
            header.set_entry_type(if target.is_some() {
                tar::EntryType::Symlink
            } else {
                tar::EntryType::Directory
            });
            header.set_mode(0o755);
            header.set_size(0);
            match target {
                Some(target) => archive.append_link(&mut header, path, target),
                None => archive.append_data(&mut header, path, std::io::empty()),
            }?;
        }
        let archive = archive.into_inner()?;
        let name =
            format!("localhost/safe-cli-root:{}", hex::encode(&Sha256::digest(&archive)[..12]));
        let quiet = |args: &[&str]| {
            self.command()
                .args(args)
                .stdin(Stdio::piped())
                .stdout(Stdio::null())
                .stderr(Stdio::piped())
                .spawn()
        };
        if !quiet(&["image", "inspect", &name])?.wait_with_output()?.status.success() {
            let mut import = quiet(&["import", "-", &name])?;
            let _ = import.stdin.take().map(|mut input| input.write_all(&archive));
            let ended = import.wait_with_output()?;
            ended.status.success().then_some(()).ok_or_else(|| self.failure(&ended.stderr))?;
        }
        Ok(name)
    }

    /// The engine has seen no prompt and no key, so its words can be shown.
    pub(super) fn failure(&self, said: &[u8]) -> Error {
        let said = String::from_utf8_lossy(said);
        let last: String = said
            .lines()
            .rfind(|line| !line.trim().is_empty() && !line.contains("--help"))
            .unwrap_or("it said nothing")
            .chars()
            .take(400)
            .collect();
        Error(format!(
            "{} did not start a container: {last}; mend that, or use the OS tier",
            self.program.display()
        ))
    }
}

fn directory(layout: &Layout, scratch: &Path) -> std::io::Result<PathBuf> {
    let root = scratch.join("root");
    fs::create_dir(&root)?;
    for (path, target) in &layout.skeleton {
        let place = root.join(path.strip_prefix("/").unwrap_or(path));
        target.as_ref().map_or_else(|| fs::create_dir(&place), |target| symlink(target, &place))?;
    }
    // Podman puts a file there. Made by rootless Podman, the directory would not be ours to empty.
    fs::create_dir_all(root.join("run")).and(Ok(root))
}
