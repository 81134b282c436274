//! What is never put in a line that users paste: secrets, and writes to what the host runs or obeys.
//! The command chooses what it misses, so a hostile one could otherwise ask for these.

use std::collections::HashSet;
use std::env;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::lack::View;
use crate::host::Caller;

const SECRETS: &str = "~/.azure ~/.kube ~/.docker ~/.password-store ~/.terraform.d ~/.m2/settings.xml \
    ~/.gradle/gradle.properties ~/.config/gh ~/.config/gcloud ~/.config/rclone ~/.config/mise ~/.config/sops \
    ~/.config/google-chrome ~/.config/chromium ~/.config/safe-cli ~/.mozilla ~/.thunderbird ~/.pki \
    ~/.local/share/keyrings ~/.claude ~/.claude.json ~/.codex ~/.gemini ~/.gitconfig ~/.config/git/config \
    ~/.config/pip ~/.pip ~/.cache/huggingface/token /etc/shadow /etc/gshadow /etc/ssh /etc/ssl/private \
    /etc/pki/tls/private /etc/letsencrypt /run/secrets /run/credentials /run/user";
/// Files and directories that hold secrets wherever they are.
#[rustfmt::skip]
const SECRET_NAMES: &[&str] = &[
    ".ssh", ".gnupg", ".aws", ".netrc", "_netrc", ".npmrc", ".pypirc", ".pgpass", ".my.cnf",
    ".git-credentials", ".vault-token", ".env", ".envrc", ".secrets", ".credentials.json",
    "credentials", "credentials.json", "credentials.toml", "auth.json", "token", "token.json",
    "secrets.json", "secrets.yaml", "secrets.yml", "secrets.toml", "terraform.tfstate", "id_rsa",
    "id_dsa", "id_ecdsa", "id_ed25519",
];
const SECRET_ENDINGS: [&str; 7] =
    [".key", ".p12", ".pfx", ".kdbx", ".keytab", "key.pem", "_history"];
/// Source trees have directories of these names.
const ONLY_AS_FILES: [&str; 4] = [".env", "credentials", "token", ".envrc"];
const OBEYED: &str = "~/.bashrc ~/.bash_profile ~/.bash_login ~/.bash_logout ~/.bash_aliases ~/.profile \
    ~/.zshrc ~/.zshenv ~/.zprofile ~/.xinitrc ~/.xprofile ~/.vimrc ~/.vim ~/.emacs.d ~/.tmux.conf \
    ~/.config/git ~/.config/fish ~/.config/nvim ~/.config/autostart ~/.config/systemd ~/.config/environment.d \
    ~/.local/share/systemd ~/.local/lib ~/.local/bin ~/bin ~/.cargo/bin ~/.cargo/config.toml ~/.cargo/env \
    ~/.rustup ~/.nvm ~/.pyenv ~/.oh-my-zsh /boot /dev /etc /run /sys /usr/bin /usr/sbin /usr/lib /usr/lib64 \
    /usr/libexec /usr/share /usr/include /usr/local/bin /usr/local/sbin /usr/local/lib /var/spool /var/lib/dpkg";
/// A search of a directory ends after this many entries, which it takes level by level.
const MAX_ENTRIES: usize = 20_000;

fn listed(list: &'static str, caller: &Caller) -> impl Iterator<Item = PathBuf> {
    list.split_whitespace().map(|name| caller.real_home().join(name.trim_start_matches("~/")))
}

/// The usual places of secrets, with where they lead: a dotfile manager leaves links there.
pub(super) fn secret_places(caller: &Caller) -> HashSet<PathBuf> {
    let at_home = SECRET_NAMES.iter().map(|name| caller.real_home().join(name));
    let mut places = HashSet::new();
    for place in listed(SECRETS, caller).chain(at_home) {
        places.extend(caller.existing(&place).map(|found| found.path));
        places.insert(place);
    }
    places
}

/// Whether `path` is one of the usual secrets or in one, or a setting that not all can read.
pub(super) fn is_secret(path: &Path, view: &View) -> bool {
    let is_closed = |path: &Path| {
        path.starts_with("/etc") && path.metadata().is_ok_and(|file| file.mode() & 0o004 == 0)
    };
    path.ancestors().any(|up| view.secrets.contains(up) || has_secret_name(up) || is_closed(up))
}

fn has_secret_name(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let is_sample = ["example", "sample", "template", "dist"].iter().any(|end| name.ends_with(end));
    if SECRET_NAMES.contains(&&*name) {
        return !(ONLY_AS_FILES.contains(&&*name) && path.is_dir());
    }
    let is_like_one = name.starts_with(".env.") && !is_sample
        || SECRET_ENDINGS.iter().any(|end| name.ends_with(end));
    is_like_one && !path.is_dir()
}

/// Whether a write to `path` could change what the host runs outside the sandbox.
pub(super) fn is_obeyed(path: &Path, caller: &Caller) -> bool {
    let search_path = caller.search_path();
    let programs = env::split_paths(&search_path).filter(|directory| directory.is_absolute());
    // A project's own environment is on PATH while it is active.
    let programs = programs
        .filter(|directory| caller.cwd.as_ref().is_none_or(|cwd| !directory.starts_with(cwd)));
    listed(OBEYED, caller)
        .chain(programs)
        .any(|place| path.starts_with(&place) || place.starts_with(path))
}

/// What a grant of a directory would show besides what was asked for.
#[derive(Default)]
pub(super) struct Contents {
    pub secrets: Vec<PathBuf>,
    /// It has a file that only its owner can read.
    pub has_private_file: bool,
}

pub(super) fn search(directory: &Path, caller: &Caller) -> Contents {
    let known =
        listed(SECRETS, caller).filter(|place| place.starts_with(directory) && place.exists());
    let mut contents = Contents { secrets: known.collect(), ..Contents::default() };
    let (mut directories, mut next, mut count) = (vec![directory.to_owned()], 0, 0);
    while let Some(directory) = directories.get(next).cloned().filter(|_| count < MAX_ENTRIES) {
        next += 1;
        for entry in fs::read_dir(directory).into_iter().flatten().flatten().take(MAX_ENTRIES) {
            count += 1;
            let (path, Ok(metadata)) = (entry.path(), entry.metadata()) else { continue };
            if metadata.is_symlink() || contents.secrets.contains(&path) {
                continue;
            }
            contents.has_private_file |= metadata.mode() & 0o044 == 0 && metadata.len() > 0;
            if has_secret_name(&path) {
                contents.secrets.push(path);
            } else if metadata.is_dir() && !path.ends_with(".git") && !super::scope::is_store(&path)
            {
                directories.push(path);
            }
        }
    }
    contents.secrets.sort();
    contents
}
