//! Reads files as editors save them, and keeps their text so that a problem can be given its line.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use encoding_rs_io::DecodeReaderBytes;

use super::error::{Place, Result};
use super::limits::FILE_BYTES;
use super::node::{Kind, Node};
use super::yaml;
use crate::model::results::Origin;

#[derive(Debug, Default)]
pub struct Sources(Vec<Source>);

#[derive(Debug)]
struct Source {
    path: PathBuf,
    text: String,
}

impl Sources {
    /// Parses a file. One that cannot be read is a problem of the place that names it.
    pub fn read(&mut self, path: &Path, named_at: Place) -> Result<Node> {
        let name = if named_at == Place::Arguments { Path::new("the file") } else { path }.display();
        let mut bytes = Vec::new();
        File::open(path)
            .and_then(|file| DecodeReaderBytes::new(file).take(FILE_BYTES as u64 + 1).read_to_end(&mut bytes))
            .map_err(|error| named_at.problem(format!("cannot read {name}")).caused_by(error))?;
        let file = self.0.len();
        let whole = Place::File { file, line: None };
        self.0.push(Source { path: path.to_owned(), text: String::new() });
        if bytes.len() > FILE_BYTES {
            return Err(whole.problem(format!("the file is larger than {} MiB", FILE_BYTES >> 20)));
        }
        self.0[file].text = checked_text(&bytes, file)?;
        let root = yaml::parse(&self.0[file].text, file)?;
        match root.kind {
            Kind::Null => Err(whole.problem("the file is empty; `gpuvet init` writes one to start from")),
            _ => Ok(root),
        }
    }

    /// The file and the line of a place. `first` is the file to name for the arguments.
    pub fn locate(&self, place: Place, first: &Path) -> Origin {
        let (file, line) = match place {
            Place::Arguments => (first, None),
            Place::File { file, line } => (&*self.0[file].path, line),
            Place::Node { file, number } => (&*self.0[file].path, yaml::line_of(&self.0[file].text, number)),
        };
        Origin { file: file.to_owned(), line }
    }
}

/// The text, with `\n` for every line end.
fn checked_text(bytes: &[u8], file: usize) -> Result<String> {
    let text = String::from_utf8_lossy(bytes).replace("\r\n", "\n").replace('\r', "\n");
    for (index, line) in text.lines().enumerate() {
        let place = Place::File { file, line: Some(index + 1) };
        // A comment in a legacy encoding changes nothing.
        if line.contains(char::REPLACEMENT_CHARACTER) && !line.trim_start().starts_with('#') {
            return Err(place.problem("this line is not valid UTF-8; save the file as UTF-8"));
        }
        if let Some(control) = line.chars().find(|c| c.is_control() && *c != '\t') {
            return Err(place.problem(format!("this line holds the control character U+{:04X}", control as u32)));
        }
    }
    Ok(text)
}
