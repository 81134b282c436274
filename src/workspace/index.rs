//! Makes a copied git index describe the copied files.
//!
//! The index records each file's inode number and ctime, which no copy keeps. Without the new
//! ones, git would hash every file again, and its plumbing would call them all modified.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::{SystemTime, UNIX_EPOCH};

use nix::fcntl::OFlag;
use nix::sys::stat::FileStat;
use ring::digest::{Algorithm, SHA1_FOR_LEGACY_USE_ONLY, SHA256, digest};

use crate::host::{self, tree};
use crate::planner::git_index::{self, CE_NAMEMASK};

// The offsets of an entry's fields. A time is 4 bytes of seconds and 4 of nanoseconds.
const CTIME: usize = 0;
const MTIME: usize = 8;
const DEV: usize = 16;
const INO: usize = 20;
const MODE: usize = 24;
const UID: usize = 28;
const GID: usize = 32;
const SIZE: usize = 36;
const ID: usize = 40;

const CE_STAGEMASK: u16 = 0x3000;

/// An entry of the index, with the stat data that git recorded.
pub struct IndexEntry<'a> {
    pub id: &'a [u8],
    /// The file may have changed within the clock tick in which git recorded it, so matching stat
    /// data does not prove that `id` names its contents.
    pub is_racy: bool,
    header: &'a [u8],
}

impl IndexEntry<'_> {
    /// Whether the entry is up to date for a file. The executable bit is left to git.
    pub fn describes(&self, stat: &FileStat) -> bool {
        self.has_size_and_time(stat)
            && self.has_time(CTIME, stat.st_ctime, stat.st_ctime_nsec)
            && self.field(INO) == stat.st_ino as u32
            && self.field(UID) == stat.st_uid
            && self.field(GID) == stat.st_gid
    }

    pub fn has_size_and_time(&self, stat: &FileStat) -> bool {
        self.field(MODE) & libc::S_IFMT == stat.st_mode & libc::S_IFMT
            && self.field(SIZE) == recorded_size(stat)
            && self.has_time(MTIME, stat.st_mtime, stat.st_mtime_nsec)
            // Git sets the size to 0 in a racy entry whose file it has found modified.
            && (stat.st_size != 0 || self.id == digest(algorithm(self.id.len()), b"blob 0\0").as_ref())
    }

    /// Some implementations of git record no nanoseconds.
    fn has_time(&self, offset: usize, seconds: i64, nanoseconds: i64) -> bool {
        self.field(offset) == seconds as u32
            && [0, nanoseconds as u32].contains(&self.field(offset + 4))
    }

    fn field(&self, offset: usize) -> u32 {
        be32(self.header, offset).unwrap_or_default()
    }
}

/// Rewrites the stat data of each stage-0 entry for which `decide` gives the copy's. An index that
/// is missing or damaged, or lies behind a link, is left alone.
///
/// A split index is written back whole, so that it never names a shared file that only this copy has.
pub fn refresh(
    git_directory_copy: &Path,
    is_sha256: bool,
    mut decide: impl FnMut(&Path, &IndexEntry) -> Option<FileStat>,
) -> io::Result<()> {
    let path = git_directory_copy.join("index");
    let Some(mut index) = Index::load(&path, is_sha256) else { return Ok(()) };
    let written = index.modified.duration_since(UNIX_EPOCH).unwrap_or_default();
    let written = (written.as_secs() as u32, written.subsec_nanos());
    let mut has_changed = false;
    for entry in index.entries.iter_mut().filter(|entry| entry.stage == 0) {
        let id = &entry.header[ID..][..index.hash_bytes];
        let mut recorded = IndexEntry { id, is_racy: false, header: &entry.header };
        recorded.is_racy = match (recorded.field(MTIME), recorded.field(MTIME + 4)) {
            (seconds, 0) => seconds >= written.0,
            mtime => mtime >= written,
        };
        if let Some(stat) = decide(Path::new(OsStr::from_bytes(&entry.name)), &recorded) {
            entry.set_stat(&stat);
            has_changed = true;
        }
    }
    if !has_changed {
        return Ok(());
    }
    let mut file = File::from(tree::open(&path, OFlag::O_WRONLY | OFlag::O_NONBLOCK)?);
    let bytes = index.to_bytes();
    file.write_all(&bytes)?;
    file.set_len(bytes.len() as u64)?;
    // Git tells racy entries by the time of the index.
    file.set_modified(index.modified)
}

/// Whether two index files stage the same, apart from stat data and caches.
pub fn have_same_entries(one: &Path, other: &Path, is_sha256: bool) -> bool {
    fn staged(entry: &Entry) -> [&[u8]; 3] {
        [&entry.name, &entry.header[MODE..UID], &entry.header[ID..]]
    }
    let (Some(one), Some(other)) = (Index::load(one, is_sha256), Index::load(other, is_sha256))
    else {
        return false;
    };
    one.entries.iter().map(staged).eq(other.entries.iter().map(staged))
}

struct Entry {
    name: Vec<u8>,
    stage: u16,
    header: Vec<u8>,
}

impl Entry {
    fn set_stat(&mut self, stat: &FileStat) {
        let fields = [
            (CTIME, stat.st_ctime as u32),
            (CTIME + 4, stat.st_ctime_nsec as u32),
            (MTIME, stat.st_mtime as u32),
            (MTIME + 4, stat.st_mtime_nsec as u32),
            (DEV, stat.st_dev as u32),
            (INO, stat.st_ino as u32),
            (UID, stat.st_uid),
            (GID, stat.st_gid),
            (SIZE, recorded_size(stat)),
        ];
        for (offset, value) in fields {
            self.header[offset..][..4].copy_from_slice(&value.to_be_bytes());
        }
    }
}

struct Index {
    version: u32,
    hash_bytes: usize,
    entries: Vec<Entry>,
    /// Each with its signature and length.
    extensions: Vec<u8>,
    /// The data of the extension that makes this a split index.
    link: Option<Vec<u8>>,
    /// False with `index.skipHash`.
    has_checksum: bool,
    modified: SystemTime,
}

impl Index {
    fn load(path: &Path, is_sha256: bool) -> Option<Self> {
        let mut index = Self::read(path, if is_sha256 { 32 } else { 20 })?;
        if let Some(link) = index.link.take() {
            let (id, bitmaps) = link.split_at_checked(index.hash_bytes)?;
            if id.iter().any(|&byte| byte != 0) {
                let shared = path.with_file_name(format!("sharedindex.{}", hex::encode(id)));
                index.merge(Self::read(&shared, index.hash_bytes)?, bitmaps)?;
            }
        }
        Some(index)
    }

    fn read(path: &Path, hash_bytes: usize) -> Option<Self> {
        let file = File::from(tree::open(path, OFlag::O_NONBLOCK).ok()?);
        let modified = file.metadata().ok().filter(|found| found.is_file())?.modified().ok()?;
        let bytes = host::read_at_most(file, git_index::MAX_BYTES).ok()?;
        let (body, checksum) = bytes.split_at(bytes.len().checked_sub(hash_bytes)?);
        let has_checksum = checksum.iter().any(|&byte| byte != 0);
        if has_checksum && checksum != digest(algorithm(hash_bytes), body).as_ref() {
            return None;
        }
        let mut entries = Vec::new();
        let mut rest = git_index::parse(body, hash_bytes, |name, entry| {
            let stage = (u16::from(entry.header[ID + hash_bytes]) << 8) & CE_STAGEMASK;
            entries.push(Entry { name: name.into(), stage, header: entry.header.into() });
        })?;
        let version = be32(body, 4).filter(|version| (2..=4).contains(version))?;
        if entries.len() != be32(body, 8)? as usize {
            return None;
        }
        let (mut extensions, mut link) = (Vec::new(), None);
        while !rest.is_empty() {
            let extension;
            (extension, rest) = rest.split_at_checked(8 + be32(rest, 4)? as usize)?;
            match &extension[..4] {
                b"link" => link = Some(extension[8..].into()),
                // These are optional, and hold offsets into the file.
                b"EOIE" | b"IEOT" => {}
                _ => extensions.extend(extension),
            }
        }
        Some(Self { version, hash_bytes, entries, extensions, link, has_checksum, modified })
    }

    /// A split index has a bitmap of the shared entries that it deletes, and one of those that
    /// its own first entries replace. The rest of its entries are new.
    fn merge(&mut self, shared: Self, mut bitmaps: &[u8]) -> Option<()> {
        let deleted = read_ewah(&mut bitmaps, shared.entries.len())?;
        let replaced = read_ewah(&mut bitmaps, shared.entries.len())?;
        let mut own = std::mem::take(&mut self.entries).into_iter();
        for (position, mut entry) in shared.entries.into_iter().enumerate() {
            if replaced[position] {
                entry = Entry { name: entry.name, ..own.next()? };
            }
            if !deleted[position] {
                self.entries.push(entry);
            }
        }
        // The sort is stable, so a new entry comes before a shared one of its name, and stays.
        self.entries.splice(..0, own);
        self.entries.sort_by(|one, other| (&one.name, one.stage).cmp(&(&other.name, other.stage)));
        self.entries.dedup_by(|one, other| (&one.name, one.stage) == (&other.name, other.stage));
        // A replacement is stored without a name, and so with a length of 0.
        for Entry { name, header, .. } in &mut self.entries {
            let flags = header[ID + self.hash_bytes..].first_chunk_mut()?;
            let length = name.len().min(CE_NAMEMASK.into()) as u16;
            *flags = (u16::from_be_bytes(*flags) & !CE_NAMEMASK | length).to_be_bytes();
        }
        self.version = self.version.max(shared.version);
        Some(())
    }

    fn to_bytes(&self) -> Vec<u8> {
        let count = self.entries.len() as u32;
        let mut bytes = [*b"DIRC", self.version.to_be_bytes(), count.to_be_bytes()].concat();
        let mut last: &[u8] = &[];
        for Entry { name, header, .. } in &self.entries {
            bytes.extend(header);
            if self.version == 4 {
                let common = last.iter().zip(name).take_while(|(one, other)| one == other).count();
                push_varint(&mut bytes, last.len() - common);
                bytes.extend(&name[common..]);
                bytes.push(0);
                last = name;
            } else {
                bytes.extend(name);
                bytes.resize(bytes.len() + 8 - (header.len() + name.len()) % 8, 0);
            }
        }
        bytes.extend(&self.extensions);
        if self.has_checksum {
            bytes.extend(digest(algorithm(self.hash_bytes), &bytes).as_ref());
        } else {
            bytes.resize(bytes.len() + self.hash_bytes, 0);
        }
        bytes
    }
}

/// Takes one compressed bitmap from `bytes`, and returns its first `length` bits.
fn read_ewah(bytes: &mut &[u8], length: usize) -> Option<Vec<bool>> {
    let (words, rest) = bytes.get(8..)?.split_at_checked(8 * be32(bytes, 4)? as usize)?;
    *bytes = rest.get(4..)?;
    let mut words = words.as_chunks().0.iter().map(|word| u64::from_be_bytes(*word));
    let mut bits = Vec::new();
    // A marker holds a bit, the number of words that repeat it, and that of the plain words after.
    while let Some(marker) = words.next().filter(|_| bits.len() < length) {
        let repeated = 64 * ((marker >> 1) as u32 as usize);
        bits.resize((bits.len() + repeated).min(length), marker & 1 == 1);
        for word in words.by_ref().take((marker >> 33) as usize) {
            bits.extend((0..64).map(|bit| (word >> bit) & 1 == 1));
        }
    }
    bits.resize(length, false);
    Some(bits)
}

/// Git's offset encoding: 7 bits a byte, the highest first, with 1 taken from all but the last.
fn push_varint(bytes: &mut Vec<u8>, mut value: usize) {
    let start = bytes.len();
    bytes.push(value as u8 & 0x7f);
    while value > 0x7f {
        value = (value >> 7) - 1;
        bytes.insert(start, value as u8 | 0x80);
    }
}

/// Git keeps 32 bits of a size, and never 0 for a file that is not empty.
fn recorded_size(stat: &FileStat) -> u32 {
    if stat.st_size != 0 && stat.st_size as u32 == 0 { 1 << 31 } else { stat.st_size as u32 }
}

fn algorithm(hash_bytes: usize) -> &'static Algorithm {
    if hash_bytes == 32 { &SHA256 } else { &SHA1_FOR_LEGACY_USE_ONLY }
}

fn be32(bytes: &[u8], offset: usize) -> Option<u32> {
    Some(u32::from_be_bytes(*bytes.get(offset..)?.first_chunk()?))
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::process::Command;

    use nix::sys::stat::lstat;

    use super::*;

    fn shell(directory: &Path, script: &str) -> String {
        let mut command = Command::new("sh");
        command.args(["-ec", script]).current_dir(directory).env_clear();
        let output = command.env("PATH", "/usr/bin:/bin").output().unwrap();
        assert!(output.status.success(), "{script}: {output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    /// Makes the repository `old` and its copy `new`. The files are too old to be racy.
    fn copied(init: &str, shape: &str) -> tempfile::TempDir {
        let top = tempfile::tempdir().unwrap();
        let script = format!(
            "git init -q {init} old; cd old; git config user.name n; git config user.email e@x
            mkdir in out; ln -s in link; : >empty; echo long >in/$(printf %0200d 0)
            for n in $(seq 150); do echo $n >in/$n; echo $n >out/$n; done
            touch -h -d 2020-01-01 * */*; git add .; git commit -qm first
            {shape}
            cp -a . ../new"
        );
        shell(top.path(), &script);
        top
    }

    fn refresh_copy(top: &Path, is_sha256: bool) {
        let decide = |path: &Path, entry: &IndexEntry| {
            let original = lstat(&top.join("old").join(path)).ok()?;
            entry.describes(&original).then(|| lstat(&top.join("new").join(path)).unwrap())
        };
        refresh(&top.join("new/.git"), is_sha256, decide).unwrap();
    }

    #[test]
    fn a_refreshed_copy_has_the_changes_of_its_original_and_no_others() {
        let split = "git config splitIndex.maxPercentChange 100; git update-index --split-index
            git rm -q in/7 out/99; echo x >>in/8; echo y >in/new; git add in";
        let shapes = [
            ("", "echo edited >in/1; rm in/2; chmod +x in/3"),
            ("", "echo n >new; git add -N new; git update-index --skip-worktree in/4"),
            ("", "git -c index.threads=4 update-index --index-version 4"),
            ("", "git -c index.skipHash=true update-index --force-write-index"),
            ("", "git config index.sparse true; git sparse-checkout set --cone in"),
            ("", split),
            ("", &format!("git update-index --index-version 4; {split}")),
            ("--object-format=sha256", split),
        ];
        for (init, shape) in shapes {
            let (top, is_sha256) = (copied(init, shape), !init.is_empty());
            let [old, new] = ["old", "new"].map(|name| top.path().join(name));
            let ask =
                "git diff-files --raw; git ls-files -stv; git fsck 2>&1; date -r .git/index +%s.%N";
            assert_ne!(shell(&old, ask), shell(&new, ask), "{shape}");
            refresh_copy(top.path(), is_sha256);
            assert_eq!(shell(&old, ask), shell(&new, ask), "{shape}");

            let [one, other] = [&old, &new].map(|side| side.join(".git/index"));
            assert!(have_same_entries(&one, &other, is_sha256), "{shape}");
            shell(&new, "git update-index --chmod=+x empty");
            assert!(!have_same_entries(&one, &other, is_sha256), "{shape}");
        }
    }

    #[test]
    fn an_index_that_is_damaged_or_behind_a_link_is_left_alone() {
        for damage in ["truncate -s -9 index", "ln -sf ../../old/.git/index index"] {
            let top = copied("", "");
            shell(&top.path().join("new/.git"), damage);
            let index = top.path().join("new/.git/index");
            let before = fs::read(&index).unwrap();
            refresh_copy(top.path(), false);
            assert_eq!(fs::read(&index).unwrap(), before);
        }
    }
}
