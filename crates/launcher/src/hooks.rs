//! Switches that take a layer out, so that tests can show what the others enforce alone.
//! Without the `test-hooks` feature they are constants.

#[cfg(all(feature = "test-hooks", not(debug_assertions)))]
compile_error!("`test-hooks` weakens the sandbox and cannot be part of a release build");

fn setting(name: &str) -> Option<String> {
    if cfg!(feature = "test-hooks") { std::env::var(name).ok() } else { None }
}

/// Whether `mounts`, `landlock`, `seccomp` or `network` is taken out.
pub fn without(layer: &str) -> bool {
    setting("SAFE_CLI_TEST_WITHOUT").is_some_and(|value| value == layer)
}

/// In a test's own user namespace, root's files are nobody's.
pub fn is_root(uid: u32) -> bool {
    uid == 0 || uid == 65534 && setting("SAFE_CLI_TEST_ROOT_IS_NOBODY").is_some()
}

pub fn crash_if_asked() {
    assert!(setting("SAFE_CLI_TEST_CRASH").is_none());
}

/// Kills the supervisor when a directory of an overlay is empty, and its replacement not in place.
pub fn kill_during_rebuild_if_asked() {
    if setting("SAFE_CLI_TEST_KILL_DURING_REBUILD").is_some() {
        let _ = nix::sys::signal::raise(nix::sys::signal::Signal::SIGKILL);
    }
}

/// How long a prepared sandbox waits.
pub fn idle() -> Option<std::time::Duration> {
    setting("SAFE_CLI_TEST_IDLE_MS")?.parse().ok().map(std::time::Duration::from_millis)
}

pub fn landlock_abi_cap() -> Option<u8> {
    setting("SAFE_CLI_TEST_LANDLOCK_ABI")?.parse().ok()
}
