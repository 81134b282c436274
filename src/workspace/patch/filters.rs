//! Has git convert files as the user's would, in a scratch repository.
//!
//! The user's filter programs run here. They have no network, and see only the files that they
//! convert. The repository is hidden from them, so a filter that needs a script or key from it fails.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, BufReader};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::unistd::{AccessFlags, access};

use super::attributes::Attributes;
use super::blob::{Blob, Contents};
use super::old_blobs::next_blob;
use super::{Pair, Scratch, names, write_all};
use crate::confined_git::{Command, Git};
use crate::host::{self, Caller};
use crate::planner::GitSettings;
use crate::workspace::{Error, at};

const TIMEOUT: Duration = Duration::from_secs(600);
const SYSTEM_PATH: [&str; 3] = ["/usr/local/bin", "/usr/bin", "/bin"];

pub struct Filters<'a> {
    pub caller: &'a Caller,
    pub git: &'a Git,
    pub root: &'a Path,
    pub settings: &'a GitSettings,
    /// The names of the filters that may run.
    pub drivers: BTreeSet<Vec<u8>>,
    pub scratch: &'a Scratch,
    /// How many scratch repositories have been made.
    pub count: Cell<usize>,
}

/// The user's `clean`, `smudge` and `process` commands for a filter.
pub fn commands<'a>(settings: &'a GitSettings, driver: &[u8]) -> [Option<&'a [u8]>; 3] {
    ["clean", "smudge", "process"].map(|key| {
        let name = [b"filter.", driver, b".", key.as_bytes()].concat();
        settings.value(name).filter(|command| !command.is_empty())
    })
}

impl Filters<'_> {
    /// What git records for each of these files.
    pub fn clean<'b>(
        &self,
        attributes: &Attributes,
        files: &[&Blob<'b>],
    ) -> Result<Vec<Blob<'b>>, Error> {
        if files.is_empty() {
            return Ok(Vec::new());
        }
        let directory = self.repository(attributes, files)?;
        let mut names = String::new();
        for file in files {
            let path = directory.join("tree").join(file.path);
            let copy = || io::copy(&mut file.reader()?, &mut File::create_new(&path)?);
            copy().map_err(at(file.path))?;
            names += &(names::quote("", file.path) + "\n");
        }
        let hash = self.command(&directory, attributes, &["hash-object", "-w", "--stdin-paths"]);
        let ids = hash.run(names.as_bytes())?;

        // The filters could write in `directory`, so our own files lie outside it.
        let results = self.scratch.directory(&format!("clean-{}", self.count.get()))?;
        let batch = results.join("batch");
        let mut read = self.git.command(["cat-file", "--batch"]);
        read.empty_repository(false, b"").read(&directory);
        read.env("GIT_OBJECT_DIRECTORY", directory.join("objects")).timeout(TIMEOUT);
        read.run_into(&ids, &File::create(&batch).map_err(at(&batch))?)?;
        let mut answers = BufReader::new(File::open(&batch).map_err(at(&batch))?);
        let mut cleaned = Vec::new();
        for (number, file) in files.iter().enumerate() {
            let contents = next_blob(&mut answers, &results.join(number.to_string()));
            let contents = contents.and_then(|found| found.ok_or(io::ErrorKind::NotFound.into()));
            cleaned.push(Blob {
                contents: contents.map_err(at(file.path))?,
                is_clean: true,
                ..**file
            });
        }
        Ok(cleaned)
    }

    /// For each pair of a blob and a file, whether `git apply` writes that file for that blob.
    pub fn reproduces(
        &self,
        attributes: &Attributes,
        trials: &[(&Blob, &Blob)],
    ) -> Result<Vec<bool>, Error> {
        if trials.is_empty() {
            return Ok(Vec::new());
        }
        let blobs: Vec<_> = trials.iter().map(|(blob, _)| *blob).collect();
        let directory = self.repository(attributes, &blobs)?;
        let creations = blobs.iter().flat_map(|&blob| Pair::all(None, Some(blob.clone())));
        write_all(creations.collect(), false, &directory.join("patch"))?;
        self.command(&directory, attributes, &["apply", "--whitespace=nowarn", "../patch"])
            .run(b"")?;
        let is_same = |file: &Blob| {
            let path = directory.join("tree").join(file.path);
            let size = host::open_regular(&path)?.metadata()?.len();
            file.has_contents_of(&Blob { contents: Contents::File { path, size }, ..*file })
        };
        trials.iter().map(|(_, file)| is_same(file).map_err(at(file.path))).collect()
    }

    /// A new directory with an empty object store, and a work tree that has only attributes.
    fn repository(&self, attributes: &Attributes, files: &[&Blob]) -> Result<PathBuf, Error> {
        self.count.set(self.count.get() + 1);
        let directory = self.scratch.directory(&format!("repository-{}", self.count.get()))?;
        attributes.write(&directory.join("tree"), files.iter().map(|file| file.path))?;
        fs::create_dir(directory.join("objects")).map_err(at(&directory))?;
        fs::write(directory.join("global"), &attributes.global).map_err(at(&directory))?;
        Ok(directory)
    }

    fn command(&self, directory: &Path, attributes: &Attributes, args: &[&str]) -> Command {
        let top = directory.join("tree");
        let mut command = self.git.command(args);
        command.empty_repository(false, b"").repository_file("info/attributes", &attributes.info);
        command.env("GIT_OBJECT_DIRECTORY", directory.join("objects")).env("GIT_WORK_TREE", &top);
        command.write(directory).current_dir(&top).timeout(TIMEOUT);
        command.setting("core.attributesFile", directory.join("global").as_os_str().as_bytes());
        command.setting("core.safecrlf", b"false").setting("core.compression", b"0");
        for name in ["core.autocrlf", "core.eol"] {
            if let Some(value) = self.settings.value(name) {
                command.setting(name, value);
            }
        }
        if !self.drivers.is_empty() {
            self.add_drivers(&mut command);
        }
        command
    }

    fn add_drivers(&self, command: &mut Command) {
        let mut search_path = Vec::new();
        for driver in &self.drivers {
            let name = |key: &str| format!("filter.{}.{key}", String::from_utf8_lossy(driver));
            let [clean, smudge, process] = commands(self.settings, driver);
            // Git takes a filter that fails for none, unless it is required. Then it needs both directions.
            command.setting(&name("required"), b"true");
            command.setting(&name("clean"), clean.unwrap_or(b"cat"));
            command.setting(&name("smudge"), smudge.unwrap_or(b"cat"));
            if let Some(process) = process {
                command.setting(&name("process"), process);
            }
            let lines = [clean, smudge, process].into_iter().flatten();
            for program in lines.flat_map(|line| self.programs_in(line)) {
                command.program(&program.to_string_lossy());
                search_path.extend(program.parent().map(PathBuf::from));
            }
        }
        search_path.extend(SYSTEM_PATH.map(PathBuf::from));
        if let Ok(list) = std::env::join_paths(search_path) {
            command.env("PATH", list);
        }
        command.allow_processes().deny(self.root);
    }

    /// The programs outside the repository that start the commands of a shell line.
    fn programs_in(&self, line: &[u8]) -> Vec<PathBuf> {
        let search_path = self.caller.search_path();
        let find = |command: &[u8]| {
            let word =
                command.split(|byte| b" \t\"'".contains(byte)).find(|word| !word.is_empty())?;
            let word = Path::new(OsStr::from_bytes(word));
            let mut paths =
                std::env::split_paths(&search_path).map(|directory| directory.join(word));
            paths.find(|path| {
                let found = self.caller.existing(path).filter(|found| found.is_file());
                path.is_absolute()
                    && access(path, AccessFlags::X_OK).is_ok()
                    && found
                        .is_some_and(|found| !found.places().any(|at| at.starts_with(self.root)))
            })
        };
        line.split(|byte| b"|&;".contains(byte)).filter_map(find).collect()
    }
}
