//! The user's git config, as the sandbox gets it: every setting that decides what is committed,
//! checked out or merged, and none that is there to hold a secret. Where one cannot be carried
//! over, git fails.

mod local;

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::config::{self, MAX_INCLUDE_DEPTH, Setting};
use super::keys::{self, Carry};
use super::repository::Repository;
use super::visibility::{View, failing_command};
use super::{Error, user};
use crate::host::{self, Caller};
use crate::planner::deny::Denies;
use crate::planner::{Environment, Tree};
use launcher::plan::Kind;

/// The filtered copy of the system's config.
pub(in crate::planner) const SYSTEM_CONFIG: &str = "/.safe-cli/git/system";

/// Stands for a path that does not exist on the host.
const ABSENT: &str = "/.safe-cli/git/absent";

/// The variables that take the place of a setting.
const VARIABLES: [&str; 12] = [
    "EMAIL",
    "GIT_ATTR_NOSYSTEM",
    "GIT_AUTHOR_DATE",
    "GIT_AUTHOR_EMAIL",
    "GIT_AUTHOR_NAME",
    "GIT_COMMITTER_DATE",
    "GIT_COMMITTER_EMAIL",
    "GIT_COMMITTER_NAME",
    "GIT_CONFIG_NOSYSTEM",
    "GIT_DEFAULT_HASH",
    "GIT_DEFAULT_REF_FORMAT",
    "GIT_LFS_SKIP_SMUDGE",
];

/// The text of the private home's `.gitconfig`.
pub(in crate::planner) fn carry_settings(
    caller: &Caller,
    repositories: &[Repository],
    denies: &Denies,
    env: &mut Environment,
    tree: &mut Tree,
) -> Result<Vec<u8>, Error> {
    for name in VARIABLES {
        if let Some(value) = std::env::var_os(name) {
            env.entry(name.into()).or_insert(value);
        }
    }
    let mut carrier = Carrier {
        view: View { caller, denies, tree, files: 0 },
        open: Vec::new(),
        conditions: 0,
        filters: BTreeMap::new(),
        hooks_paths: Vec::new(),
    };
    // A default has no say once the system's config names another file.
    let mut defaults = user::default_files(caller).to_vec();
    if let Some(path) = user::system_config(caller) {
        let text = carrier.file(&path);
        let settings = config::parse(&text).settings;
        defaults.retain(|default| settings.iter().all(|setting| setting.name != default.name));
        carrier.install_system_config(&path, text, env);
    }
    if let Some(attributes) = caller.existing(Path::new("/etc/gitattributes")) {
        carrier.view.show(&attributes);
    }
    defaults.retain(|default| caller.existing(&default.path(caller, Path::new("/"))).is_some());
    let mut global = carrier.settings(defaults, None);
    for path in user::global_configs(caller) {
        global.extend(carrier.file(&path));
    }
    let mut overrides = carrier.settings(user::from_environment(), None);
    for repository in local::visible_repositories(caller, repositories, carrier.view.tree) {
        overrides.extend(carrier.repository(&repository));
    }

    // Git takes a filter that fails for none at all, unless it is required.
    for (name, filter) in &carrier.filters {
        let set = |key: &str, value: &str| config::write(key, Some(name), value);
        if filter.is_required && !filter.was_optional || !filter.has_command() {
            continue;
        }
        // A required filter must have both directions.
        for (key, exists) in [("filter.clean", filter.clean), ("filter.smudge", filter.smudge)] {
            if !exists && !filter.process {
                global.extend(set(key, "cat"));
            }
        }
        global.extend(set("filter.required", "true"));
        if filter.was_optional {
            overrides.extend(set("filter.required", "true"));
        }
    }
    if !overrides.is_empty() {
        include_last(&carrier.view.add(overrides), env)?;
    }
    Ok(global)
}

/// Makes git read `file` after a repository's own config.
fn include_last(file: &Path, env: &mut Environment) -> Result<(), Error> {
    let count = env.entry("GIT_CONFIG_COUNT".into()).or_default();
    let number = match count.to_string_lossy().parse::<u16>() {
        Ok(number) => u32::from(number),
        Err(_) if count.is_empty() => 0,
        Err(_) => return Err(Error::ConfigCount(count.clone())),
    };
    *count = (number + 1).to_string().into();
    env.insert(format!("GIT_CONFIG_KEY_{number}").into(), "include.path".into());
    env.insert(format!("GIT_CONFIG_VALUE_{number}").into(), file.into());
    Ok(())
}

/// What the configs say of one filter.
#[derive(Default)]
struct Filter {
    clean: bool,
    smudge: bool,
    process: bool,
    /// As the user's unconditional settings have it.
    is_required: bool,
    /// Some config says that it is not required.
    was_optional: bool,
}

impl Filter {
    fn has_command(&self) -> bool {
        self.clean || self.smudge || self.process
    }
}

struct Carrier<'a> {
    view: View<'a>,
    /// The config files that are being read, each included by the one before.
    open: Vec<PathBuf>,
    /// How many of those inclusions are conditional.
    conditions: usize,
    filters: BTreeMap<Vec<u8>, Filter>,
    /// The user's values of `core.hooksPath` that may apply, each with whether it always does.
    hooks_paths: Vec<(Setting, bool)>,
}

impl Carrier<'_> {
    /// A git with another prefix does not read /etc/gitconfig, so the copy takes that file's place.
    fn install_system_config(&mut self, path: &Path, text: Vec<u8>, env: &mut Environment) {
        let is_usual = path == Path::new(user::USUAL_SYSTEM_CONFIG);
        if is_usual && self.view.caller.existing(path).is_none() {
            return;
        }
        let tree = &mut *self.view.tree;
        tree.insert(SYSTEM_CONFIG, Kind::File(text));
        if is_usual && tree.cover(path).is_none() && !tree.links(path) {
            tree.insert(path, Kind::Link(SYSTEM_CONFIG.into()));
        } else {
            env.entry("GIT_CONFIG_SYSTEM".into()).or_insert(SYSTEM_CONFIG.into());
        }
    }

    /// The filtered text of one of the user's config files.
    fn file(&mut self, path: &Path) -> Vec<u8> {
        let Some(file) = self.view.caller.existing(path).filter(|file| file.is_file()) else {
            return Vec::new();
        };
        let shown = file.path.display();
        if self.open.contains(&file.path) && self.conditions > 0 {
            return Vec::new();
        } else if self.open.contains(&file.path) || self.open.len() > MAX_INCLUDE_DEPTH {
            return self.view.failure(&format!("includes nest too deeply at {shown}"));
        }
        let parsed = match host::read_settings(&file.path) {
            Ok(text) => config::parse(&text),
            // Git on the host passes over it too.
            Err(error) if error.kind() == ErrorKind::PermissionDenied => return Vec::new(),
            Err(_) => return self.view.failure(&format!("cannot read {shown}")),
        };
        if !parsed.is_valid {
            return self.view.failure(&format!("there is a syntax error in {shown}"));
        }
        if self.view.is_denied(&file) {
            let matters =
                |setting: &Setting| setting.is_include() || keys::how_to_carry(setting).is_some();
            if !parsed.settings.iter().any(matters) {
                return Vec::new();
            }
            return self.view.failure(&self.view.advice(&file));
        }
        self.open.push(file.path.clone());
        let text = self.settings(parsed.settings, Some(path));
        self.open.pop();
        text
    }

    fn settings(&mut self, settings: Vec<Setting>, file: Option<&Path>) -> Vec<u8> {
        let base = file.and_then(Path::parent).unwrap_or(Path::new("/"));
        settings.iter().flat_map(|setting| self.setting(setting, base)).collect()
    }

    fn setting(&mut self, setting: &Setting, base: &Path) -> Vec<u8> {
        let path = setting.path(self.view.caller, base);
        match (&*setting.name, &setting.subsection) {
            ("include.path", None) => return self.file(&path),
            // It becomes a filtered file of its own, so that git still decides whether it applies.
            ("includeif.path", Some(condition)) => {
                self.conditions += 1;
                let included = self.file(&path);
                self.conditions -= 1;
                return self.include_if(&self.condition(condition, base), included);
            }
            _ => self.note(setting, self.conditions == 0),
        }
        match keys::how_to_carry(setting) {
            None => Vec::new(),
            Some(Carry::Value)
                if setting.name == "safe.directory" && setting.is_absolute_path() =>
            {
                setting.text_with(path.as_os_str().as_bytes())
            }
            Some(Carry::Value) => setting.text(),
            Some(Carry::Alias)
                if setting.value.starts_with(b"!") || keys::may_hold_secret(&setting.value) =>
            {
                setting.text_with(format!("!{}", failing_command(&withheld(setting))))
            }
            Some(Carry::Alias) => setting.text(),
            Some(Carry::Command) if keys::may_hold_secret(&setting.value) => {
                setting.text_with(failing_command(&withheld(setting)))
            }
            Some(Carry::Command) => self.broken_command(setting).unwrap_or_else(|| setting.text()),
            Some(_) if !setting.is_absolute_path() => setting.text(),
            Some(carry) => self.path_setting(setting, &path, carry),
        }
    }

    /// Records what the checks of filters and hooks need to know.
    fn note(&mut self, setting: &Setting, always_applies: bool) {
        if setting.name == "core.hookspath" {
            self.hooks_paths.retain(|_| !always_applies);
            self.hooks_paths.push((setting.clone(), always_applies));
        }
        let (Some(key), Some(name)) = (setting.name.strip_prefix("filter."), &setting.subsection)
        else {
            return;
        };
        let filter = self.filters.entry(name.clone()).or_default();
        let has_value = !setting.value.is_empty();
        match key {
            "clean" => filter.clean |= has_value,
            "smudge" => filter.smudge |= has_value,
            "process" => filter.process |= has_value,
            "required" if !setting.is_true() => filter.was_optional = true,
            "required" if always_applies => filter.is_required = true,
            _ => {}
        }
    }

    /// Carries a setting whose value is the absolute `path`.
    fn path_setting(&mut self, setting: &Setting, path: &Path, carry: Carry) -> Vec<u8> {
        let with_path = |path: &Path| setting.text_with(path.as_os_str().as_bytes());
        let found = self.view.caller.existing(path);
        let Some(found) = found.filter(|found| found.is_file() || found.is_dir()) else {
            return with_path(if path == Path::new("/dev/null") {
                path
            } else {
                Path::new(ABSENT)
            });
        };
        // A command that can edit the config must not choose what the next run is shown.
        let is_trusted = !self.open.iter().any(|file| self.view.tree.writable(file));
        let directory = match carry {
            Carry::Hooks => found.path.clone(),
            Carry::Template => found.path.join("hooks"),
            _ if self.view.reaches(&found) => return with_path(&found.path),
            _ => {
                let is_planted = found.links.iter().any(|link| self.view.tree.writable(&link.path));
                let may_copy = is_trusted && !is_planted && !self.view.is_denied(&found);
                return match may_copy.then(|| host::read_settings(&found.path)) {
                    Some(Ok(text)) => with_path(&self.view.add(text)),
                    Some(Err(_)) => with_path(Path::new(ABSENT)),
                    None => self.view.failure(&self.view.advice(&found)),
                };
            }
        };
        let was_visible = self.view.reaches(&found);
        if is_trusted && self.view.show(&found) {
            for (_, hook) in self.view.hooks_in(&directory) {
                self.view.show(&hook);
            }
        }
        if matches!(carry, Carry::Hooks) {
            return with_path(&self.view.failing_hooks(&directory).unwrap_or(found.path));
        }
        let hooks = self.view.hooks_in(&directory);
        let mut needed = [&found].into_iter().chain(hooks.iter().map(|(_, hook)| hook));
        if let Some(hidden) = needed.find(|found| !self.view.reaches(found)) {
            return self.view.failure(&self.view.advice(hidden));
        }
        if !was_visible {
            self.filter_template_config(&found.path.join("config"));
        }
        with_path(&found.path)
    }

    /// A template's config can hold a secret, as the user's own can.
    fn filter_template_config(&mut self, path: &Path) {
        let (kept, dropped): (Vec<_>, Vec<_>) =
            config::read(path).into_iter().partition(|setting| {
                keys::how_to_carry(setting).is_some() && !keys::may_hold_secret(&setting.value)
            });
        if !dropped.is_empty() && !path.is_symlink() {
            self.view.tree.insert(path, Kind::File(kept.iter().flat_map(Setting::text).collect()));
        }
    }

    /// A setting to use in place of a command that would go on without one of its programs.
    fn broken_command(&mut self, setting: &Setting) -> Option<Vec<u8>> {
        let hidden = self.view.hidden_program(setting)?;
        Some(setting.text_with(failing_command(&self.view.advice(&hidden))))
    }

    /// Spells out what depends on the home or on the config's place, as both are others inside.
    fn condition(&self, condition: &[u8], base: &Path) -> Vec<u8> {
        let Some(colon) = memchr::memchr(b':', condition) else { return condition.into() };
        let (kind, pattern) = condition.split_at(colon + 1);
        let caller = self.view.caller;
        let start = match pattern {
            _ if !kind.starts_with(b"gitdir") => return without_user_info(condition),
            [b'~', b'/', ..] => &caller.home,
            [b'.', b'/', ..] => self.open.last().and_then(|file| file.parent()).unwrap_or(base),
            _ => return condition.into(),
        };
        let start = caller.resolve(start).map_or(start.into(), |found| found.path);
        [kind, &escape_glob(&start), &pattern[1..]].concat()
    }

    fn include_if(&mut self, condition: &[u8], text: Vec<u8>) -> Vec<u8> {
        if text.is_empty() {
            return text;
        }
        let file = self.view.add(text);
        let include = |condition: &[u8]| {
            config::write("includeif.path", Some(condition), file.as_os_str().as_bytes())
        };
        // A repository under the user's home can have a second path inside, under the private home.
        let home = [b":", &*escape_glob(self.view.caller.real_home()), b"/"].concat();
        match memchr::memmem::find(condition, &home).filter(|_| condition.starts_with(b"gitdir")) {
            Some(colon) => {
                let (kind, rest) = (&condition[..colon], &condition[colon + home.len()..]);
                [include(condition), include(&[kind, b":~/", rest].concat())].concat()
            }
            None => include(condition),
        }
    }
}

fn withheld(setting: &Setting) -> String {
    format!("{} can hold a secret, so the sandbox does not get it", setting.full_name())
}

fn escape_glob(path: &Path) -> Vec<u8> {
    let bytes = path.as_os_str().as_bytes().iter();
    bytes
        .flat_map(|&byte| b"*?[\\".contains(&byte).then_some(b'\\').into_iter().chain([byte]))
        .collect()
}

/// Puts a wildcard in place of the name and password in a pattern for URLs.
fn without_user_info(condition: &[u8]) -> Vec<u8> {
    let start = memchr::memmem::find(condition, b"://").map(|at| at + 3);
    match start.zip(memchr::memrchr(b'@', condition)) {
        Some((start, end)) if start < end => {
            [&condition[..start], b"*", &condition[end..]].concat()
        }
        _ => condition.into(),
    }
}
