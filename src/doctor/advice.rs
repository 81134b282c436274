//! What to do about a layer that failed.

use std::path::Path;

use nix::errno::Errno;

use launcher::Layer;

/// What each Landlock ABI added, and what holds in its place on an older kernel.
const LANDLOCK_FEATURES: [(u8, &str, &str); 7] = [
    (2, "refer", "renames and links across directories fail with EXDEV"),
    (3, "truncate", "read-only mounts hold it"),
    (4, "tcp", "the network namespace holds it"),
    (5, "device_ioctl", "only granted devices are visible"),
    (6, "scopes", "the pid and network namespaces hold signals and abstract sockets"),
    (
        9,
        "unix_sockets",
        "seccomp refuses named Unix sockets unless the policy allows @unix-sockets",
    ),
    (10, "udp", "the network namespace holds it"),
];

pub fn landlock_lacks(abi: u8) -> impl Iterator<Item = (&'static str, &'static str)> {
    let newer = LANDLOCK_FEATURES.into_iter().filter(move |(since, ..)| *since > abi);
    newer.map(|(_, name, instead)| (name, instead))
}

pub fn fix(layer: Layer, cause: Errno) -> Option<String> {
    advise(layer, cause, &|name| {
        Some(std::fs::read_to_string(Path::new("/proc/sys").join(name)).ok()?.trim().to_owned())
    })
}

fn advise(layer: Layer, cause: Errno, setting: &dyn Fn(&str) -> Option<String>) -> Option<String> {
    let is = |name, value: &str| setting(name).is_some_and(|found| found == value);
    let refused = matches!(cause, Errno::EPERM | Errno::EACCES);
    let text = match layer {
        Layer::Namespaces | Layer::Capabilities
            if refused && is("kernel/apparmor_restrict_unprivileged_userns", "1") =>
        {
            let binary = std::env::current_exe().unwrap_or_else(|_| "/usr/bin/safe-cli".into());
            return Some(format!(
                "AppArmor restricts user namespaces here; allow them for this one binary: put `abi <abi/4.0>, \
                 profile safe-cli \"{}\" flags=(unconfined) {{ userns, }}` in /etc/apparmor.d/safe-cli, \
                 and run `apparmor_parser -r /etc/apparmor.d/safe-cli`",
                binary.display()
            ));
        }
        Layer::Namespaces if refused && is("kernel/unprivileged_userns_clone", "0") => {
            "user namespaces are off; set the sysctl kernel.unprivileged_userns_clone=1"
        }
        Layer::Namespaces if cause == Errno::ENOSPC => {
            "the limit on namespaces is reached or is 0; raise the sysctl user.max_user_namespaces and its siblings"
        }
        Layer::Namespaces | Layer::Capabilities | Layer::Mounts | Layer::Proc
            if cause == Errno::ENOSYS =>
        {
            "this needs Linux 5.14 or later, and no outer seccomp filter that hides the new mount calls"
        }
        Layer::Namespaces if refused => {
            "an outer sandbox forbids new namespaces; in a container, use a seccomp profile that allows them; \
             in a systemd unit, list them in RestrictNamespaces= (docs/hosts.md has both)"
        }
        Layer::Capabilities if refused => {
            "a user namespace can be made here, but its capabilities cannot be used; in a container, use seccomp \
             and AppArmor profiles that allow mounts and sethostname; in a systemd unit, allow @mount (docs/hosts.md has both)"
        }
        Layer::Namespaces if cause == Errno::EINVAL => {
            "the kernel lacks this namespace; use one built with it"
        }
        Layer::Proc if refused => {
            "parts of /proc are masked here, so the kernel refuses a new one; unmask it \
             (Podman: --security-opt unmask=/proc/*; Docker: --security-opt systempaths=unconfined)"
        }
        Layer::Mounts if cause == Errno::ESTALE => {
            "the path was replaced or changed during the launch; try again"
        }
        Layer::Mounts if cause == Errno::EACCES => {
            "the sandbox has no capability over other users' files; check the permissions on the way there"
        }
        Layer::Landlock if matches!(cause, Errno::ENOSYS | Errno::EOPNOTSUPP | Errno::EPERM) => {
            "Landlock needs Linux 5.13 or later, `landlock` in the lsm= boot parameter, and no outer filter that blocks it"
        }
        Layer::Scratch => "set TMPDIR to a directory that you can write",
        Layer::Cgroup => {
            "safe-cli must run within the same delegated cgroup as the one that it is given"
        }
        Layer::Seccomp => {
            "the kernel needs CONFIG_SECCOMP_FILTER, and no outer filter that blocks seccomp"
        }
        Layer::Execute if cause == Errno::ENOENT => {
            "its interpreter or loader is hidden; check the policy's denies"
        }
        Layer::Execute if cause == Errno::ETXTBSY => {
            "another process is writing to it; try again when that is done"
        }
        _ => return None,
    };
    Some(text.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_namespace_without_capabilities_names_apparmor_only_where_it_restricts() {
        let with = |value: &'static str| {
            let setting = |name: &str| name.contains("apparmor").then(|| value.to_owned());
            advise(Layer::Capabilities, Errno::EPERM, &setting).unwrap()
        };
        assert!(with("1").contains("userns,") && with("1").contains("this one binary"));
        assert!(!with("0").contains("userns,"));
    }
}
