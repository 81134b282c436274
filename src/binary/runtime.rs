//! Recognises the installation that a program belongs to.
//!
//! Marker files and links may be the work of an earlier sandbox. So only fixed, named parts of an
//! installation are taken, never its root, never one at home or above, and never through a link.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::chain::{Inspector, Program, Role};
use super::libraries::Libraries;
use super::package;
use crate::host::{self, Caller, Link, Resolved};

/// An installation, as seen from the parent of the directory that holds the program.
struct Layout {
    directory: &'static str,
    /// What the program's name starts with.
    names: &'static [&'static str],
    marker: &'static str,
    parts: &'static [&'static str],
}

const JDK: &[&str] = &["bin", "conf", "include", "jmods", "jre", "lib", "release"];
const LAYOUTS: [Layout; 8] = [
    Layout { directory: "bin", names: &["j", "keytool"], marker: "lib/jvm.cfg", parts: JDK },
    Layout { directory: "bin", names: &["j", "keytool"], marker: "jre/lib/rt.jar", parts: JDK },
    Layout {
        directory: "bin",
        names: &["cargo", "rust", "clippy"],
        marker: "lib/rustlib",
        parts: &["bin", "lib", "libexec"],
    },
    Layout {
        directory: "bin",
        names: &["go"],
        marker: "pkg/tool",
        parts: &["bin", "go.env", "lib", "pkg", "src", "VERSION"],
    },
    Layout {
        directory: "bin",
        names: &["git"],
        marker: "share/git-core",
        parts: &["lib/git-core", "libexec/git-core", "share/git-core"],
    },
    Layout { directory: "bin", names: &["perl"], marker: "lib/perl5", parts: &["lib/perl5"] },
    Layout {
        directory: "bin",
        names: &[""],
        marker: "conda-meta",
        parts: &["bin", "include", "lib", "libexec", "share", "ssl"],
    },
    // pyenv, rbenv and nodenv.
    Layout {
        directory: "shims",
        names: &[""],
        marker: "versions",
        parts: &["bin", "libexec", "plugins", "pyenv.d", "rbenv.d", "shims", "version", "versions"],
    },
];

pub(super) fn recognise(inspector: &Inspector, program: &mut Program, libraries: &mut Libraries) {
    let caller = inspector.caller;
    let stages = program.stages.iter().filter(|(role, _)| *role != Role::Loader);
    let files: Vec<_> = stages.map(|(_, file)| file.clone()).collect();
    let mut finder = Finder { caller, program, libraries };

    for (index, file) in files.iter().enumerate() {
        if !(inspector.granted)(&file.path) {
            let (own, program) = (finder.own_files(&file.path), &mut *finder.program);
            if index == 0 { &mut program.package } else { &mut program.runtime }.extend(own);
            if let Some(own) = package::installed(caller, &file.path) {
                program.package.extend(package::closure(caller, own));
            } else if let Some(own) = (index == 0 && program.is_script)
                .then(|| package::checked_out(caller, &file.path))
                .flatten()
            {
                // Anywhere but /opt, it may be a project with the user's secrets in it.
                let list = if own.path.starts_with("/opt") {
                    &mut program.package
                } else {
                    &mut program.checkout
                };
                list.extend(package::closure(caller, own));
            }
        }
        // A virtual environment's python is a link, which counts where it stands.
        for (prefix, ..) in file.places().filter_map(split) {
            finder.virtual_environment(prefix);
        }
        let Some((prefix, directory, name)) = split(&file.path) else { continue };
        if finder.libraries.is_granted(prefix) {
            continue;
        }
        for layout in LAYOUTS.iter().filter(|layout| directory == layout.directory) {
            let named =
                layout.names.iter().any(|start| name.as_bytes().starts_with(start.as_bytes()));
            if named && finder.part(prefix, layout.marker).is_some() {
                finder.add(prefix, layout.parts);
            }
        }
        if directory == "bin" {
            finder.rustup(file);
            if name.as_bytes().starts_with(b"python") {
                finder.python(prefix, name);
            }
        }
    }
    // What `pip install --user` or `--prefix` lays out.
    if let [script, .., interpreter] = &files[..]
        && let Some((prefix, ..)) =
            split(&script.path).filter(|(prefix, ..)| *prefix != Path::new("/usr"))
        && let Some(name) =
            interpreter.path.file_name().filter(|name| name.as_bytes().starts_with(b"python"))
    {
        let packages = finder.python_directories(prefix, name).into_iter();
        let packages =
            packages.flat_map(|lib| [lib.join("site-packages"), lib.join("dist-packages")]);
        let packages: Vec<_> =
            packages.filter_map(|packages| finder.part(prefix, packages)).collect();
        finder.program.package.extend(packages);
    }
}

/// `PREFIX/DIRECTORY/NAME`.
fn split(path: &Path) -> Option<(&Path, &OsStr, &OsStr)> {
    let directory = path.parent()?;
    Some((directory.parent()?, directory.file_name()?, path.file_name()?))
}

struct Finder<'a, 'b> {
    caller: &'a Caller,
    program: &'a mut Program,
    libraries: &'a mut Libraries<'b>,
}

impl Finder<'_, '_> {
    fn part(&self, prefix: &Path, part: impl AsRef<Path>) -> Option<Resolved> {
        let usual = |link: &Link| link.path.ends_with("lib64") && link.target == Path::new("lib");
        let found = self
            .caller
            .existing(&prefix.join(part))
            .filter(|found| found.links.iter().all(usual))?;
        (!self.caller.is_home_or_above(prefix) && !self.caller.is_home_or_above(&found.path))
            .then_some(found)
    }

    fn add<P: AsRef<Path>>(&mut self, prefix: &Path, parts: &[P]) {
        let found: Vec<_> = parts.iter().filter_map(|part| self.part(prefix, part)).collect();
        self.program.runtime.extend(found);
    }

    /// `lib/NAME`, `libexec/NAME` and `share/NAME`. In `~/.local`, `share` is the user's data.
    fn own_files(&self, file: &Path) -> Vec<Resolved> {
        let Some((prefix, _, name)) = split(file).filter(|(_, directory, _)| *directory == "bin")
        else {
            return Vec::new();
        };
        let data = self.caller.resolve(&self.caller.directory("XDG_DATA_HOME", ".local/share"));
        let is_data =
            prefix.ends_with(".local") || data.is_ok_and(|data| data.path == prefix.join("share"));
        let places =
            ["lib", "libexec", "share"].into_iter().filter(|&place| place != "share" || !is_data);
        places.filter_map(|place| self.part(prefix, Path::new(place).join(name))).collect()
    }

    /// rustup's proxies are links to rustup, or hard links of it.
    fn rustup(&mut self, file: &Resolved) {
        let id = |file: &Resolved| file.about.as_ref().map(|about| (about.dev(), about.ino()));
        let rustup = self.caller.existing(&file.path.with_file_name("rustup"));
        if rustup.is_some_and(|rustup| id(&rustup) == id(file)) {
            let home = self.caller.directory("RUSTUP_HOME", ".rustup");
            let parts =
                ["toolchains", "settings.toml"].map(|part| self.caller.existing(&home.join(part)));
            self.program.runtime.extend(parts.into_iter().flatten());
            self.program.variables.push("RUSTUP_HOME");
        }
    }

    fn virtual_environment(&mut self, prefix: &Path) {
        let Some(settings) = self.part(prefix, "pyvenv.cfg").filter(Resolved::is_file) else {
            return;
        };
        if self.program.runtime.iter().any(|known| known.path == settings.path) {
            return;
        }
        self.add(prefix, &["pyvenv.cfg", "bin", "include", "share"]);
        self.program.package.extend(
            [Some(settings.clone()), self.part(prefix, "lib"), self.part(prefix, "lib64")]
                .into_iter()
                .flatten(),
        );

        let settings = host::read_settings(&settings.path).unwrap_or_default();
        let settings = String::from_utf8_lossy(&settings);
        let mut pairs = settings.lines().filter_map(|line| line.split_once('='));
        let home =
            pairs.find(|(key, _)| key.trim() == "home").map(|(_, home)| Path::new(home.trim()));
        // The base counts only if there really is a Python at that place.
        let base = home
            .filter(|home| home.is_absolute())
            .and_then(|home| self.caller.existing(&home.join("python3")));
        if let Some(base) = base.filter(Resolved::is_file)
            && let Some((prefix, _, name)) = split(&base.path)
            && name.as_bytes().starts_with(b"python")
            && self.python(prefix, name)
        {
            self.libraries.add(&base.path);
            self.program.runtime.push(base);
        }
    }

    /// Adds the standard library and the libraries of its compiled modules, if there is one.
    fn python(&mut self, prefix: &Path, name: &OsStr) -> bool {
        let mut standard = self.python_directories(prefix, name);
        standard.retain(|directory| self.part(prefix, directory.join("os.py")).is_some());
        for directory in &standard {
            let headers = Path::new("include").join(directory.file_name().unwrap_or_default());
            self.add(prefix, &[directory, &headers]);
            if self.libraries.is_granted(prefix) {
                continue;
            }
            for module in fs::read_dir(prefix.join(directory).join("lib-dynload"))
                .into_iter()
                .flatten()
                .flatten()
            {
                self.libraries.add(&module.path());
            }
        }
        !standard.is_empty()
    }

    /// `lib/python3.N`, from the prefix: the interpreter's own if its name has a version.
    fn python_directories(&self, prefix: &Path, interpreter: &OsStr) -> Vec<PathBuf> {
        let mut found = Vec::new();
        for lib in ["lib", "lib64"].map(Path::new) {
            if interpreter.as_bytes().contains(&b'.') {
                found.push(lib.join(interpreter));
                continue;
            }
            let names = fs::read_dir(prefix.join(lib))
                .into_iter()
                .flatten()
                .flatten()
                .map(|entry| entry.file_name());
            found.extend(
                names
                    .filter(|name| name.as_bytes().starts_with(b"python3."))
                    .map(|name| lib.join(name)),
            );
        }
        found.sort();
        found
    }
}
