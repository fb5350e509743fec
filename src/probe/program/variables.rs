//! Which search variables the image's program was started with.

use std::collections::BTreeMap;
use std::env;
use std::ffi::{OsStr, OsString};

use super::shipped;
use crate::model::protocol::Fact;
use crate::model::watched::SEARCH_VARIABLES;
use crate::probe::discover::program::name_of;
use crate::probe::watch::Watched;
use crate::probe::watch::ledger::Start;
use crate::probe::watch::tree::{Member, Tree};

const LIBRARY_PATH: &str = "LD_LIBRARY_PATH";

type Variables = BTreeMap<String, String>;

/// What images run beside their program. Such a server is taken for the program only if there is no other.
const SIDE_SERVICES: [&str; 9] =
    ["jupyter", "sshd", "nginx", "caddy", "cloudflared", "code-server", "filebrowser", "syncthing", "tensorboard"];

/// The variables for the checks, and a process whose library path is another. `ports` are those that the image exposes,
/// and `lost` the background jobs that have failed.
pub fn facts(watched: &mut Watched, tree: &Tree, ports: &[u16], lost: &[Start]) -> Vec<Fact> {
    // The first process has no record until it becomes another program.
    let mut chosen = shipped::start_of_program(watched, tree).map(|start| changed(&start)).unwrap_or_default();
    let candidates = candidates(watched, tree, ports);
    let known = |it: &Member| Some((it.name(), changed(&watched.start_of(it)?)));
    let theirs: Vec<_> = candidates.iter().filter_map(known).collect();
    // Such a service says nothing by what it lacks, since a script starts it before preparing for the program.
    let are_side_services = candidates.iter().all(is_side_service);
    for name in SEARCH_VARIABLES {
        let Some(((_, first), rest)) = theirs.split_first() else { break };
        let matters = first.contains_key(name) || (chosen.contains_key(name) && !are_side_services);
        if matters && rest.iter().all(|(_, it)| it.get(name) == first.get(name)) {
            chosen.insert(name.to_owned(), value(first, name));
        }
    }

    // A job that has failed may only have lacked a GPU.
    let has_own_path = |(_, variables): &(String, Variables)| variables.contains_key(LIBRARY_PATH);
    let lost = lost.iter().map(|it| (it.name(), changed(it))).filter(has_own_path);
    let likely = theirs.into_iter().filter(|it| !are_side_services || has_own_path(it)).chain(lost);
    let others = tree.workers().filter_map(known).filter(has_own_path);
    let apart = |((program, variables), may_be_the_program)| {
        let path = value(&variables, LIBRARY_PATH);
        (path != value(&chosen, LIBRARY_PATH)).then_some(Fact::Unvetted { program, path, may_be_the_program })
    };
    let unvetted = likely.map(|it| (it, true)).chain(others.map(|it| (it, false))).find_map(apart);
    unvetted.into_iter().chain([Fact::Variables(chosen)]).collect()
}

/// What a script changed a variable to, or else the image's own value.
fn value(changed: &Variables, name: &str) -> String {
    changed.get(name).cloned().or_else(|| env::var(name).ok()).unwrap_or_default()
}

fn is_side_service(process: &Member) -> bool {
    let is_listed = |word: &String| SIDE_SERVICES.iter().any(|it| name_of(word.as_ref()).starts_with(it));
    // The interpreter, and its script or `-m` and a module.
    process.arguments().iter().take(3).any(is_listed)
}

/// The processes that may be the image's program, where the foreground only launches them or waits for them.
fn candidates(watched: &Watched, tree: &Tree, ports: &[u16]) -> Vec<Member> {
    let Some(program) = tree.foreground().pop() else { return Vec::new() };
    let is_filler = |it: &Member| it.is_in_between() || it.is_passive() || it.name() == "sleep";
    let is_launched = |it: &Member| watched.start_of(it).is_some_and(|it| !it.in_background);
    let listens = |it: &Member| tree.own_port(it).is_some();
    let is_exposed = |it: &Member| tree.own_port(it).is_some_and(|port| ports.contains(&port));
    let mut found = match is_filler(program) || watched.may_be_in_background(program, tree) {
        true => Vec::from_iter(tree.workers().filter(|it| !is_filler(it)).cloned()),
        false if listens(program) => Vec::new(),
        false => Vec::from_iter(tree.descendants(program).into_iter().filter(|it| is_launched(it) && listens(it))),
    };
    for is_likelier in [&listens as &dyn Fn(&Member) -> bool, &|it| !is_side_service(it), &is_exposed] {
        if found.iter().any(is_likelier) {
            found.retain(is_likelier);
        }
    }
    found
}

/// The search variables that the image's scripts set for a program. One that they took away is empty.
fn changed(start: &Start) -> Variables {
    let value = |name: &str| {
        let unset = (!start.is_cleared && name != "PATH").then(OsString::new);
        let value = start.variables.get(OsStr::new(name)).cloned().or(unset)?;
        (value != env::var_os(name).unwrap_or_default()).then_some(value)?.into_string().ok()
    };
    SEARCH_VARIABLES.iter().filter_map(|&name| Some((name.to_owned(), value(name)?))).collect()
}
