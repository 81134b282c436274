//! What a Plan lets the command do with a path, and which rule is behind that.

use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use super::survey::Key;
use super::{Source, Survey};
use crate::host::Resolved;
use crate::planner::{Home, PRIVATE_HOME, SOCKET_ABI, UNGRANTED};
use crate::policy::PathRule;
use crate::policy::syscalls::groups::UNIX_SOCKET;
use launcher::plan::{Execute, Kind};

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum Whose {
    /// Nothing is there.
    #[default]
    Nobodys,
    Hosts,
    /// In a directory that vanishes.
    Private,
    /// A file or directory that safe-cli makes.
    Furnished,
    Masked,
    /// A directory that can be passed through, and neither listed nor changed.
    Parent,
    /// An entry of a `Parent` that is not granted, or a path beneath one.
    Ungranted,
}

#[derive(Debug, Clone, Default)]
pub struct Reach {
    /// Free of links.
    pub path: PathBuf,
    pub whose: Whose,
    pub read: bool,
    pub write: bool,
    pub execute: bool,
    /// It can be mapped as code.
    pub load: bool,
    pub connect: bool,
    /// Device files there can be opened.
    pub devices: bool,
}

impl Reach {
    pub fn of_host(&self) -> Self {
        if self.whose == Whose::Hosts {
            self.clone()
        } else {
            Self { path: self.path.clone(), ..Self::default() }
        }
    }
}

impl Survey<'_> {
    /// Of the file that `path` names on the host.
    pub fn reach(&self, path: &Path) -> Reach {
        // The sandbox's own names lead elsewhere than the host's do.
        if path.starts_with(PRIVATE_HOME) || path.starts_with(UNGRANTED) {
            return self.reach_by_own_name(path);
        } else if let Some(target) = self.linked_from_kept_home(path) {
            return self.reach(&target);
        }
        let of_process: Vec<_> =
            path.strip_prefix("/proc").iter().flat_map(|rest| rest.iter()).collect();
        let is_stream = ["/dev/stdin", "/dev/stdout", "/dev/stderr", "/dev/ptmx"]
            .iter()
            .any(|own| path == *own)
            || path.starts_with("/dev/fd");
        let is_made = matches!(self.node(path), Some(Kind::File(_)));
        let from = |start: &Path, rest: &[&std::ffi::OsStr]| {
            self.reach(&start.join(PathBuf::from_iter(rest)))
        };
        match (&of_process[..], self.caller.resolve(path)) {
            ([_, link, rest @ ..], _) if *link == "root" => from(Path::new("/"), rest),
            ([_, link, rest @ ..], _) if *link == "cwd" => from(&self.prepared.plan.cwd, rest),
            ([first, ..], _) => {
                let reach = self.reach_at(path);
                Reach {
                    write: reach.write && (*first == "self" || *first == "thread-self"),
                    ..reach
                }
            }
            _ if is_stream => Reach {
                path: path.into(),
                whose: Whose::Furnished,
                read: true,
                write: true,
                ..Reach::default()
            },
            _ if is_made => self.reach_at(path),
            (_, Ok(found)) if self.has_way_to(&found) => self.reach_of(&found),
            (_, found) => {
                Reach { path: found.map_or(path.into(), |found| found.path), ..Reach::default() }
            }
        }
    }

    /// Where `path` leads once a run has made its links in a kept home. They are on the host, so
    /// the Plan lacks them.
    fn linked_from_kept_home(&self, path: &Path) -> Option<PathBuf> {
        let Home::Kept(kept, _) = &self.prepared.home else { return None };
        let (name, real) = (path.strip_prefix(kept).ok()?, self.caller.real_home());
        let is_linked = name.ancestors().any(|link| self.prepared.home_links.contains(link));
        (is_linked && !real.starts_with(kept)).then(|| real.join(name))
    }

    /// For a path that only the sandbox has, where the links are the Plan's.
    fn reach_by_own_name(&self, path: &Path) -> Reach {
        let (mut place, mut rest) = (PathBuf::new(), path.iter());
        while let Some(name) = rest.next() {
            if name == ".." {
                place.pop();
                return self.reach(&place.iter().chain(rest).collect::<PathBuf>());
            }
            place.push(name);
            if let Some(Kind::Link(target) | Kind::View { of: target, .. }) = self.node(&place) {
                return self.reach(&target.iter().chain(rest).collect::<PathBuf>());
            }
        }
        self.reach_at(&place)
    }

    fn has_way_to(&self, found: &Resolved) -> bool {
        let is_there = |place: &Path| match self.node(place) {
            Some(Kind::Mask(_) | Kind::Ungranted(_)) => false,
            Some(_) => true,
            None => self.reach_at(place).whose == Whose::Hosts,
        };
        found.links.iter().map(|link| &link.path).chain(&found.detours).all(|place| is_there(place))
    }

    /// Mounts do not stop writes to a FIFO or a device, and Landlock cannot take back a grant above.
    fn reach_of(&self, found: &Resolved) -> Reach {
        let mut reach = self.reach_at(&found.path);
        let Some(kind) = found
            .about
            .as_ref()
            .map(|about| about.file_type())
            .filter(|_| reach.whose == Whose::Hosts)
        else {
            return reach;
        };
        let is_device = kind.is_char_device() || kind.is_block_device();
        if is_device || kind.is_fifo() {
            let is_writable = |kind: &Kind| {
                matches!(kind, Kind::Tmpfs { .. }) || matches!(kind, Kind::Bind(host) if host.write)
            };
            reach.read = !is_device || reach.devices;
            reach.write = reach.read
                && found.path.ancestors().filter_map(|above| self.node(above)).any(is_writable);
        }
        reach
    }

    /// `path` is free of links.
    pub(super) fn reach_at(&self, path: &Path) -> Reach {
        let is_mount =
            |(_, kind): &(&Path, &Kind)| !matches!(kind, Kind::Directory | Kind::Link(_));
        let mut nodes =
            path.ancestors().filter_map(|above| Some((above, self.node(above)?))).filter(is_mount);
        let reach = |whose, write, execute| Reach {
            path: path.into(),
            whose,
            read: true,
            write,
            execute,
            load: execute,
            ..Reach::default()
        };
        let nothing = |whose| Reach { read: false, ..reach(whose, false, false) };
        match nodes.next() {
            Some((_, &Kind::Bind(host))) => {
                let (is_held, syscalls) = (self.abi() >= SOCKET_ABI, &self.policy.syscalls);
                let is_named = host.connect
                    || nodes.any(|(_, kind)| matches!(kind, Kind::Bind(above) if above.connect));
                Reach {
                    load: host.execute != Execute::No,
                    connect: if is_held {
                        !syscalls.denies(UNIX_SOCKET) && is_named
                    } else {
                        syscalls.allows(UNIX_SOCKET)
                    },
                    devices: host.devices,
                    ..reach(Whose::Hosts, host.write, host.execute == Execute::Run)
                }
            }
            Some((_, &Kind::Tmpfs { execute })) => reach(Whose::Private, true, execute),
            Some((_, &Kind::Proc { writable })) => reach(Whose::Furnished, writable, false),
            Some((_, Kind::Devpts)) => reach(Whose::Furnished, true, false),
            Some((at, Kind::File(_))) if at == path => match nodes.next() {
                Some((_, Kind::Tmpfs { .. })) => reach(Whose::Private, true, false),
                _ => reach(Whose::Furnished, false, false),
            },
            Some((_, Kind::Cgroup)) => reach(Whose::Furnished, false, false),
            Some((_, Kind::Scripts(_))) => reach(Whose::Furnished, false, true),
            Some((_, Kind::Mask(_))) => nothing(Whose::Masked),
            Some((_, Kind::Ungranted(_))) => nothing(Whose::Ungranted),
            Some((at, Kind::Parent | Kind::ParentMount | Kind::Unlisted(_))) if at == path => {
                nothing(Whose::Parent)
            }
            None if path.parent().is_none() && !self.prepared.plan.lists_root => {
                nothing(Whose::Parent)
            }
            _ if self.node(path) == Some(&Kind::Directory) || path.parent().is_none() => {
                reach(Whose::Furnished, false, false)
            }
            _ if self.node(path).is_some() => nothing(Whose::Furnished),
            _ => nothing(Whose::Nobodys),
        }
    }

    /// The rule that asks for a private home, whether or not a grant takes its place.
    pub(super) fn private_home_rule(&self) -> Option<&PathRule> {
        let names = [&*self.caller.home, Path::new(PRIVATE_HOME)];
        self.policy.private.iter().find(|rule| names.contains(&&*rule.value.path))
    }

    /// The rule that gives `reach` its access of this kind, or keeps that from it.
    pub(super) fn source(&self, reach: &Reach, key: Key) -> Source {
        let nearest = |keys: &[Key]| {
            self.rules_over(&reach.path)
                .find(|(_, key, _)| keys.contains(key))
                .map(|(_, key, rule)| (key, Source::from(rule)))
        };
        let of = |keys: &[Key], otherwise: &str| {
            nearest(keys).map_or_else(|| Source::ours(otherwise), |(_, source)| source)
        };
        if let Some(denied) = self.denial(&reach.path) {
            return denied.source.clone();
        }
        let grants = [Key::Read, Key::Write, Key::Connect, Key::Execute];
        match (reach.whose, key) {
            (Whose::Nobodys, _) => Source::ours("no rule grants it, or a link on the way to it"),
            (Whose::Ungranted, _) => Source::ours("no rule grants it"),
            (Whose::Parent, _) => {
                Source::ours("no rule grants it, so it can be entered, and not listed or changed")
            }
            (Whose::Masked, _) if !reach.path.starts_with("/proc") => {
                Source::ours("it is a FIFO that could not be kept read-only; grant it by name")
            }
            (Whose::Masked, _) => Source::ours("it shows facts about the whole host"),
            (Whose::Furnished, _) => Source::ours("the sandbox has its own, and not the host's"),
            (Whose::Private, _) if reach.path.starts_with(PRIVATE_HOME) => {
                self.private_home_rule().map(Source::from).unwrap_or_default()
            }
            (Whose::Private, _) => of(&[Key::Private], "it is in a private directory"),
            (_, Key::Write) if reach.write => of(
                &[Key::Write],
                "it is a writable worktree's repository, or a FIFO beneath a writable directory",
            ),
            (_, Key::Write) => match nearest(&[Key::Read, Key::Write]) {
                Some((Key::Read, read_only)) => read_only,
                Some(_) => Source::ours("kept read-only, as the host obeys it"),
                None => Source::ours("no rule makes it writable"),
            },
            (_, Key::Execute) if self.policy.execute.is_some() && reach.execute => {
                of(&[Key::Execute], "the command needs it to start")
            }
            (_, Key::Execute) if self.policy.execute.is_some() => {
                Source::ours("execution is limited, and it is not listed")
            }
            (_, Key::Connect) if reach.connect => of(
                &[Key::Connect],
                "below Landlock ABI 9, @unix-sockets opens every socket under a grant",
            ),
            (_, Key::Connect) => {
                Source::ours("no \"connect\" rule that this kernel can hold grants it")
            }
            _ => of(&grants, "the command, a listed program or git needs it"),
        }
    }
}
