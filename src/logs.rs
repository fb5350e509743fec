//! Reads a log in the forms that users have: with colours and progress bars, in UTF-16, or in an archive.

use std::io::{self, BufRead, BufReader, Cursor, ErrorKind, Read, Seek};

use anstream::adapter::strip_str;
use encoding_rs_io::DecodeReaderBytes;
use flate2::read::MultiGzDecoder;

/// How much of a file is looked at to tell its format.
const HEAD_BYTES: u64 = 64 << 10;
/// A longer line is read in pieces.
const PIECE_BYTES: u64 = 64 << 10;
/// The end of a piece is read again with the next one, in case a message lies across the cut.
const OVERLAP_BYTES: usize = 1024;
/// An archive can be made to hold itself.
const MOST_NESTED_ARCHIVES: usize = 4;
/// How xz, zstd, LZ4, 7-Zip and PDF files start. A small one can be mostly text.
const OTHER_FORMATS: [&[u8]; 5] = [b"\xfd7zXZ", b"\x28\xb5\x2f\xfd", b"\x04\x22\x4d\x18", b"7z\xbc\xaf", b"%PDF-"];

#[derive(Debug, thiserror::Error)]
pub enum LogError {
    #[error("the archive is damaged or cut short")]
    Damaged(#[source] io::Error),
    /// Holds the file's name, if the log is an archive.
    #[error("{} is not text, nor a .gz, .zip or .tar file", .0.as_deref().unwrap_or("it"))]
    NotText(Option<String>),
    #[error(transparent)]
    Other(#[from] io::Error),
}

/// What a log turned out to hold.
#[derive(Debug, Default)]
pub struct Contents {
    /// Each text file's name, and how many lines came before it.
    text_files: Vec<(Option<String>, u64)>,
    lines: u64,
    /// For the first file that was left out because it is not text.
    pub left_out: Option<LogError>,
}

impl Contents {
    /// For a number that [`read`] gave: the file's name, if the log is an archive, and the line in that file.
    pub fn locate(&self, number: u64) -> (Option<String>, u64) {
        let (file, before) = self.text_files.iter().rfind(|(_, before)| *before < number).cloned().unwrap_or_default();
        (file, number - before)
    }
}

/// Passes each line's plain text to `visit`, with a number that counts on through all the files of an archive.
/// Each state of a progress bar is passed separately, under the same number.
pub fn read(log: &mut dyn Read, visit: &mut dyn FnMut(u64, &str)) -> Result<Contents, LogError> {
    let mut reader = Reader { visit, contents: Contents::default() };
    reader.file(log, None, 0).map_err(|error| match error.kind() {
        ErrorKind::UnexpectedEof | ErrorKind::InvalidData | ErrorKind::InvalidInput => LogError::Damaged(error),
        _ => LogError::Other(error),
    })?;
    Ok(reader.contents)
}

struct Reader<'a> {
    visit: &'a mut dyn FnMut(u64, &str),
    contents: Contents,
}

impl Reader<'_> {
    /// `depth` counts the archives that the file is in.
    fn file(&mut self, file: &mut dyn Read, name: Option<&str>, depth: usize) -> io::Result<()> {
        if depth > MOST_NESTED_ARCHIVES {
            return Err(io::Error::other(format!("archives are nested more than {MOST_NESTED_ARCHIVES} deep")));
        }
        let (head, mut file) = peek(file)?;
        let inner = |entry: &str| name.map_or_else(|| entry.to_owned(), |outer| format!("{outer}/{entry}"));
        let is_bzip2 = head.starts_with(b"BZh") && head.get(4..10) == Some(b"1AY&SY");
        if head.starts_with(b"\x1f\x8b") {
            self.file(&mut MultiGzDecoder::new(file), name, depth + 1)
        } else if head.starts_with(b"PK\x03\x04") {
            // A zip's index is at its end, and a pipe cannot be read out of order.
            let mut copy = tempfile::tempfile()?;
            io::copy(&mut file, &mut copy)?;
            copy.rewind()?;
            let mut archive = zip::ZipArchive::new(BufReader::new(copy))?;
            (0..archive.len()).try_for_each(|index| {
                let mut entry = archive.by_index(index)?;
                let name = inner(&entry.name()?);
                self.file(&mut entry, Some(&name), depth + 1)
            })
        } else if matches!(head.get(257..263), Some(b"ustar\0" | b"ustar ")) && head[..257].contains(&0) {
            for entry in tar::Archive::new(&mut file).entries()? {
                let mut entry = entry?;
                let name = inner(&entry.path()?.to_string_lossy());
                self.file(&mut entry, Some(&name), depth + 1)?;
            }
            // The checksum of a .tar.gz comes after the last file.
            io::copy(&mut file, &mut io::sink()).map(drop)
        } else {
            let (text_head, text) = peek(DecodeReaderBytes::new(file))?;
            if is_bzip2 || OTHER_FORMATS.iter().any(|start| head.starts_with(start)) || is_binary(&text_head) {
                self.contents.left_out.get_or_insert(LogError::NotText(name.map(str::to_owned)));
                return Ok(());
            }
            self.contents.text_files.push((name.map(str::to_owned), self.contents.lines));
            self.lines(BufReader::new(text))
        }
    }

    fn lines(&mut self, mut text: impl BufRead) -> io::Result<()> {
        let mut piece = Vec::new();
        self.contents.lines += 1;
        loop {
            let is_full = text.by_ref().take(PIECE_BYTES).read_until(b'\n', &mut piece)? as u64 == PIECE_BYTES;
            let ends_line = piece.ends_with(b"\n");
            let is_cut = is_full && !ends_line;
            // Half of a token would not be masked, so a piece ends with a whole word.
            let half_word = piece.iter().rev().take(OVERLAP_BYTES / 2).position(u8::is_ascii_whitespace);
            let end = piece.len() - half_word.filter(|_| is_cut).unwrap_or(0);
            for part in String::from_utf8_lossy(&piece[..end]).split(['\r', '\n']).filter(|part| !part.is_empty()) {
                (self.visit)(self.contents.lines, &strip_str(part).to_string());
            }
            if is_cut {
                piece.drain(..piece.len() - OVERLAP_BYTES);
            } else if ends_line {
                self.contents.lines += 1;
                piece.clear();
            } else {
                return Ok(());
            }
        }
    }
}

/// The start of a stream, and the whole stream.
fn peek(mut stream: impl Read) -> io::Result<(Vec<u8>, impl Read)> {
    let mut head = Vec::new();
    stream.by_ref().take(HEAD_BYTES).read_to_end(&mut head)?;
    Ok((head.clone(), Cursor::new(head).chain(stream)))
}

/// About a tenth of binary data is control codes that no terminal uses. Zeros say nothing: a rotated log can hold many.
fn is_binary(head: &[u8]) -> bool {
    let strange = head.iter().filter(|byte| matches!(byte, 1..=6 | 16..=26 | 28..=31)).count();
    strange * 30 > head.iter().filter(|byte| **byte != 0).count()
}
