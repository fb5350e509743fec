//! Reads `ld.so.cache`, since an image may have no `ldconfig` to ask.

use std::ffi::CStr;
use std::path::PathBuf;

const OLD_MAGIC: &[u8] = b"ld.so-1.7.0";
const MAGIC: &[u8] = b"glibc-ld.so.cache1.1";
const HEADER_BYTES: usize = 48;
const ENTRY_BYTES: usize = 24;
/// An entry's flags for a glibc library of this architecture.
const NATIVE: usize = if cfg!(target_arch = "aarch64") { 0x0a03 } else { 0x0303 };

/// The sonames and paths of this architecture's libraries, in the cache's order. Damaged entries are ignored.
pub fn parse(file: &[u8]) -> Vec<(String, PathBuf)> {
    let Some(cache) = current_format(file) else { return Vec::new() };
    let text = |offset: usize| CStr::from_bytes_until_nul(cache.get(offset..)?).ok()?.to_str().ok();
    let entries = cache.get(HEADER_BYTES..).unwrap_or_default().chunks_exact(ENTRY_BYTES);
    entries
        .take(number(cache, MAGIC.len()).unwrap_or(0))
        .filter(|entry| number(entry, 0) == Some(NATIVE))
        .filter_map(|entry| Some((text(number(entry, 4)?)?.to_owned(), text(number(entry, 8)?)?.into())))
        .collect()
}

/// Before glibc 2.32 the current format follows a table in the old one.
fn current_format(file: &[u8]) -> Option<&[u8]> {
    let start = if file.starts_with(OLD_MAGIC) { (16 + 12 * number(file, 12)?).next_multiple_of(8) } else { 0 };
    file.get(start..).filter(|cache| cache.starts_with(MAGIC))
}

fn number(bytes: &[u8], offset: usize) -> Option<usize> {
    Some(u32::from_ne_bytes(*bytes.get(offset..)?.first_chunk()?) as usize)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cache(entries: &[(usize, &str, &str)]) -> Vec<u8> {
        let mut bytes = [MAGIC, &(entries.len() as u32).to_ne_bytes()].concat();
        bytes.resize(HEADER_BYTES, 0);
        let mut strings = Vec::new();
        for (flags, name, path) in entries {
            let at = HEADER_BYTES + ENTRY_BYTES * entries.len() + strings.len();
            bytes.extend([*flags, at, at + name.len() + 1, 0, 0, 0].iter().flat_map(|n| (*n as u32).to_ne_bytes()));
            strings.extend(format!("{name}\0{path}\0").bytes());
        }
        [bytes, strings].concat()
    }

    #[test]
    fn both_formats_give_this_architectures_entries() {
        let new = cache(&[(0x0003, "liba.so.1", "/lib32/liba.so.1"), (NATIVE, "liba.so.1", "/lib/liba.so.1")]);
        let both = [OLD_MAGIC, &[0], &1u32.to_ne_bytes(), &[0; 16], &new].concat();
        for file in [new, both] {
            assert_eq!(parse(&file), [("liba.so.1".to_owned(), "/lib/liba.so.1".into())]);
        }
    }

    #[test]
    fn a_cut_cache_gives_only_whole_entries() {
        let whole = cache(&[(NATIVE, "liba.so.1", "/lib/liba.so.1"), (NATIVE, "libb.so.2", "/lib/libb.so.2")]);
        for length in 0..whole.len() {
            assert!(parse(&whole).starts_with(&parse(&whole[..length])));
        }
    }
}
