//! Where git on the host finds the system's and the user's settings.

use std::env;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use super::config::{self, Setting};
use crate::host::Caller;

pub(super) const USUAL_SYSTEM_CONFIG: &str = "/etc/gitconfig";

/// The system's config file, unless it is turned off.
pub(super) fn system_config(caller: &Caller) -> Option<PathBuf> {
    if env::var_os("GIT_CONFIG_NOSYSTEM").is_some_and(|value| config::is_true(value.as_bytes())) {
        return None;
    }
    let chosen = env::var_os("GIT_CONFIG_SYSTEM").map(PathBuf::from);
    Some(chosen.or_else(|| beside_git(caller)).unwrap_or(USUAL_SYSTEM_CONFIG.into()))
}

/// A git that is installed outside /usr usually has its system config under its own prefix.
fn beside_git(caller: &Caller) -> Option<PathBuf> {
    let list = caller.search_path();
    let git = caller.search_directories(&list).find_map(|bin| caller.existing(&bin.join("git")))?;
    let config = git.path.parent()?.parent()?.join("etc/gitconfig");
    caller.existing(&config).and(Some(config))
}

/// The user's config files, in the order that git reads them.
pub(super) fn global_configs(caller: &Caller) -> Vec<PathBuf> {
    match env::var_os("GIT_CONFIG_GLOBAL") {
        Some(chosen) if chosen.is_empty() => Vec::new(),
        Some(chosen) => vec![chosen.into()],
        None => vec![xdg_file(caller, "config"), caller.home.join(".gitconfig")],
    }
}

/// The files that git reads when no setting names another, each with that setting.
pub(super) fn default_files(caller: &Caller) -> [Setting; 2] {
    [("core.excludesfile", "ignore"), ("core.attributesfile", "attributes")].map(|(name, file)| {
        let value = xdg_file(caller, file).into_os_string().into_vec();
        Setting { name: name.into(), subsection: None, value }
    })
}

pub(super) fn xdg_file(caller: &Caller, name: &str) -> PathBuf {
    caller.directory("XDG_CONFIG_HOME", ".config").join(Path::new("git").join(name))
}

/// The settings that our own environment gives git. They win over every file.
pub(super) fn from_environment() -> Vec<Setting> {
    let variable = |name: &str| env::var_os(name).map(OsStringExt::into_vec);
    let count = env::var("GIT_CONFIG_COUNT").ok().and_then(|count| count.parse().ok());
    let numbered = (0..count.unwrap_or(0_usize)).map_while(|number| {
        let name = variable(&format!("GIT_CONFIG_KEY_{number}"))?;
        Setting::new(&name, variable(&format!("GIT_CONFIG_VALUE_{number}"))?)
    });
    let mut settings: Vec<_> = numbered.collect();
    settings.extend(parameters(&variable("GIT_CONFIG_PARAMETERS").unwrap_or_default()));
    let template = variable("GIT_TEMPLATE_DIR");
    settings.extend(template.and_then(|path| Setting::new(b"init.templatedir", path)));
    settings
}

/// `git -c` passes its settings on as shell words: `'name'='value'`, `'name'=` or `'name=value'`.
fn parameters(text: &[u8]) -> Vec<Setting> {
    let (mut settings, mut word, mut name) = (Vec::new(), Vec::new(), None);
    let (mut bytes, mut quoted, mut last) = (text.iter().chain(b" "), false, b' ');
    while let Some(&byte) = bytes.next() {
        match byte {
            b'\'' => quoted = !quoted,
            _ if quoted => word.push(byte),
            b'\\' => word.extend(bytes.next()),
            b'=' => name = Some(std::mem::take(&mut word)),
            _ => {
                settings.extend(match (name.take(), memchr::memchr(b'=', &word)) {
                    (Some(name), _) if last == b'=' => Setting::new(&name, "true"),
                    (Some(name), _) => Setting::new(&name, &*word),
                    (None, Some(at)) => Setting::new(&word[..at], &word[at + 1..]),
                    (None, None) => Setting::new(&word, "true"),
                });
                word.clear();
            }
        }
        last = byte;
    }
    settings
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_each_form_that_git_passes_on() {
        let read = parameters(br"'a.b'='it'\''s =' 'a.c'= 'a.d'='' 'a.e=f'");
        let expected = [("a.b", "it's ="), ("a.c", "true"), ("a.d", ""), ("a.e", "f")];
        assert_eq!(
            read,
            expected.map(|(name, value)| Setting::new(name.as_bytes(), value).unwrap())
        );
    }
}
