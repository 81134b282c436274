//! The usual names and places of secrets, and of files that the host obeys.
//!
//! A name is whole, or has a `*` at one end. A place is absolute, or starts with `~/`.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

/// The names of directories that hold credentials.
#[rustfmt::skip]
pub const CREDENTIAL_DIRECTORIES: &[&str] = &[
    ".ssh", ".aws", ".azure", ".gnupg", ".kube", ".secrets", ".terraform",
];

/// The names of files that hold passwords or tokens.
#[rustfmt::skip]
pub const CREDENTIAL_FILES: &[&str] = &[
    ".env", ".env.*", "*.env", ".envrc", ".dev.vars", ".secrets",
    ".netrc", "_netrc", ".npmrc", ".pypirc", ".pgpass", ".my.cnf", ".git-credentials", ".htpasswd",
    ".vault-token", ".dockercfg", "kubeconfig",
    "credentials", "credentials.json", "credentials.toml", ".credentials.json",
    "secrets.json", "secrets.toml", "secrets.yaml", "secrets.yml",
    "*.tfstate", "*.tfstate.backup", "*.tfvars",
];

/// The names of files that hold keys. Certificates can have these names too.
#[rustfmt::skip]
pub const KEYS: &[&str] = &[
    "*.pem", "*.key", "*.p12", "*.pfx", "*.p8", "*.jks", "*.keystore", "*.keytab", "*.ppk",
    "*.kdbx",
    "id_rsa", "id_dsa", "id_ecdsa", "id_ed25519",
];

/// The names of files that show the form of a file of credentials, and have none.
#[rustfmt::skip]
pub const TEMPLATES: &[&str] = &[
    "*.example", "*.sample", "*.template", "*.dist", "example.*", "sample.*",
];

/// Where programs keep their credentials.
#[rustfmt::skip]
pub const SECRET_PLACES: &[&str] = &[
    "~/.ssh", "~/.gnupg", "~/.pki", "~/.password-store", "~/.local/share/keyrings",
    "~/.config/sops", "~/.vault-token", "~/.netrc", "~/.pgpass",
    "~/.aws", "~/.azure", "~/.config/gcloud", "~/.config/rclone", "~/.kube",
    "~/.docker/config.json", "~/.terraform.d/credentials.tfrc.json",
    "~/.git-credentials", "~/.config/git/credentials", "~/.config/gh",
    "~/.npmrc", "~/.pypirc", "~/.cargo/credentials", "~/.cargo/credentials.toml",
    "~/.m2/settings.xml", "~/.gradle/gradle.properties", "~/.cache/huggingface/token",
    "~/.claude/.credentials.json", "~/.codex/auth.json", "~/.gemini/oauth_creds.json",
    "~/.local/share/opencode/auth.json",
    "~/.config/google-chrome", "~/.config/chromium", "~/.mozilla", "~/.thunderbird",
    "~/.bash_history", "~/.zsh_history",
    "/etc/shadow", "/etc/gshadow", "/etc/ssh", "/etc/ssl/private", "/etc/pki/tls/private",
    "/etc/letsencrypt", "/run/secrets", "/run/credentials",
];

/// Settings, start-up files and libraries that programs outside the sandbox obey.
#[rustfmt::skip]
pub const OBEYED_PLACES: &[&str] = &[
    "~/.bashrc", "~/.bash_profile", "~/.bash_login", "~/.bash_logout", "~/.bash_aliases",
    "~/.profile", "~/.zshrc", "~/.zshenv", "~/.zprofile", "~/.oh-my-zsh", "~/.config/fish",
    "~/.xinitrc", "~/.xprofile", "~/.config/autostart", "~/.config/environment.d",
    "~/.config/systemd", "~/.local/share/systemd",
    "~/.vimrc", "~/.vim", "~/.config/nvim", "~/.emacs.d", "~/.tmux.conf",
    "~/.ssh", "~/.gitconfig", "~/.config/git", "~/.claude/settings.json", "~/.codex/config.toml",
    "~/.cargo/config.toml", "~/.cargo/env", "~/.rustup", "~/.nvm", "~/.pyenv", "~/.local/lib",
    "/boot", "/etc", "/sys", "/usr/include", "/usr/lib", "/usr/lib64", "/usr/libexec", "/usr/share",
    "/usr/local/lib", "/var/lib/dpkg", "/var/spool/cron",
];

/// Directories that are on many a `PATH`, whether or not they are on the caller's.
#[rustfmt::skip]
pub const PROGRAM_PLACES: &[&str] = &[
    "~/bin", "~/.local/bin", "~/.cargo/bin",
    "/usr/bin", "/usr/sbin", "/usr/local/bin", "/usr/local/sbin",
];

/// The paths of `list` for the user whose home is `home`.
pub fn places(list: &[&str], home: &Path) -> impl Iterator<Item = PathBuf> {
    list.iter().map(|place| home.join(place.strip_prefix("~/").unwrap_or(place)))
}

/// The first entry of `list` that matches `name`.
pub fn find<'a>(list: &[&'a str], name: &OsStr) -> Option<&'a str> {
    let name = name.as_encoded_bytes();
    list.iter().copied().find(|entry| match entry.as_bytes() {
        [b'*', suffix @ ..] => name.ends_with(suffix),
        [prefix @ .., b'*'] => name.starts_with(prefix),
        whole => name == whole,
    })
}

pub fn is_in(list: &[&str], name: &OsStr) -> bool {
    find(list, name).is_some()
}

/// The entry of `CREDENTIAL_FILES` or `KEYS` by which a file of this name is taken for a secret.
pub fn secret_file(name: &OsStr) -> Option<&'static str> {
    // Every Go toolchain keeps its defaults in a `go.env`.
    let is_public = is_in(TEMPLATES, name) || name == "go.env";
    find(CREDENTIAL_FILES, name).filter(|_| !is_public).or_else(|| find(KEYS, name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_known_by_its_whole_name_its_start_or_its_end() {
        for (name, entry) in [
            (".env", Some(".env")),
            (".env.local", Some(".env.*")),
            ("production.env", Some("*.env")),
            ("example.key", Some("*.key")),
            (".env.example", None),
            ("go.env", None),
            ("id_rsa.pub", None),
            ("credentials.rs", None),
        ] {
            assert_eq!(secret_file(name.as_ref()), entry, "{name}");
        }
    }
}
