//! Reads a stack of reftables, as git's `Documentation/technical/reftable` defines them. Every block
//! is read in order, so the indexes and restart points are not needed.

use std::collections::BTreeMap;

use miniz_oxide::inflate::TINFLStatus;
use miniz_oxide::inflate::core::{DecompressorOxide, decompress, inflate_flags};

use super::storage::{Refs, STASH};

/// Names share prefixes and logs are compressed, so a small table can stand for a lot of data.
const MAX_EXPANDED_BYTES: usize = 256 << 20;
/// A block starts with its type and its length.
const BLOCK_HEADER_BYTES: usize = 4;
/// After its copy of the header, the footer has five positions and a checksum.
const FOOTER_BYTES: usize = 5 * 8 + 4;
const LOG_POSITION_IN_FOOTER: usize = 3 * 8;

/// `tables` has the oldest first. `None` if one is damaged.
pub fn read(tables: &[&[u8]]) -> Option<Refs> {
    let mut stack = Stack::default();
    for table in tables {
        stack.table(table)?;
    }
    Some(Refs { values: stack.values, stashes: stack.stashes.into_values().collect() })
}

#[derive(Default)]
struct Stack {
    values: BTreeMap<Vec<u8>, String>,
    /// By the key of the log record, which sorts the newest first.
    stashes: BTreeMap<Vec<u8>, (String, Vec<u8>)>,
    id_bytes: usize,
    expanded_bytes: usize,
}

impl Stack {
    fn table(&mut self, table: &[u8]) -> Option<()> {
        let header_bytes;
        (header_bytes, self.id_bytes) = match (table.get(..5)?, table.get(24..28)?) {
            (b"REFT\x01", _) => (24, 20),
            (b"REFT\x02", b"sha1") => (28, 20),
            (b"REFT\x02", b"s256") => (28, 32),
            _ => return None,
        };
        let footer = table.get(table.len().checked_sub(FOOTER_BYTES)?..)?;
        let log_position = Cursor(&footer[LOG_POSITION_IN_FOOTER..]).number(8)?;

        // The length of the first block counts the table's header too.
        let content_bytes = |position: usize| {
            let before = if position == header_bytes { header_bytes } else { 0 };
            Cursor(table.get(position + 1..)?).number(3)?.checked_sub(before + BLOCK_HEADER_BYTES)
        };
        let mut position = header_bytes;
        while *table.get(position)? == b'r' {
            let (start, length) = (position + BLOCK_HEADER_BYTES, content_bytes(position)?);
            self.records(table.get(start..start + length)?, Self::reference)?;
            position =
                start + length + table[start + length..].iter().position(|&byte| byte != 0)?;
        }
        position = log_position.max(header_bytes);
        while *table.get(position)? == b'g' {
            let (start, length) = (position + BLOCK_HEADER_BYTES, content_bytes(position)?);
            self.expand(length)?;
            let mut block = vec![0; length];
            let flags = inflate_flags::TINFL_FLAG_PARSE_ZLIB_HEADER
                | inflate_flags::TINFL_FLAG_USING_NON_WRAPPING_OUTPUT_BUF;
            let (status, taken, _) = decompress(
                &mut DecompressorOxide::new(),
                table.get(start..)?,
                &mut block,
                0,
                flags,
            );
            if status != TINFLStatus::Done {
                return None;
            }
            self.records(&block, Self::log)?;
            position = start + taken;
        }
        Some(())
    }

    /// Calls `value` with the key and type of each record, to read the rest of it.
    fn records(
        &mut self,
        block: &[u8],
        value: fn(&mut Self, &[u8], usize, &mut Cursor) -> Option<()>,
    ) -> Option<()> {
        let (rest, restarts) = block.split_last_chunk()?;
        let end = rest.len().checked_sub(3 * usize::from(u16::from_be_bytes(*restarts)))?;
        let (mut cursor, mut key) = (Cursor(&rest[..end]), Vec::new());
        while !cursor.0.is_empty() {
            key.truncate(cursor.varint()?);
            let length_and_type = cursor.varint()?;
            key.extend_from_slice(cursor.take(length_and_type >> 3)?);
            self.expand(key.len())?;
            value(self, &key, length_and_type & 7, &mut cursor)?;
        }
        Some(())
    }

    fn reference(&mut self, name: &[u8], value_type: usize, cursor: &mut Cursor) -> Option<()> {
        let _update_index = cursor.varint()?;
        self.values.remove(name);
        match value_type {
            // A deletion.
            0 => {}
            // An id, and for a tag also the id that it peels to.
            1 | 2 => {
                let ids = cursor.take(value_type * self.id_bytes)?;
                // The others without `refs/` are ORIG_HEAD and the like.
                if name == b"HEAD" || name.starts_with(b"refs/") {
                    self.values.insert(name.into(), hex::encode(&ids[..self.id_bytes]));
                }
            }
            // A symbolic ref.
            3 => _ = cursor.string()?,
            _ => return None,
        }
        Some(())
    }

    fn log(&mut self, key: &[u8], log_type: usize, cursor: &mut Cursor) -> Option<()> {
        self.stashes.remove(key);
        if log_type == 0 {
            return Some(());
        }
        let (_old, new) = (cursor.take(self.id_bytes)?, cursor.take(self.id_bytes)?);
        let (_name, _address) = (cursor.string()?, cursor.string()?);
        let (_time, _zone) = (cursor.varint()?, cursor.take(2)?);
        let message = cursor.string()?.trim_ascii_end();
        if key.strip_prefix(STASH).is_some_and(|rest| rest.starts_with(b"\0")) {
            self.stashes.insert(key.into(), (hex::encode(new), message.into()));
        }
        Some(())
    }

    fn expand(&mut self, bytes: usize) -> Option<()> {
        self.expanded_bytes += bytes;
        (self.expanded_bytes <= MAX_EXPANDED_BYTES).then_some(())
    }
}

/// The bytes that are left.
struct Cursor<'a>(&'a [u8]);

impl<'a> Cursor<'a> {
    fn take(&mut self, count: usize) -> Option<&'a [u8]> {
        self.0.split_off(..count)
    }

    fn number(&mut self, bytes: usize) -> Option<usize> {
        Some(self.take(bytes)?.iter().fold(0, |number, &byte| number << 8 | usize::from(byte)))
    }

    fn varint(&mut self) -> Option<usize> {
        let mut byte = self.number(1)?;
        let mut value = byte & 0x7f;
        while byte & 0x80 != 0 {
            byte = self.number(1)?;
            value = value.checked_add(1)?.checked_mul(0x80)? | byte & 0x7f;
        }
        Some(value)
    }

    fn string(&mut self) -> Option<&'a [u8]> {
        let length = self.varint()?;
        self.take(length)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Git 2.47 wrote these with blocks of 256 bytes. The later two delete a stash and a tag.
    const TABLES: [&[u8]; 3] = [
        include_bytes!("../../../tests/reftable/1.ref"),
        include_bytes!("../../../tests/reftable/2.ref"),
        include_bytes!("../../../tests/reftable/3.ref"),
    ];

    #[test]
    fn reads_the_refs_and_stashes_that_git_lists() {
        let refs = read(&TABLES).unwrap();
        let values = refs.values.iter().filter(|(name, _)| *name != STASH);
        let stashes = refs.stashes.iter().map(|(id, message)| (message, id));
        let lines =
            values.chain(stashes).map(|(text, id)| format!("{id} {}\n", text.escape_ascii()));
        assert_eq!(lines.collect::<String>(), include_str!("../../../tests/reftable/refs.txt"));
    }

    #[test]
    fn a_damaged_table_causes_no_panic() {
        let mut refused = 0;
        for (position, byte) in (0..TABLES[0].len()).flat_map(|at| [(at, 0), (at, 0xff)]) {
            let mut table = TABLES[0].to_vec();
            table[position] = byte;
            refused += usize::from(read(&[&table]).is_none());
            read(&[&table[..position]]);
        }
        assert!(refused > 0);
    }
}
