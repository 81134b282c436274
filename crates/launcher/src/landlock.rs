//! The Landlock ruleset: it enforces the grants a second time, independently of the mounts.
//!
//! Init builds the ruleset and is not bound by it. Its child enforces it, in `command.rs`.

use std::os::fd::{AsFd, OwnedFd};

use landlock::{
    ABI, Access, AccessFs, AccessNet, BitFlags, CompatLevel, Compatible, PathBeneath, Ruleset,
    RulesetAttr, RulesetCreated, RulesetCreatedAttr, RulesetError, Scope, make_bitflags,
};
use nix::errno::Errno;
use nix::fcntl::OFlag;

use super::error::{Context, Error, Layer};
use crate::plan::{Execute, Kind};
use crate::{hooks, sys};

type Rights = BitFlags<AccessFs>;

const READ: Rights = make_bitflags!(AccessFs::{ReadFile | ReadDir});
const OVERWRITE: Rights = make_bitflags!(AccessFs::{WriteFile | Truncate});
const RESHAPE: Rights = make_bitflags!(AccessFs::{
    RemoveDir | RemoveFile | MakeDir | MakeReg | MakeSock | MakeFifo | MakeSym | Refer
});

/// The highest ABI for which a ruleset can really be made. Some kernels claim more than they have.
pub fn usable_abi() -> Result<u8, Error> {
    let claimed = sys::landlock_version().during(Layer::Landlock, "asking for Landlock")?;
    let highest =
        (ABI::from(claimed as i32) as u8).min(hooks::landlock_abi_cap().unwrap_or(u8::MAX));
    // Any other failure, such as a lack of memory, must not lead to a weaker ruleset.
    let mut tried = (1..=highest).rev().map(|abi| Rules::new(abi, false).and(Ok(abi)));
    let usable = tried.find(|made| !matches!(made, Err(Errno::EINVAL | Errno::E2BIG)));
    usable.unwrap_or(Err(Errno::EOPNOTSUPP)).during(Layer::Landlock, "creating a Landlock ruleset")
}

pub struct Rules {
    ruleset: RulesetCreated,
    abi: ABI,
}

impl Rules {
    /// Handles every right and scope of `abi`, so that what no rule grants is denied. Landlock can
    /// only grant ports one by one, so with a loopback they are left to the network namespace.
    pub fn new(abi: u8, loopback: bool) -> nix::Result<Self> {
        let abi = ABI::from(i32::from(abi));
        let create = || {
            let mut ruleset = Ruleset::default()
                .set_compatibility(CompatLevel::HardRequirement)
                .handle_access(AccessFs::from_all(abi))?;
            if !loopback && !AccessNet::from_all(abi).is_empty() {
                ruleset = ruleset.handle_access(AccessNet::from_all(abi))?;
            }
            if !Scope::from_all(abi).is_empty() {
                ruleset = ruleset.scope(Scope::from_all(abi))?;
            }
            ruleset.create()
        };
        Ok(Self { ruleset: create().map_err(errno)?, abi })
    }

    pub fn grant(&mut self, place: impl AsFd, kind: &Kind) -> nix::Result<()> {
        let when = |granted: bool, rights: Rights| if granted { rights } else { Rights::EMPTY };
        let rights = match *kind {
            Kind::Bind(host) => {
                READ | when(host.write, OVERWRITE | RESHAPE)
                    | when(host.write && host.devices, AccessFs::IoctlDev.into())
                    | when(host.connect, AccessFs::ResolveUnix.into())
                    | when(host.execute == Execute::Run, AccessFs::Execute.into())
            }
            Kind::Tmpfs { execute } => {
                READ | OVERWRITE | RESHAPE | when(execute, AccessFs::Execute.into())
            }
            Kind::Proc { writable } => READ | when(writable, OVERWRITE),
            Kind::Devpts => READ | OVERWRITE | AccessFs::IoctlDev,
            Kind::File(_) | Kind::Cgroup => READ,
            Kind::Scripts(_) => READ | AccessFs::Execute,
            Kind::Directory | Kind::Parent | Kind::ParentMount | Kind::Link(_) => return Ok(()),
            Kind::Unlisted(_) | Kind::Ungranted(_) | Kind::Mask(_) | Kind::View { .. } => {
                return Ok(());
            }
        };
        let file =
            matches!(kind, Kind::File(_)) || matches!(kind, Kind::Bind(host) if !host.directory);
        self.add(place, rights, file)
    }

    /// Lets a directory and all beneath it be listed, as far as their modes allow.
    pub fn grant_listing(&mut self, directory: impl AsFd) -> nix::Result<()> {
        self.add(directory, AccessFs::ReadDir.into(), false)
    }

    /// Lets `/dev/fd/N` reopen a file that the command was handed, in the mode that it has it.
    pub fn grant_reopening(&mut self, file: impl AsFd, mode: OFlag) -> nix::Result<()> {
        let rights = match mode & OFlag::O_ACCMODE {
            OFlag::O_RDONLY => READ,
            OFlag::O_WRONLY => OVERWRITE,
            _ => READ | OVERWRITE,
        };
        self.add(file, rights, true)
    }

    fn add(&mut self, place: impl AsFd, rights: Rights, file: bool) -> nix::Result<()> {
        let known = if file { AccessFs::from_file(self.abi) } else { AccessFs::from_all(self.abi) };
        (&mut self.ruleset)
            .add_rule(PathBeneath::new(place, rights & known))
            .map(drop)
            .map_err(errno)
    }

    pub fn finish(self) -> nix::Result<OwnedFd> {
        Option::from(self.ruleset).ok_or(Errno::EOPNOTSUPP)
    }
}

fn errno(error: RulesetError) -> Errno {
    Errno::from_raw(*landlock::Errno::from(error))
}
