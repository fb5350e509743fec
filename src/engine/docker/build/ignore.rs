//! The rules of a `.dockerignore` file. Unlike git's, each is anchored at the root, and `!` reaches into an ignored folder.

use std::io;
use std::path::Path;

use regex::Regex;

#[derive(Default)]
pub struct Ignore(Vec<Rule>);

struct Rule {
    /// Matches a path and all that is under it.
    paths: Regex,
    /// The pattern up to its first wildcard.
    prefix: String,
    keeps: bool,
}

impl Ignore {
    pub fn parse(text: &str) -> io::Result<Self> {
        let lines = text.trim_start_matches('\u{feff}').lines().filter(|line| !line.starts_with('#')).map(str::trim);
        let rule = |line: &str| {
            let pattern = clean(line.strip_prefix('!').unwrap_or(line).trim());
            let paths = Regex::new(&translate(&pattern));
            Ok(Rule {
                paths: paths.map_err(|_| io::Error::other(format!("`{line}` is not a pattern")))?,
                prefix: pattern.split(['*', '?', '[', '\\']).next().unwrap_or_default().to_owned(),
                keeps: line.starts_with('!'),
            })
        };
        lines.filter(|line| !line.is_empty()).map(rule).collect::<io::Result<_>>().map(Self)
    }

    /// The last rule that matches decides.
    pub fn excludes(&self, name: &Path) -> bool {
        let name = name.to_string_lossy();
        self.0.iter().rfind(|rule| rule.paths.is_match(&name)).is_some_and(|rule| !rule.keeps)
    }

    /// Whether an ignored folder must be looked into all the same.
    pub fn may_keep_within(&self, folder: &Path) -> bool {
        let folder = format!("{}/", folder.display());
        self.0.iter().any(|rule| rule.keeps && (rule.prefix.starts_with(&folder) || folder.starts_with(&rule.prefix)))
    }
}

fn clean(pattern: &str) -> String {
    let mut parts = Vec::new();
    for part in pattern.split('/') {
        match part {
            "" | "." => {}
            ".." if parts.last().is_some_and(|last| *last != "..") => drop(parts.pop()),
            _ => parts.push(part),
        }
    }
    parts.join("/")
}

fn translate(pattern: &str) -> String {
    let mut regex = "(?s)^".to_owned();
    let mut rest = pattern.chars().peekable();
    let mut in_class = false;
    while let Some(next) = rest.next() {
        match next {
            '\\' => regex += &regex::escape(&rest.next().unwrap_or('\\').to_string()),
            '[' | ']' if in_class == (next == ']') => {
                in_class = !in_class;
                regex.push(next);
            }
            '^' | '-' if in_class => regex.push(next),
            '*' if !in_class && rest.next_if_eq(&'*').is_some() => {
                regex += if rest.next_if_eq(&'/').is_some() { "(.*/)?" } else { ".*" };
            }
            '*' if !in_class => regex += "[^/]*",
            '?' if !in_class => regex += "[^/]",
            _ => regex += &regex::escape(&next.to_string()),
        }
    }
    regex + "(/.*)?$"
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rules_mean_what_they_do_to_docker() {
        for (rules, excluded, kept) in [
            ("*.log", "a.log", "sub/a.log"),
            ("**/*.log", "sub/deep/a.log", "a.logs"),
            ("**/.env", ".env", "a.env"),
            ("/build/", "build/a/b", "builder"),
            ("./a/../temp?", "temp1", "temp12"),
            ("*/temp*", "a/temporary/b", "a/b/temp"),
            ("data/**", "data/a/b", "data"),
            ("v[0-9].[^c]", "v1.h", "v1.c"),
            ("# a\n\n a+b \r\n", "a+b", "# a"),
            ("\\*", "*", "a"),
            ("*.md\n!README*.md\nREADME-secret.md", "README-secret.md", "README.md"),
            ("*\n!src", "tests/a", "src/deep/a"),
        ] {
            let ignore = Ignore::parse(rules).unwrap();
            assert!(ignore.excludes(Path::new(excluded)), "{rules}: {excluded}");
            assert!(!ignore.excludes(Path::new(kept)), "{rules}: {kept}");
        }
        assert!(Ignore::parse("[a").is_err());
    }

    #[test]
    fn an_ignored_folder_is_entered_only_for_an_exception() {
        let ignore = Ignore::parse("data\ntarget\n!data/small/*.txt").unwrap();
        let entered = ["data", "data/small", "data/big", "target"].map(|it| ignore.may_keep_within(Path::new(it)));
        assert_eq!(entered, [true, true, false, false]);
    }
}
