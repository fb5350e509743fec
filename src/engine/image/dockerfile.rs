//! Finds the images that a Dockerfile draws on, so that they are pulled, retried and pruned like any other.
//!
//! Mistakes in the Dockerfile are left for the builder to report.

use std::collections::{BTreeMap, BTreeSet};

use parse_dockerfile::{Flag, Instruction};
use regex::{Captures, regex};

use crate::engine::own_platform;
use crate::model::cell::Build;

type Arguments = BTreeMap<String, String>;

struct Stage {
    name: Option<String>,
    /// Images, and other stages by name or number.
    sources: Vec<String>,
}

/// Those that the build's target needs, and the image of its `# syntax=` line.
pub fn base_images(build: &Build) -> Vec<String> {
    let text = std::fs::read(&build.dockerfile).unwrap_or_default();
    images_in(String::from_utf8_lossy(&text).trim_start_matches('\u{feff}'), &build.args, build.target.as_deref())
}

fn images_in(text: &str, given: &Arguments, target: Option<&str>) -> Vec<String> {
    let stages = stages(&without_heredocs(text), given);
    // Parsed apart from the rest, which may be in the language that it names.
    let header =
        format!("{}\nFROM scratch", Vec::from_iter(text.lines().take_while(|it| it.starts_with('#'))).join("\n"));
    let syntax =
        parse_dockerfile::parse(&header).ok().and_then(|it| Some(it.parser_directives.syntax?.value.value.to_owned()));
    let named =
        |name: &str| stages.iter().position(|it| it.name.as_deref().is_some_and(|it| it.eq_ignore_ascii_case(name)));
    let mut pending = Vec::from_iter(target.map_or(stages.len().checked_sub(1), named));
    let (mut seen, mut images) = (BTreeSet::new(), BTreeSet::from_iter(syntax));
    while let Some(index) = pending.pop() {
        let Some(stage) = stages.get(index).filter(|_| seen.insert(index)) else { continue };
        for (position, source) in stage.sources.iter().enumerate() {
            // `FROM` sees only earlier stages: `FROM alpine AS alpine` names an image.
            match named(source).or_else(|| source.parse().ok()).filter(|other| position > 0 || *other < index) {
                Some(other) => pending.push(other),
                None if source == "scratch" || !is_reference(source) => {}
                None => drop(images.insert(source.clone())),
            }
        }
    }
    images.into_iter().collect()
}

fn is_reference(text: &str) -> bool {
    text.split(['/', ':', '@']).all(|part| {
        part.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
            && part.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
    })
}

/// The parser knows a here-document only at the start of a command. It would read that of `RUN cat <<EOF` as instructions.
fn without_heredocs(text: &str) -> String {
    let heredoc = regex!(r#"(?:^|\s)\d?<<-?["']?([A-Za-z_]\w*)"#);
    let (mut kept, mut lines, mut ends) = (String::new(), text.lines(), Vec::new());
    while let Some(line) = lines.next() {
        kept += &format!("{}\n", line.replace("<<", ""));
        if !line.trim_start().starts_with('#') {
            ends.extend(heredoc.captures_iter(line).map(|found| found[1].to_owned()));
            for end in ends.extract_if(.., |_| !line.trim_end().ends_with('\\')) {
                lines.clone().position(|line| line.trim() == end).and_then(|body| lines.nth(body));
            }
        }
    }
    kept
}

fn stages(text: &str, given: &Arguments) -> Vec<Stage> {
    let platform = own_platform();
    let (os, arch) = platform.split_once('/').unwrap_or_default();
    let automatic = |side| {
        [("PLATFORM", &*platform), ("OS", os), ("ARCH", arch)].map(|it| (format!("{side}{}", it.0), it.1.to_owned()))
    };
    let mut globals: Arguments = ["BUILD", "TARGET"].into_iter().flat_map(automatic).collect();
    let mut stages = Vec::<Stage>::new();
    for instruction in parse_dockerfile::parse_iter(text).into_iter().flatten().flatten() {
        match (instruction, stages.last_mut()) {
            (Instruction::Arg(arg), None) => {
                for word in shlex::Shlex::new(&arg.arguments.value) {
                    let (name, default) = word.split_once('=').map_or((&*word, None), |(name, it)| (name, Some(it)));
                    let value = given.get(name).cloned().or_else(|| default.map(|it| expand(it, &globals)));
                    globals.extend(value.map(|value| (name.to_owned(), value)));
                }
            }
            (Instruction::From(from), _) => stages.push(Stage {
                name: from.as_.map(|(_, name)| name.value.into_owned()),
                sources: vec![expand(&from.image.value, &globals)],
            }),
            (Instruction::Copy(copy), Some(stage)) => stage.sources.extend(copy.options.iter().filter_map(source_in)),
            (Instruction::Run(run), Some(stage)) => stage.sources.extend(run.options.iter().filter_map(source_in)),
            _ => {}
        }
    }
    stages
}

/// The `X` of `--from=X` or `--mount=type=bind,from=X`.
fn source_in(flag: &Flag<'_>) -> Option<String> {
    let value = flag.value.as_ref()?.value.replace(['"', '\''], "");
    if flag.name.value == "from" {
        Some(value)
    } else {
        Some(value.split(',').find_map(|it| it.strip_prefix("from="))?.to_owned())
    }
}

/// Fills variables in from the inside out, as a shell would, and drops quotes.
fn expand(word: &str, arguments: &Arguments) -> String {
    // `$NAME`, or a `${NAME}` with no other inside it and perhaps an operator and its operand.
    let variable = regex!(r"\$(?:(\w+)|\{(\w+)(?:(:?[-+?]|##?|%%?|//?)([^${}]*))?\})");
    let fill = |found: &Captures<'_>| {
        let group = |index| found.get(index).map_or("", |it| it.as_str());
        let set = arguments.get(&[group(1), group(2)].concat()).map(String::as_str);
        let (operator, operand, value) = (group(3), group(4), set.unwrap_or_default());
        let set = set.filter(|value| !value.is_empty() || !operator.starts_with(':'));
        let glob = glob::Pattern::new(operand).unwrap_or_default();
        let cuts = value.char_indices().map(|(at, _)| at).chain([value.len()]).map(|at| value.split_at(at));
        let mut tails = cuts.clone().filter(|(head, _)| glob.matches(head)).map(|(_, tail)| tail);
        let mut heads = cuts.filter(|(_, tail)| glob.matches(tail)).map(|(head, _)| head);
        let (old, new) = operand.split_once('/').unwrap_or((operand, ""));
        match operator.trim_start_matches(':') {
            "-" => set.unwrap_or(operand),
            "+" => set.map_or("", |_| operand),
            "#" => tails.next().unwrap_or(value),
            "##" => tails.next_back().unwrap_or(value),
            "%" => heads.next_back().unwrap_or(value),
            "%%" => heads.next().unwrap_or(value),
            "/" => return value.replacen(old, new, 1),
            "//" => return value.replace(old, new),
            _ => value,
        }
        .to_owned()
    };
    // Bounded, since a value may name itself.
    (0..4).fold(word.replace(['"', '\''], ""), |word, _| variable.replace_all(&word, fill).into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn images(text: &str, target: Option<&str>) -> Vec<String> {
        images_in(text, &Arguments::from([("CUDA".to_owned(), "12.8.1".to_owned())]), target)
    }

    #[test]
    fn arguments_are_filled_in() {
        for (text, image) in [
            (
                "ARG CUDA=11\nARG OS=\"ubuntu\" B=c:$CUDA-${OS}\nfrom --platform=$BUILDPLATFORM $B as x",
                "c:12.8.1-ubuntu",
            ),
            ("ARG CUDA\nARG A\nFROM ${A:-c:${CUDA%.*}}${A:+-x}", "c:12.8"),
            ("ARG CUDA\nFROM c:${CUDA%%.*}-${CUDA##*.}-${CUDA//./}", "c:12-1-1281"),
            ("FROM c:1$CUDA", "c:1"),
            ("FROM \\\n # why\n  alpine AS alpine", "alpine"),
            ("# escape=`\nFROM `\n a", "a"),
            ("FROM a\nRUN python <<'EOF'\nfrom b import c\nEOF\nRUN echo $((1 <<X))", "a"),
            ("FROM b\nRUN cat <<A >a && \\\n cat <<B\nwords\nA\nmore\nB\nCOPY <<C /c\nC\nFROM a", "a"),
        ] {
            assert_eq!(images(text, None), [image], "{text}");
        }
    }

    #[test]
    fn only_what_the_target_needs_counts() {
        let text = "FROM a AS One\nFROM b AS unused\nFROM c\nFROM one\nCOPY --from=2 x y\nCOPY --link --from=d x y\n\
                    RUN --mount=type=bind,from=e,target=/e tool --from=f";
        assert_eq!(images(text, None), ["a", "c", "d", "e"]);
        assert_eq!(images(text, Some("unused")), ["b"]);
        assert_eq!(images("# syntax=docker/dockerfile:1\nFROM scratch", None), ["docker/dockerfile:1"]);
    }

    #[test]
    fn a_dockerfiles_own_mistakes_are_left_to_the_builder() {
        for text in ["", "FROM", "FROM $UNSET", "FROM c:${UNSET}-x", "FROM scratch\nCOPY --from=9 a b"] {
            assert_eq!(images(text, None), [""; 0], "{text}");
        }
    }
}
