//! Checks a file's text for input that the YAML parser handles badly or explains poorly.

use std::collections::HashSet;

use regex::regex;

use super::error::{Place, Result};
use super::limits::DEPTH;

pub const NO_BREAK_SPACE: char = '\u{a0}';

pub fn too_deep() -> String {
    format!("values are nested more than {DEPTH} deep")
}

/// The parser reads the whole file before it can be stopped, in a time that grows with the square of the depth.
/// Brackets in strings count here too, so the limit is four times `DEPTH`.
pub fn check_brackets(text: &str, file: usize) -> Result<()> {
    let mut open = 0_usize;
    for (index, line) in text.lines().enumerate() {
        for byte in line.bytes() {
            match byte {
                b'[' | b'{' => open += 1,
                b']' | b'}' => open = open.saturating_sub(1),
                _ => {}
            }
            if open > 4 * DEPTH {
                return Err(Place::File { file, line: Some(index + 1) }.problem(too_deep()));
            }
        }
    }
    Ok(())
}

/// The parser confuses an anchor that is defined again with the next new one, and gives its aliases the wrong value.
pub fn check_anchors(text: &str, file: usize) -> Result<()> {
    let anchor_or_alias = regex!(r"(?:^|[ \t\[{,])(#.*|[&*][A-Za-z0-9_-]+)");
    let (mut defined, mut redefined) = (HashSet::new(), HashSet::new());
    for (index, line) in text.lines().enumerate().filter(|(_, line)| line.contains(['&', '*'])) {
        for (_, [mark]) in anchor_or_alias.captures_iter(line).map(|found| found.extract()) {
            match mark.split_at(1) {
                ("&", name) if !defined.insert(name) => {
                    redefined.insert(name);
                }
                ("*", name) if redefined.contains(name) => {
                    let place = Place::File { file, line: Some(index + 1) };
                    return Err(place.problem(format!("two anchors are named `{name}`; rename one")));
                }
                _ => {}
            }
        }
    }
    Ok(())
}

/// What probably caused a syntax error on this line.
pub fn likely_mistake(text: &str, line: usize) -> Option<&'static str> {
    let here = text.lines().nth(line.checked_sub(1)?)?;
    let above = line.checked_sub(2).and_then(|index| text.lines().nth(index)).unwrap_or_default();
    let mistakes = [
        (here.trim_start_matches(' ').starts_with('\t'), "indent with spaces, not tabs"),
        (here.starts_with("```"), "remove the code fence"),
        ([here, above].iter().any(|line| line.trim_start().starts_with("//")), "start a comment with `#`, not `//`"),
        ([here, above].concat().contains(NO_BREAK_SPACE), "this line or the one above holds a no-break space (U+00A0)"),
        (here.contains("{{") || here.contains("{%"), "put a template in quotes"),
        (here.contains(" >=") || here.contains(" *"), "put a value that starts with `>` or `*` in quotes"),
    ];
    mistakes.into_iter().find_map(|(seen, advice)| seen.then_some(advice))
}
