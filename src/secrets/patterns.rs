//! Secrets that nobody has named, and that their shape or their place in a line gives away.

use std::ops::Range;
use std::sync::LazyLock;

use regex::{Captures, Regex, regex};

use super::MASKED;
use super::guess::{is_credential_name, is_secret_name, may_have_secret_name};

/// The tokens of the services that GPU images are built and run with.
const TOKENS: [&str; 12] = [
    "gh[oprsu]_[[:alnum:]]{30,}",
    "github_pat_[[:word:]]{30,}",
    "gl(?:pat|cbt|dt|rt)-[-[:word:]]{20,}",
    "hf_[[:alnum:]]{30,}",
    "nvapi-[-[:word:]]{30,}",
    "dckr_(?:pat|oat)_[-[:word:]]{20,}",
    "pypi-AgE[-[:word:]]{30,}",
    "sk-(?:(?:ant|proj|svcacct)-[-[:word:]]{30,}|[[:alnum:]]{32,})",
    "(?:AKIA|ASIA)[A-Z0-9]{16}",
    "(?:AIza|ya29[.])[-[:word:]]{30,}",
    "xox[abprs]-[-[:alnum:]]{20,}",
    "eyJ[-[:word:]]{8,}[.]eyJ[-[:word:]]{8,}[.][-[:word:]]*",
];
const SHORTEST_TOKEN: usize = 20;
const PRIVATE_KEY: &str =
    r"-----BEGIN [A-Z ]*PRIVATE KEY-----(?:\\n|[-[:alnum:]+/=:,[:space:]])*?(?:-----END [A-Z ]*PRIVATE KEY-----|$)";

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the pattern is valid")
}

/// A password may hold a bare `/`, but digits and a `/` after the colon are a port.
static URL_USER: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"://([^[:space:]/]+|[^[:space:]/:@\[]*:(?:[0-9]*[^[:space:]0-9/]|/)[^[:space:]@]*)@"));

/// Masks what is a credential for certain: a well-known token, and a URL's user, password and signed query.
pub fn mask_credentials(text: &str) -> String {
    static TOKEN: LazyLock<Regex> = LazyLock::new(|| pattern(&format!("{}|{PRIVATE_KEY}", TOKENS.join("|"))));
    let query_pattern = regex!(r#"(://[^[:space:]?]*)\?([^[:space:]`)'"]+)"#);
    let header_pattern = regex!(r#"((?i-u:authorization)["']?: *["']?[[:alpha:]]+ )[-[:word:].~+/=]{8,}"#);
    let signed = |found: &Captures| {
        let mut names = found[2].split('&').filter_map(|pair| Some(pair.split_once('=')?.0));
        if names.any(is_secret_name) { format!("{}?{MASKED}", &found[1]) } else { found[0].to_owned() }
    };
    let mut text = if text.len() < SHORTEST_TOKEN { text.into() } else { TOKEN.replace_all(text, MASKED) };
    if text.contains("://") {
        text = query_pattern
            .replace_all(&URL_USER.replace_all(&text, format!("://{MASKED}@")), signed)
            .into_owned()
            .into();
    }
    if may_have_secret_name(&text) {
        header_pattern.replace_all(&text, format!("${{1}}{MASKED}")).into_owned()
    } else {
        text.into_owned()
    }
}

/// Where `text` has a value after a secret's name: `NAME=VALUE`, `--name VALUE`, `"name": "VALUE"` or `X-Name: VALUE`.
pub fn named_values(text: &str) -> Vec<Range<usize>> {
    static NAME: LazyLock<Regex> = LazyLock::new(|| {
        pattern(
            r#"--([-[:word:]]+)[ =]|([[:alpha:]][-[:word:]]*)=|["']([-[:word:]]+)["']: *|(?-u:\b)([Xx]-[-[:word:]]+): *"#,
        )
    });
    let value_pattern = regex!(r#"^(?:'([^'\n]*)'|"([^"\n]*)"|([^-[:space:],'"`][^[:space:],'"`]*))"#);
    let value = |found: Captures| {
        let name = found.iter().skip(1).flatten().next()?.as_str();
        // Errors and logs are full of words like `key` and `pass`. Variables have them in capitals.
        let is_variable = !name.contains(|c: char| c.is_ascii_lowercase());
        let start = found.get_match().end();
        let value = (is_credential_name(name) || (is_variable && is_secret_name(name)))
            .then(|| value_pattern.captures(&text[start..]))??;
        value.iter().skip(1).flatten().next().map(|it| start + it.start()..start + it.end())
    };
    if may_have_secret_name(text) { NAME.captures_iter(text).filter_map(value).collect() } else { Vec::new() }
}

/// The password of each URL in `text`, decoded. A user with no password is taken for a token.
pub fn url_passwords(text: &str) -> impl Iterator<Item = String> {
    URL_USER.captures_iter(text).map(|found| {
        let password = found[1].split_once(':').map_or(&found[1], |(_, password)| password);
        percent_encoding::percent_decode_str(password).decode_utf8_lossy().into_owned()
    })
}
