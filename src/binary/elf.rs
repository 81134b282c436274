//! The few facts of an ELF file that say what it needs to start. Only they are read from disk.

use std::ffi::{CStr, OsStr, OsString};
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use object::elf::{self, FileHeader64};
use object::read::elf::{Dyn, FileHeader, ProgramHeader};
use object::{LittleEndian, ReadCache, ReadRef};

/// Far above any real program's count of segments or dynamic entries.
const MAX_ENTRIES: usize = 4096;

#[derive(Default)]
pub(super) struct Elf {
    pub loader: Option<PathBuf>,
    pub needed: Vec<OsString>,
    /// RUNPATH and RPATH.
    pub search: Vec<OsString>,
}

impl Elf {
    /// `None` unless it is an ELF file for this machine.
    pub fn read(file: File) -> Option<Self> {
        let (data, endian) = (&ReadCache::new(file), LittleEndian);
        let header = FileHeader64::<LittleEndian>::parse(data).ok()?;
        let native = if cfg!(target_arch = "x86_64") { elf::EM_X86_64 } else { elf::EM_AARCH64 };
        let loadable = [elf::ET_EXEC, elf::ET_DYN].contains(&header.e_type(endian));
        if header.e_machine(endian) != native
            || !loadable
            || usize::from(header.e_phnum(endian)) > MAX_ENTRIES
        {
            return None;
        }
        let segments = header.program_headers(endian, data).ok()?;
        let small = || {
            segments.iter().filter(|segment| segment.p_filesz(endian) <= 16 * MAX_ENTRIES as u64)
        };
        let loader = small().find(|segment| segment.p_type(endian) == elf::PT_INTERP);
        let loader = loader
            .and_then(|segment| CStr::from_bytes_until_nul(segment.data(endian, data).ok()?).ok());
        let entries =
            small().find_map(|segment| segment.dynamic(endian, data).ok()?).unwrap_or(&[]);
        let values = |tag| {
            let entries =
                entries.iter().take_while(move |entry| entry.d_tag(endian) != elf::DT_NULL);
            entries
                .filter(move |entry| entry.d_tag(endian) == tag)
                .map(move |entry| entry.d_val(endian))
        };

        let table = values(elf::DT_STRTAB).next().and_then(|address| {
            segments.iter().filter(|segment| segment.p_type(endian) == elf::PT_LOAD).find_map(
                |segment| {
                    let within = address.checked_sub(segment.p_vaddr(endian))?;
                    segment
                        .p_offset(endian)
                        .checked_add(within)
                        .filter(|_| within < segment.p_filesz(endian))
                },
            )
        });
        let strings = |tag| {
            values(tag).filter_map(move |offset| {
                let start = table?.checked_add(offset)?;
                let length = data.len().ok()?.checked_sub(start)?.min(if tag == elf::DT_NEEDED {
                    512
                } else {
                    16384
                });
                let text =
                    CStr::from_bytes_until_nul(data.read_bytes_at(start, length).ok()?).ok()?;
                Some(OsStr::from_bytes(text.to_bytes()).to_owned())
            })
        };
        Some(Self {
            loader: loader.map(|path| OsStr::from_bytes(path.to_bytes()).into()),
            needed: strings(elf::DT_NEEDED).collect(),
            search: strings(elf::DT_RUNPATH).chain(strings(elf::DT_RPATH)).take(2).collect(),
        })
    }
}
