//! Tells from a name that its value may be a secret, and from a value that it is none.

use std::sync::LazyLock;

use aho_corasick::AhoCorasick;
use regex::{Regex, regex};

use crate::model::component::Subject;

/// These count as a whole word of a name, so that `PATH` and `AUTHOR` do not.
const WORDS: &str = "auth authorization bearer cookie cred creds hmac jwt key keys pass pat pw pwd sas sig signature";
/// These count at the end of a word too, as in `PGPASSWORD`.
const ENDINGS: &str = "accesskey apikey credential credentials passphrase passwd password privatekey secret secretkey secrets token tokens";
const SHORTEST_SECRET: usize = 6;

/// A quick test that most text fails.
pub fn may_have_secret_name(text: &str) -> bool {
    static ANY: LazyLock<AhoCorasick> = LazyLock::new(|| {
        let words = WORDS.split(' ').chain(ENDINGS.split(' '));
        AhoCorasick::builder().ascii_case_insensitive(true).build(words).expect("the words fit in memory")
    });
    ANY.is_match(text)
}

pub fn is_secret_name(name: &str) -> bool {
    let word_pattern = regex!("[A-Z]*[a-z]+|[A-Z]+");
    let is_secret =
        |word: String| WORDS.split(' ').any(|it| word == it) || ENDINGS.split(' ').any(|it| word.ends_with(it));
    may_have_secret_name(name)
        && word_pattern.find_iter(name).map(|word| word.as_str().to_ascii_lowercase()).any(is_secret)
}

/// Whether the name ends as only a credential's does. `dispatch_key` does not, and `api_key` does.
pub fn is_credential_name(name: &str) -> bool {
    let letters = name.replace(['-', '_'], "").to_ascii_lowercase();
    ENDINGS.split(' ').any(|ending| letters.ends_with(ending))
}

/// Whether it is short, a number, a boolean, a version, a path or a component. Masking such a value would only garble a report.
pub fn is_plain(value: &str) -> bool {
    static PLAIN: LazyLock<Regex> = LazyLock::new(|| {
        let forms = [
            "(?i-u:enabled|disabled|default)",
            // One or more numbers or versions: `1e-6`, `512MiB`, `2.8.0rc1+cu128`, `8.0;9.0+PTX`.
            r"(?:[-+v]?[0-9]+(?:[.][0-9]+)*(?:[A-Za-z]{1,3}|[eE][-+]?[0-9]+)?(?:[,; ]+|$)|v?[0-9]+(?:[.][0-9]+)+[-+.[:alnum:]]{0,24}(?:[,; ]+|$))+",
            r"(?:~|[.]{0,2})/[-./:_[:alnum:] ]*",
            r"[-._[:alnum:]]+(?:/[-._[:alnum:]]+)+[.][a-z]{1,5}",
        ];
        Regex::new(&format!("^(?:{})$", forms.join("|"))).expect("the pattern is valid")
    });
    let value = value.trim();
    value.chars().count() < SHORTEST_SECRET
        || value.parse::<Subject>().is_ok()
        || (PLAIN.is_match(value) && !is_base64_key(value))
}

/// One such key in 64 starts with a slash.
fn is_base64_key(value: &str) -> bool {
    let kinds = [u8::is_ascii_uppercase, u8::is_ascii_lowercase];
    let is_mixed = kinds.iter().all(|is_kind| value.bytes().filter(is_kind).count() >= 6);
    value.len() >= 32 && is_mixed && value.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'/')
}
