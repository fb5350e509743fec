//! JSON writes a character such as U+1F680 as a surrogate pair, `\ud83d\ude80`, which the YAML parser refuses.
//!
//! Such text is an escape only in double quotes, and only the parser knows where those are. So it is given
//! `\0d83d\0de80` instead. That comes back with two NULs from double quotes, and unchanged from anywhere else.

use std::borrow::Cow;

use regex::{Captures, regex};

/// For a file's text, before it is parsed.
pub fn hide(text: &str) -> Cow<'_, str> {
    regex!(r"\\u([dD][89abAB][[:xdigit:]]{2})\\u([dD][c-fC-F][[:xdigit:]]{2})").replace_all(text, r"\0${1}\0${2}")
}

/// For each scalar that the parser gives back.
pub fn restore(scalar: &str) -> Cow<'_, str> {
    let hidden = regex!(r"(?:\x00|\\0)([dD][89abAB][[:xdigit:]]{2})(?:\x00|\\0)([dD][c-fC-F][[:xdigit:]]{2})");
    hidden.replace_all(scalar, |pair: &Captures| {
        let as_typed = format!(r"\u{}\u{}", &pair[1], &pair[2]);
        let is_escape = pair[0].starts_with('\0');
        if is_escape { serde_json::from_str(&format!("\"{as_typed}\"")).expect("a valid pair") } else { as_typed }
    })
}
