//! Git's binary hunks: each version whole, compressed with zlib and written in base 85.

use std::io::{self, Write};

use miniz_oxide::deflate::compress_to_vec;
use miniz_oxide::deflate::core::{
    CompressorOxide, TDEFLFlush, TDEFLStatus, compress_to_output, create_comp_flags_from_zip_params,
};

use super::blob::Blob;

const DIGITS: &[u8; 85] =
    b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~";
/// A line starts with the letter for its number of bytes, from 1 to 52.
const LENGTHS: &[u8; LINE_BYTES] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
const LINE_BYTES: usize = 52;
const SAMPLE_BYTES: usize = 64 << 10;
/// A positive number asks for zlib's header and checksum.
const WINDOW_BITS: i32 = 15;

/// The second hunk, which has the old version, is for `git apply --reverse`.
pub fn write(old: Option<&Blob>, new: Option<&Blob>, out: &mut impl Write) -> io::Result<()> {
    writeln!(out, "GIT binary patch")?;
    for blob in [new, old] {
        writeln!(out, "literal {}", blob.map_or(0, Blob::size))?;
        let mut hunk = Hunk { compressor: None, compressed: Vec::new(), out };
        if let Some(blob) = blob {
            blob.each_chunk(|chunk| hunk.add(chunk, TDEFLFlush::None))?;
        }
        hunk.add(b"", TDEFLFlush::Finish)?;
        writeln!(out)?;
    }
    Ok(())
}

struct Hunk<'a, W> {
    compressor: Option<CompressorOxide>,
    /// The bytes that do not fill a line yet.
    compressed: Vec<u8>,
    out: &'a mut W,
}

impl<W: Write> Hunk<'_, W> {
    fn add(&mut self, chunk: &[u8], flush: TDEFLFlush) -> io::Result<()> {
        let compressor = self.compressor.get_or_insert_with(|| compressor_for(chunk));
        let (status, taken) = compress_to_output(compressor, chunk, flush, |bytes| {
            self.compressed.extend_from_slice(bytes);
            true
        });
        if !matches!(status, TDEFLStatus::Okay | TDEFLStatus::Done) || taken != chunk.len() {
            return Err(io::Error::other("compressing it failed"));
        }
        let rest = if flush == TDEFLFlush::Finish { 0 } else { self.compressed.len() % LINE_BYTES };
        let ready = self.compressed.len() - rest;
        for line in self.compressed[..ready].chunks(LINE_BYTES) {
            write_line(line, self.out)?;
        }
        self.compressed.drain(..ready);
        Ok(())
    }
}

/// Data that is already compressed is the slowest to compress, and gains nothing by it.
fn compressor_for(start: &[u8]) -> CompressorOxide {
    let is_dense = start
        .get(..SAMPLE_BYTES)
        .is_some_and(|sample| compress_to_vec(sample, 1).len() > SAMPLE_BYTES / 4 * 3);
    let level = if is_dense { 0 } else { 1 };
    CompressorOxide::new(create_comp_flags_from_zip_params(level, WINDOW_BITS, 0))
}

fn write_line(bytes: &[u8], out: &mut impl Write) -> io::Result<()> {
    let mut padded = [0; LINE_BYTES];
    padded[..bytes.len()].copy_from_slice(bytes);
    let mut line = [0; 2 + LINE_BYTES / 4 * 5];
    line[0] = LENGTHS[bytes.len() - 1];
    for (group, digits) in padded.chunks_exact(4).zip(line[1..].chunks_exact_mut(5)) {
        let mut number = u32::from_be_bytes([group[0], group[1], group[2], group[3]]);
        for digit in digits.iter_mut().rev() {
            *digit = DIGITS[(number % 85) as usize];
            number /= 85;
        }
    }
    let end = 1 + bytes.len().div_ceil(4) * 5;
    line[end] = b'\n';
    out.write_all(&line[..=end])
}
