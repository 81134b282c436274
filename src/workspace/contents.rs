//! Copies and compares the contents of files.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};

use nix::errno::Errno;
use nix::fcntl::copy_file_range;
use nix::sys::stat::FileStat;
use nix::unistd::{Whence, lseek};

const BUFFER_BYTES: u64 = 256 << 10;

/// Fills the empty file `to`, and keeps holes. The kernel shares the blocks where the file system
/// can. `stat` is that of `from`, and both files are at their start.
pub fn copy(mut from: &File, stat: &FileStat, mut to: &File) -> io::Result<()> {
    let size = stat.st_size;
    if stat.st_blocks * 512 + 4096 >= size {
        // One call does it, but for a file that is huge or on another file system.
        if size > 0 && copy_file_range(from, None, to, None, size as usize) != Ok(size as usize) {
            io::copy(&mut from, &mut to)?;
        }
        return Ok(());
    }
    let mut end = 0;
    loop {
        let start = match lseek(from, end, Whence::SeekData) {
            Err(Errno::ENXIO) => return to.set_len(size as u64),
            found => found?,
        };
        end = lseek(from, start, Whence::SeekHole)?;
        from.seek(SeekFrom::Start(start as u64))?;
        to.seek(SeekFrom::Start(start as u64))?;
        io::copy(&mut from.take((end - start) as u64), &mut to)?;
    }
}

/// Whether two files, both at their start and of about `size` bytes, hold the same.
pub fn are_equal(one: &File, other: &File, size: u64) -> io::Result<bool> {
    let capacity = (size + 1).min(BUFFER_BYTES) as usize;
    let [mut one, mut other] = [one, other].map(|file| BufReader::with_capacity(capacity, file));
    loop {
        let (left, right) = (one.fill_buf()?, other.fill_buf()?);
        let length = left.len().min(right.len());
        if length == 0 || left[..length] != right[..length] {
            return Ok(left.is_empty() && right.is_empty());
        }
        one.consume(length);
        other.consume(length);
    }
}
