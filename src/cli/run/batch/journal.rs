//! The answers of a batch that has not yet succeeded whole, so that none is paid for twice.
//! Each line is a key, a space and a result.

use std::collections::HashMap;
use std::fs::{self, DirBuilder, File};
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use nix::fcntl::{Flock, FlockArg};
use sha2::{Digest, Sha256};

use crate::host::{self, Caller};
use crate::runner::{Code, Error};
use crate::settings::Source;

pub type Key = [u8; 32];

const KEY_DIGITS: usize = 64;

pub struct Journal {
    pub path: PathBuf,
    file: Flock<File>,
    /// Where each earlier result starts, and its length.
    kept: HashMap<Key, (u64, usize)>,
    /// How often each line has come, since a repeated one asks for another answer.
    repeats: HashMap<Key, u64>,
}

impl Journal {
    pub fn open(source: &Source, name: &str, restart: bool) -> Result<Self, Error> {
        let mut caller = Caller::current();
        source.open(&mut caller)?;
        let directory = caller.cache_directory().join("batches");
        let path = directory.join(name);
        let failed = |error| unusable(&path, &error);
        DirBuilder::new().recursive(true).mode(0o700).create(directory).map_err(failed)?;
        let mut options = File::options();
        options.read(true).append(true).create(true).mode(0o600).custom_flags(libc::O_NOFOLLOW);
        let file =
            Flock::lock(options.open(&path).map_err(failed)?, FlockArg::LockExclusiveNonblock)
                .map_err(|_| {
                    Code::InvalidInput.because("this batch is running already; wait for it")
                })?;

        let (mut kept, mut whole, mut line) = (HashMap::new(), 0, Vec::new());
        let mut reader = BufReader::new(&*file);
        while !restart
            && reader.read_until(b'\n', &mut line).map_err(failed)? > 0
            && line.ends_with(b"\n")
        {
            let entry = line.split_at_checked(KEY_DIGITS + 1).and_then(|(key, result)| {
                serde_json::from_slice::<serde::de::IgnoredAny>(result)
                    .ok()
                    .filter(|_| result.starts_with(b"{"))?;
                Some((
                    hex::FromHex::from_hex(&key[..KEY_DIGITS]).ok()?,
                    (whole + key.len() as u64, result.len()),
                ))
            });
            kept.extend(entry);
            whole += line.len() as u64;
            line.clear();
        }
        // A write that was cut off.
        file.set_len(whole).map_err(failed)?;
        Ok(Self { path, file, kept, repeats: HashMap::new() })
    }

    pub fn key(&mut self, line: &str) -> Key {
        let digest = Sha256::digest(line);
        let repeats = self.repeats.entry(digest.into()).or_default();
        *repeats += 1;
        Sha256::new_with_prefix(digest).chain_update(repeats.to_le_bytes()).finalize().into()
    }

    pub fn get(&self, key: &Key) -> Result<Option<Vec<u8>>, Error> {
        let Some(&(start, length)) = self.kept.get(key) else { return Ok(None) };
        let mut result = vec![0; length];
        self.file
            .read_exact_at(&mut result, start)
            .map_err(|error| unusable(&self.path, &error))?;
        Ok(Some(result))
    }

    /// `result` ends in a line break.
    pub fn put(&mut self, key: &Key, result: &[u8]) -> Result<(), Error> {
        let line = [hex::encode(key).as_bytes(), b" ", result].concat();
        self.file.write_all(&line).map_err(|error| unusable(&self.path, &error))
    }

    pub fn remove(&self) {
        let _ = fs::remove_file(&self.path);
    }
}

fn unusable(path: &Path, error: &io::Error) -> Error {
    Code::InvalidConfig.because(format!(
        "cannot keep the answers in {}: {}; make room there, or set XDG_CACHE_HOME",
        path.display(),
        host::describe(error)
    ))
}
