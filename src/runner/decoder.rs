//! Picks the probe's events out of a container's output, and keeps the ends of the rest.

use crate::engine::Stream;
use crate::model::protocol::{Event, Observation};
use crate::model::text::HeadAndTail;
use crate::model::transcript::Transcript;

/// Far above any event. A longer line is some other program's.
const LONGEST_LINE: usize = 8 << 20;
const KEPT_BYTES: usize = 16 * 1024;

pub struct Decoder {
    prefix: String,
    line: Vec<u8>,
    other: HeadAndTail,
    pub transcript: Transcript,
}

impl Decoder {
    pub fn new(token: &str) -> Self {
        Self {
            prefix: format!("{token} "),
            line: Vec::new(),
            other: HeadAndTail::new(KEPT_BYTES),
            transcript: Transcript::default(),
        }
    }

    pub fn push(&mut self, stream: Stream, bytes: &[u8]) {
        if stream == Stream::Stderr {
            return self.other.push(bytes);
        }
        let mut rest = bytes;
        while !rest.is_empty() {
            let piece;
            (piece, rest) = rest.split_at(memchr::memchr(b'\n', rest).map_or(rest.len(), |end| end + 1));
            self.line.extend(piece);
            if piece.ends_with(b"\n") || self.line.len() > LONGEST_LINE {
                self.end_line();
            }
        }
    }

    /// Ends the output with a line of gpuvet's own.
    pub fn note(&mut self, text: &str) {
        self.other.push(&std::mem::take(&mut self.line));
        self.other.push(format!("\n{text}\n").as_bytes());
    }

    /// The events, and what else was printed.
    pub fn finish(mut self) -> (Transcript, String) {
        self.other.push(&self.line);
        (self.transcript, self.other.text())
    }

    fn end_line(&mut self) {
        // An entrypoint may pipe its child's output through something that puts a timestamp before each line.
        let prefix = self.prefix.as_bytes();
        let start = self.line.windows(prefix.len()).take(256).position(|window| window == prefix);
        match start.and_then(|start| serde_json::from_slice(&self.line[start + prefix.len()..]).ok()) {
            Some(event) => {
                if let Event::Finished(Observation { id, seconds, .. }) = &event {
                    tracing::debug!("{id} has ended, after {seconds:.3} s");
                }
                self.transcript.record(event)
            }
            None if self.line == b"\n" => {}
            None => self.other.push(&self.line),
        }
        self.line.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const STREAM: &[u8] = b"banner\nhalf a line\nT \"Hello\"\nX {\"Done\":{\"events\":1}}\n\xff\n12:00 T {\"Announce\":[\"a/b\"]}\r\nT {\"Done\":{\"events\":2}}\n";

    #[test]
    fn events_survive_noise_and_any_chunking() {
        for size in 1..STREAM.len() {
            let mut decoder = Decoder::new("T");
            STREAM.chunks(size).for_each(|chunk| decoder.push(Stream::Stdout, chunk));
            let (transcript, other) = decoder.finish();
            assert!(transcript.is_whole() && transcript.announced.len() == 1);
            assert!(other.starts_with("banner\nhalf a line\nX {"));
        }
    }

    #[test]
    fn a_stream_that_lost_any_part_of_an_event_is_not_whole() {
        let announce = STREAM.windows(8).position(|it| it == b"Announce").unwrap();
        let garbled = [&STREAM[..announce], &STREAM[announce + 1..]].concat();
        for stream in (0..STREAM.len()).map(|end| &STREAM[..end]).chain([garbled.as_slice()]) {
            let mut decoder = Decoder::new("T");
            decoder.push(Stream::Stdout, stream);
            assert!(!decoder.finish().0.is_whole());
        }
    }
}
