//! Paths that a sandbox should not have. They count whether or not this host has them.

use std::collections::BTreeSet;
use std::fs;

use std::path::{Path, PathBuf};

use super::secret_files::pattern_for;
use super::{
    CREDENTIALS, Check, DEVICE, GIT, HIDING, HOME, KEPT_HOME, Linter, PATH, SOCKET, START_UP,
};
use crate::host::sensitive::{self, OBEYED_PLACES, PROGRAM_PLACES, SECRET_PLACES};
use crate::review::survey::Key;
use launcher::plan::Kind;

/// What the directories of `SECRET_PLACES` hold that is no secret.
const PUBLIC: [&str; 5] = ["known_hosts", "config", "ssh_config", "ssh_known_hosts", ".pub"];
#[rustfmt::skip]
const SERVICES: &[&str] = &[
    "/run/docker.sock", "/run/podman", "/run/containerd", "/run/crio", "/run/dbus", "/run/systemd",
    "/run/libvirt", "/run/snapd.socket", "/run/user", "/tmp/.X11-unix", "/var/lib/lxd",
    "/var/lib/incus", "~/.docker/run",
];
/// Nobody expects a file in these to last.
const SCRATCH: [&str; 3] = ["/tmp", "/var/tmp", "/dev/shm"];
const HARMLESS_DEVICES: [&str; 8] =
    ["null", "zero", "full", "random", "urandom", "tty", "dri", "nvidia"];

/// Whether `path` is one of the usual secrets, or in one.
pub(in crate::review) fn is_usual_secret(home: &Path, path: &Path) -> bool {
    let mut places = sensitive::places(SECRET_PLACES, home);
    pattern_for(path).is_some() || places.any(|place| path.starts_with(place))
}

pub(super) fn steers_git(path: &Path) -> bool {
    path.iter()
        .skip_while(|name| *name != ".git")
        .nth(1)
        .is_some_and(|name| name == "hooks" || name == "config")
}

impl Linter<'_> {
    pub(super) fn files(&mut self) {
        let Self { survey, .. } = *self;
        // The policy may be for a user other than the one who lints it.
        let granted = survey.rules_paths(&[Key::Read, Key::Write]);
        let named = granted.into_iter().filter_map(|path| {
            path.ancestors().find(|above| above.parent() == Some(Path::new("/home")))
        });
        let homes: BTreeSet<_> = named
            .chain([&*survey.caller.home, Path::new("/root"), Path::new("/home/anyone")])
            .collect();
        let homes = &homes;
        let listed = |list: &'static [&str]| {
            homes.iter().flat_map(move |home| sensitive::places(list, home))
        };
        let mut reaches = [&*survey.caller.home]
            .into_iter()
            .chain(homes.iter().copied())
            .map(|home| survey.reach(home).of_host());
        if let Some(home) = reaches.find(|home| home.read) {
            self.add(
                &HOME,
                format!("all of {} can be read", home.path.display()),
                survey.source(&home, Key::Read),
            );
        }
        let is_secret = |path: &Path| {
            !PUBLIC.iter().any(|end| path.as_os_str().as_encoded_bytes().ends_with(end.as_bytes()))
                || path.ends_with(".kube/config")
        };
        self.exposed(
            &CREDENTIALS,
            listed(SECRET_PLACES),
            Key::Read,
            "holds credentials, and can be read",
            is_secret,
        );
        self.exposed(
            &START_UP,
            listed(OBEYED_PLACES),
            Key::Write,
            "is obeyed outside the sandbox, and can be written",
            |_| true,
        );
        let search_path = survey.caller.search_path();
        let programs = listed(PROGRAM_PLACES)
            .chain(std::env::split_paths(&search_path).filter(|path| path.is_absolute()));
        self.exposed(
            &PATH,
            programs,
            Key::Write,
            "is where programs are looked for, and can be written",
            |_| true,
        );

        let bound = fs::read_to_string("/proc/net/unix").unwrap_or_default();
        let bound =
            bound.lines().filter_map(|line| Some(PathBuf::from(&line[line.find(" /")? + 1..])));
        // One that a rule names for connecting is meant, unless it is a known way to own the host.
        let is_meant = |path: &PathBuf| {
            survey.rules_over(path).any(|(place, key, _)| place == path && key == Key::Connect)
        };
        let sockets = listed(SERVICES)
            .chain(std::env::var_os("SSH_AUTH_SOCK").map(PathBuf::from))
            .chain(bound.filter(|path| !is_meant(path)));
        self.exposed(
            &SOCKET,
            sockets,
            Key::Read,
            "is where a service of the host listens, and is under a grant",
            |path| !path.is_file(),
        );
        let mut named = survey.rules_paths(&[Key::Write]);
        named.sort_unstable();
        for reach in named
            .into_iter()
            .filter(|path| steers_git(path))
            .map(|path| survey.reach_at(path).of_host())
            .filter(|reach| reach.write)
        {
            self.add(
                &GIT,
                format!("git obeys {} on the host, and it can be written", reach.path.display()),
                survey.source(&reach, Key::Write),
            );
        }
        self.each_grant();
        self.own_directories();
    }

    fn own_directories(&mut self) {
        let survey = self.survey;
        for rule in &survey.policy.private {
            let Some(found) = survey.caller.existing(&rule.value.path) else { continue };
            let is_scratch = SCRATCH.iter().any(|scratch| rule.value.path == Path::new(scratch));
            if !is_scratch
                && matches!(survey.node(&found.path), Some(Kind::Tmpfs { .. }))
                && fs::read_dir(&found.path).is_ok_and(|mut entries| entries.next().is_some())
            {
                let problem = "holds files; the command sees it empty, and its writes there vanish";
                self.add(&HIDING, format!("{} {problem}", found.path.display()), rule);
            }
        }
        if let Some(rule) = &survey.policy.home {
            let path = rule.value.path.display();
            self.add(
                &KEPT_HOME,
                format!("a run obeys the settings that the last left in {path}"),
                rule,
            );
        }
    }

    /// Reports each rule once that reaches one of `paths`, or a part of one.
    fn exposed(
        &mut self,
        check: &Check,
        paths: impl Iterator<Item = PathBuf>,
        key: Key,
        problem: &str,
        counts: impl Fn(&Path) -> bool,
    ) {
        let survey = self.survey;
        let paths: BTreeSet<_> = paths
            .filter_map(|path| Some(survey.caller.resolve(&path).ok()?.path.into_os_string()))
            .collect();
        let nodes = survey
            .prepared
            .plan
            .nodes
            .iter()
            .filter(|node| matches!(node.kind, Kind::Bind(_)))
            .map(|node| &*node.path);
        let parts = nodes.filter(|path| {
            path.ancestors().skip(1).any(|above| paths.contains(above.as_os_str())) && counts(path)
        });
        let mut places: Vec<_> = paths.iter().map(Path::new).chain(parts).collect();
        // An example that exists says more.
        places.sort_by_cached_key(|path| !path.exists());
        let mut told = BTreeSet::new();
        for reach in places.into_iter().map(|path| survey.reach_at(path).of_host()) {
            if if key == Key::Write { reach.write } else { reach.read } {
                let grant =
                    survey.rules_over(&reach.path).next().map(|(place, ..)| place.to_owned());
                if told.insert(grant) {
                    self.add(
                        check,
                        format!("{} {problem}", reach.path.display()),
                        survey.source(&reach, key),
                    );
                }
            }
        }
    }

    fn each_grant(&mut self) {
        let survey = self.survey;
        for node in &survey.prepared.plan.nodes {
            let Kind::Bind(host) = node.kind else { continue };
            let (path, reach) = (&node.path, || survey.reach_at(&node.path));
            if host.devices {
                let name = path.strip_prefix("/dev").unwrap_or(path).to_string_lossy();
                if !HARMLESS_DEVICES.iter().any(|start| {
                    name == *start || ["dri", "nvidia"].contains(start) && name.starts_with(start)
                }) {
                    self.add(
                        &DEVICE,
                        format!("the device {} can be opened", path.display()),
                        survey.source(&reach(), Key::Read),
                    );
                }
            }
        }
    }
}
