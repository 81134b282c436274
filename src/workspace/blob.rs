//! The id that git would give to a file's contents, with no filter applied.

use std::io::{self, BufRead, BufReader, Read};

use ring::digest::{Context, SHA1_FOR_LEGACY_USE_ONLY, SHA256};

pub fn id(contents: impl Read, size: u64, is_sha256: bool) -> io::Result<String> {
    let mut hash = Context::new(if is_sha256 { &SHA256 } else { &SHA1_FOR_LEGACY_USE_ONLY });
    hash.update(format!("blob {size}\0").as_bytes());
    let mut contents = BufReader::with_capacity(64 << 10, contents);
    loop {
        let part = contents.fill_buf()?;
        let length = part.len();
        if length == 0 {
            return Ok(hex::encode(hash.finish()));
        }
        hash.update(part);
        contents.consume(length);
    }
}
