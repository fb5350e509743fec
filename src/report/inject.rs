//! Puts the table between two markers in a user's document.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use pulldown_cmark::{Event, Parser, Tag};
use tempfile::NamedTempFile;

const START: &str = "<!-- gpuvet:start -->";
const END: &str = "<!-- gpuvet:end -->";
const MARKDOWN_EXTENSIONS: [&str; 7] = ["md", "markdown", "mdown", "mkd", "mdx", "qmd", "rmd"];

#[derive(Debug, thiserror::Error)]
pub enum InjectError {
    #[error(transparent)]
    Read(io::Error),
    #[error("it needs one line `{START}`, and below that one line `{END}`, both outside code blocks")]
    Markers,
    #[error(transparent)]
    Write(io::Error),
    #[error("it is half written, and its earlier text is in {}", backup.display())]
    HalfWritten { source: io::Error, backup: PathBuf },
}

impl InjectError {
    /// Whether the user named a file that cannot take the table.
    pub fn is_usage(&self) -> bool {
        matches!(self, Self::Read(_) | Self::Markers)
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Syntax {
    Markdown,
    /// HTML or plain text, where neither indentation nor a row of `~` starts a code block.
    Other,
}

pub fn into_file(path: &Path, table: &str) -> Result<(), InjectError> {
    let before = fs::read_to_string(path).map_err(InjectError::Read)?;
    let real = path.canonicalize().map_err(InjectError::Read)?;
    // Any extension counts, so that `README.md.in` is Markdown too.
    let names = [path, &real].map(|path| path.file_name().unwrap_or_default().to_string_lossy().to_lowercase());
    let is_markdown = names.iter().flat_map(|name| name.split('.').skip(1)).any(|it| MARKDOWN_EXTENSIONS.contains(&it));
    let after = between_markers(&before, if is_markdown { Syntax::Markdown } else { Syntax::Other }, table)?;
    if after == before { Ok(()) } else { overwrite(&real, before.as_bytes(), after.as_bytes()) }
}

/// A marker counts only on a line of its own and outside code blocks, so a document may mention or show one.
fn between_markers(document: &str, syntax: Syntax, table: &str) -> Result<String, InjectError> {
    let (byte_order_mark, text) = document.split_at(document.len() - document.trim_start_matches('\u{feff}').len());
    let code = Parser::new(text).into_offset_iter().filter(|(event, range)| {
        matches!(event, Event::Start(Tag::CodeBlock(_)))
            && (syntax == Syntax::Markdown || text[range.clone()].starts_with("```"))
    });
    let code: Vec<_> = code.map(|(_, range)| range).collect();
    let lines_with = |marker: &str| {
        let outside_code = text.match_indices(marker).filter(|(at, _)| !code.iter().any(|block| block.contains(at)));
        let lines = outside_code.map(|(at, _)| {
            let start = text[..at].rfind('\n').map_or(0, |end| end + 1);
            start..text[at..].find('\n').map_or(text.len(), |end| at + end + 1)
        });
        lines.filter(|line| text[line.clone()].trim() == marker).collect::<Vec<_>>()
    };
    match (lines_with(START).as_slice(), lines_with(END).as_slice()) {
        ([start], [end]) if start.end <= end.start => {
            let (above, below) = (&text[..start.end], &text[end.start..]);
            let table = format!("\n{table}\n").replace('\n', if above.ends_with("\r\n") { "\r\n" } else { "\n" });
            // Below the table, an indented marker would become a code block.
            let below = if syntax == Syntax::Markdown { below.trim_start() } else { below };
            Ok([byte_order_mark, above, &table, below].concat())
        }
        _ => Err(InjectError::Markers),
    }
}

/// Writes into the file itself, because a new file would not have its owner, its permissions or its other names.
/// That is not atomic, so a copy of the old text is kept until the file is whole again.
fn overwrite(path: &Path, before: &[u8], after: &[u8]) -> Result<(), InjectError> {
    let file = File::options().write(true).open(path).map_err(InjectError::Write)?;
    let mut backup = backup(path, before).map_err(InjectError::Write)?;
    let write = |bytes: &[u8]| {
        // What makes the file longer goes first, so that a full disk shows before any old text is touched.
        let (over_old, beyond) = bytes.split_at(bytes.len().min(before.len()));
        file.write_all_at(beyond, over_old.len() as u64)?;
        file.write_all_at(over_old, 0)?;
        file.set_len(bytes.len() as u64)?;
        file.sync_all()
    };
    let Err(source) = write(after) else { return Ok(()) };
    if file.set_len(before.len() as u64).and_then(|()| write(before)).is_ok() {
        return Err(InjectError::Write(source));
    }
    backup.disable_cleanup(true);
    Err(InjectError::HalfWritten { source, backup: backup.path().to_owned() })
}

fn backup(path: &Path, text: &[u8]) -> io::Result<NamedTempFile> {
    let mut backup = NamedTempFile::with_prefix_in(".gpuvet-backup-", path.parent().unwrap_or(path))?;
    backup.write_all(text)?;
    backup.as_file().sync_all()?;
    Ok(backup)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_marked_part_changes_and_it_keeps_the_line_ends() {
        let document = |middle: &str| format!("see `{END}`\r\n{START}\r\n{middle}{END}\r\nafter");
        let once = between_markers(&document("old\r\n"), Syntax::Markdown, "a\nb\n").unwrap();
        assert_eq!(once, document("\r\na\r\nb\r\n\r\n"));
        assert_eq!(between_markers(&once, Syntax::Markdown, "a\nb\n").unwrap(), once);
    }

    #[test]
    fn markers_that_are_absent_reversed_or_repeated_are_refused() {
        for lines in [&[][..], &[START], &[END], &[END, START], &[START, END, START, END]] {
            assert!(between_markers(&lines.join("\n"), Syntax::Markdown, "table").is_err(), "{lines:?}");
        }
    }
}
