//! A shared object's dynamic symbols and symbol versions.

use std::fs::File;
use std::hash::{DefaultHasher, Hasher};

use object::read::elf::{FileHeader, SectionHeader, Sym};
use object::{LittleEndian as LE, ReadCache, StringTable, elf};

use super::LARGEST_TABLE;

/// Bounds what a damaged table can make us copy. Real files have a few thousand imports and a hundred versions.
const MOST_NAMES: usize = 1 << 16;
const LONGEST_NAME: usize = 1 << 12;

#[derive(Debug, Default)]
pub struct Symbols {
    /// The symbols that must be defined elsewhere. Weak ones need not be, and are left out.
    pub imports: Vec<Import>,
    /// Pairs of a file and a symbol version that the file must define.
    pub versions_needed: Vec<(String, String)>,
    pub versions_defined: Vec<String>,
    /// Sorted hashes of the names, with their addresses: the names themselves run to tens of megabytes.
    exports: Vec<(u64, u64)>,
}

#[derive(Debug)]
pub struct Import {
    pub name: String,
    /// The file that it was linked against, which only a versioned symbol records.
    pub from: Option<String>,
}

/// A symbol's name, ready to be looked up in many files.
#[derive(Clone, Copy)]
pub struct Key(u64);

impl Key {
    pub fn new(name: &[u8]) -> Self {
        let mut hasher = DefaultHasher::new();
        hasher.write(name);
        Self(hasher.finish())
    }
}

impl Symbols {
    pub(super) fn read(file: File) -> Option<Self> {
        let data = &ReadCache::new(file);
        let sections = elf::FileHeader64::<LE>::parse(data).ok()?.sections(LE, data).ok()?;
        let table = sections.iter().find(|section| section.sh_type(LE) == elf::SHT_DYNSYM)?;
        let names = sections.section(table.link(LE)).ok()?;
        let tables = [elf::SHT_DYNSYM, elf::SHT_GNU_VERSYM, elf::SHT_GNU_VERDEF, elf::SHT_GNU_VERNEED];
        let mut read_whole = sections.iter().filter(|section| tables.contains(&section.sh_type(LE))).chain([names]);
        if read_whole.any(|section| section.sh_size(LE) > LARGEST_TABLE) {
            return None;
        }
        let names = names.data(LE, data).ok()?;
        let names: StringTable = StringTable::new(names);
        let text = |bytes: &[u8]| String::from_utf8_lossy(&bytes[..bytes.len().min(LONGEST_NAME)]).into_owned();

        let mut symbols = Self::default();
        let mut file_by_version = std::collections::HashMap::new();
        if let Some((mut files, _)) = sections.gnu_verneed(LE, data).ok()? {
            while let Some((file, mut versions)) = files.next().ok()? {
                let file = text(file.file(LE, names).ok()?);
                while let Some(version) = versions.next().ok()? {
                    file_by_version.insert(version.vna_other.get(LE), file.clone());
                    if !version.vna_flags.get(LE).contains(elf::VER_FLG_WEAK) {
                        push(&mut symbols.versions_needed, (file.clone(), text(version.name(LE, names).ok()?)))?;
                    }
                }
            }
        }
        if let Some((mut versions, _)) = sections.gnu_verdef(LE, data).ok()? {
            while let Some((_, mut aliases)) = versions.next().ok()? {
                push(&mut symbols.versions_defined, text(aliases.next().ok()??.name(LE, names).ok()?))?;
            }
        }

        let versions = sections.gnu_versym(LE, data).ok()?.map(|(versions, _)| versions).unwrap_or_default();
        let entries: &[elf::Sym64<LE>] = table.data_as_array(LE, data).ok()?;
        for (index, symbol) in entries.iter().enumerate().filter(|(_, symbol)| !symbol.is_local()) {
            let name = symbol.name(LE, names).ok()?;
            let name = &name[..name.len().min(LONGEST_NAME)];
            if !symbol.is_undefined(LE) {
                symbols.exports.push((Key::new(name).0, symbol.st_value(LE)));
            } else if !symbol.is_weak() {
                let from = versions.get(index).and_then(|version| file_by_version.get(&version.0.get(LE).index()));
                push(&mut symbols.imports, Import { name: text(name), from: from.cloned() })?;
            }
        }
        symbols.exports.sort_unstable();
        Some(symbols)
    }

    pub fn defines(&self, key: Key) -> bool {
        self.find(key).is_some()
    }

    pub(super) fn address(&self, name: &str) -> Option<u64> {
        self.find(Key::new(name.as_bytes()))
    }

    fn find(&self, key: Key) -> Option<u64> {
        self.exports.binary_search_by_key(&key.0, |(hash, _)| *hash).ok().map(|index| self.exports[index].1)
    }
}

fn push<T>(list: &mut Vec<T>, item: T) -> Option<()> {
    (list.len() < MOST_NAMES).then(|| list.push(item))
}
