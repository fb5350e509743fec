//! The folder in which `counter.c` reports from inside a program's processes.
//!
//! | File | Holds |
//! |---|---|
//! | `counts` | Three shared words: launches, whether to write `program-N` files, and how many there are |
//! | `notes` | Entries of a letter, a process id and a text, each ended by a zero byte |
//! | `program-N` | Who started a program, and with which environment |
//!
//! | Note | The process |
//! |---|---|
//! | `S` | Has the counter. The text is its parent's id. |
//! | `X`, `F` | Is about to become the program that the text names; or failed to |
//! | `P` | Was spawned as that program |
//! | `E` | Has exited with 0. Noted only where `program-N` files are written. |
//! | `D`, `L` | Has loaded the driver; or has that file loaded beside the driver |
//! | `!` | May launch kernels that are not counted, for the reason in the text |

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::fs::{self, File, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, str};

use super::tree::{self, Tree};
use crate::model::protocol::{COUNTER_FILE, WORK_FOLDER};
use crate::model::watched::Kernels;
use crate::probe::discover::program::name_of;

pub const VARIABLE: &str = "GPUVET_LEDGER";
/// Tools that are static, or that libraries run in an empty environment, and that launch no kernel.
const HARMLESS: &str = "ldconfig ldconfig.real ld-linux-x86-64.so.2 ld-linux-aarch64.so.1 uname file lscpu lspci nvidia-smi \
    nvidia-modprobe gcc cc c++ g++ ld objdump ptxas nvcc git ninja id nproc getconf hostname which";
const MAX_NOTE_BYTES: u64 = 256 << 20;
/// A process that uses a GPU lives much longer than this.
const STRAY_INTERVAL: Duration = Duration::from_millis(100);

pub struct Ledger {
    folder: PathBuf,
    counter: PathBuf,
    /// The name of a process that was seen with the driver and without the counter.
    stray: Option<String>,
    next_look: Instant,
}

/// How a program was started.
pub struct Start {
    pub pid: u32,
    pub by_shell: bool,
    pub in_background: bool,
    pub owner: (u32, u32),
    pub folder: PathBuf,
    pub program: String,
    /// Where its standard error goes, and how many bytes were there before it.
    pub errors: (PathBuf, u64),
    /// Whether it was given a new environment, whose later changes are not seen.
    pub is_cleared: bool,
    pub variables: BTreeMap<OsString, OsString>,
}

impl Start {
    pub fn name(&self) -> String {
        name_of(self.program.as_ref()).to_owned()
    }
}

impl Ledger {
    pub fn for_kernels() -> io::Result<Self> {
        Self::create(0)
    }

    /// Also keeps the environment of each program that is started.
    pub fn for_starts() -> io::Result<Self> {
        Self::create(1)
    }

    fn create(records_programs: u64) -> io::Result<Self> {
        let probe = env::current_exe()?;
        let (folder, counter) = (probe.with_file_name(WORK_FOLDER), probe.with_file_name(COUNTER_FILE));
        if counter.as_os_str().as_bytes().iter().any(|byte| b" :".contains(byte)) {
            return Err(io::Error::other(format!("LD_PRELOAD cannot name {}", counter.display())));
        }
        let folder = folder.join(format!("{:016x}", fastrand::u64(..)));
        fs::create_dir(&folder)?;
        fs::write(folder.join("counts"), [0, records_programs, 0].map(u64::to_ne_bytes).concat())?;
        fs::write(folder.join("notes"), "")?;
        // The program may change its user.
        for (name, mode) in [("counts", 0o666), ("notes", 0o666), ("", 0o777)] {
            fs::set_permissions(folder.join(name), Permissions::from_mode(mode))?;
        }
        Ok(Self { folder, counter, stray: None, next_look: Instant::now() })
    }

    pub(super) fn attach_to(&self, command: &mut Command) {
        let own =
            command.get_envs().find(|(name, _)| *name == "LD_PRELOAD").and_then(|(_, it)| it.map(OsStr::to_owned));
        let before = own.or_else(|| env::var_os("LD_PRELOAD")).filter(|it| !it.is_empty());
        let all: Vec<_> = before.into_iter().chain([self.counter.clone().into()]).collect();
        command.env("LD_PRELOAD", all.join(":".as_ref())).env(VARIABLE, &self.folder);
    }

    pub(super) fn note_start(&self, pid: u32, command: &Command) {
        let note = format!("P {pid} {}\0", command.get_program().display());
        let _ =
            File::options().append(true).open(self.folder.join("notes")).and_then(|mut it| it.write(note.as_bytes()));
    }

    /// Finds processes that lost the counter in a way that it could not note.
    pub(super) fn look_for_strays(&mut self, tree: &Tree) {
        if self.stray.is_some() || Instant::now() < self.next_look || self.launches() > 0 {
            return;
        }
        let is_stray = |maps: String| maps.contains("/libcuda.so") && !maps.contains(&format!("/{COUNTER_FILE}"));
        let stray = tree.members.iter().find(|it| is_stray(tree::text(it.pid, "maps")));
        self.stray = stray.map(|it| tree::text(it.pid, "comm").trim().to_owned()).filter(|it| !is_harmless(it));
        self.next_look = Instant::now() + STRAY_INTERVAL;
    }

    fn word(&self, index: usize) -> u64 {
        let bytes = fs::read(self.folder.join("counts")).unwrap_or_default();
        bytes.as_chunks().0.get(index).map_or(0, |word| u64::from_ne_bytes(*word))
    }

    pub fn launches(&self) -> u64 {
        self.word(0)
    }

    fn notes(&self) -> Vec<Note> {
        let mut bytes = Vec::new();
        let _ = File::open(self.folder.join("notes")).and_then(|it| it.take(MAX_NOTE_BYTES).read_to_end(&mut bytes));
        parse(&String::from_utf8_lossy(&bytes))
    }

    /// `launches` is the count for the time in question, and `matters` picks the processes that could have launched more.
    pub fn kernels(&self, launches: u64, matters: impl Fn(u32) -> bool) -> Kernels {
        if launches > 0 {
            return Kernels::Launched(launches);
        }
        let notes = self.notes();
        let stray = self.stray.as_ref().map(|name| format!("{name} loaded the driver in an environment of its own"));
        match blind_spot(&notes, matters).or(stray) {
            Some(why) => Kernels::Unknown(why),
            None if notes.iter().any(|(kind, ..)| *kind == 'D') => Kernels::NoneLaunched,
            None => Kernels::DriverNotLoaded,
        }
    }

    /// The files in the processes that loaded the driver.
    pub fn files(&self) -> BTreeSet<PathBuf> {
        let named: BTreeSet<_> = self.notes().into_iter().filter(|(kind, ..)| *kind == 'L').map(|it| it.2).collect();
        named.into_iter().filter_map(|path| fs::canonicalize(path).ok()).collect()
    }

    /// The processes that are known to have exited with 0.
    pub fn succeeded(&self) -> HashSet<u32> {
        self.notes().into_iter().filter(|(kind, ..)| *kind == 'E').map(|it| it.1).collect()
    }

    /// The newest first.
    pub fn starts(&self) -> impl Iterator<Item = Start> {
        (0..self.word(2)).rev().take(10_000).filter_map(|number| {
            let bytes = fs::read(self.folder.join(format!("program-{number}"))).ok()?;
            let mut parts = bytes.split(|byte| *byte == 0);
            let head: Vec<_> = str::from_utf8(parts.next()?).ok()?.splitn(7, ' ').collect();
            let id = |index: usize| head.get(index)?.parse::<u32>().ok();
            let program = String::from_utf8_lossy(parts.next()?).into_owned();
            let errors = (OsStr::from_bytes(parts.next()?).into(), head.get(5)?.parse().ok()?);
            let variables = Vec::from_iter(parts.filter_map(|entry| {
                let (name, value) = entry.split_at(entry.iter().position(|byte| *byte == b'=')?);
                Some((OsStr::from_bytes(name).to_owned(), OsStr::from_bytes(&value[1..]).to_owned()))
            }));
            Some(Start {
                pid: id(0)?,
                by_shell: id(1)? == 1,
                in_background: id(2)? == 1,
                owner: (id(3)?, id(4)?),
                folder: head.get(6)?.into(),
                program,
                errors,
                is_cleared: variables.iter().all(|(name, _)| name != VARIABLE),
                variables: without_counter(variables.into_iter()),
            })
        })
    }
}

/// An environment as it would have been if nothing had been watching.
pub fn without_counter(variables: impl Iterator<Item = (OsString, OsString)>) -> BTreeMap<OsString, OsString> {
    let mut variables: BTreeMap<_, _> = variables.collect();
    variables.remove(OsStr::new(VARIABLE));
    if let Some((name, preload)) = variables.remove_entry(OsStr::new("LD_PRELOAD")) {
        let (preload, own) =
            (preload.to_string_lossy(), env::current_exe().unwrap_or_default().with_file_name(COUNTER_FILE));
        let others: Vec<_> = preload.split([':', ' ']).filter(|it| !it.is_empty() && own != **it).collect();
        variables.extend((!others.is_empty()).then(|| (name, others.join(":").into())));
    }
    variables
}

type Note = (char, u32, String);

fn parse(text: &str) -> Vec<Note> {
    let note = |entry: &str| {
        let mut parts = entry.splitn(3, ' ');
        Some((parts.next()?.chars().next()?, parts.next()?.parse().ok()?, parts.next()?.to_owned()))
    };
    text.split('\0').filter_map(note).collect()
}

fn is_harmless(program: &str) -> bool {
    HARMLESS.split_whitespace().any(|it| it == name_of(program.as_ref()))
}

/// Why a launch could have been missed: a program was started, and the counter did not start with it.
fn blind_spot(notes: &[Note], matters: impl Fn(u32) -> bool) -> Option<String> {
    let (mut pending, mut counted, mut spawned) = (HashMap::new(), HashSet::new(), Vec::new());
    for (kind, pid, text) in notes {
        match kind {
            '!' => return Some(text.clone()),
            'X' => _ = pending.insert(*pid, text),
            'F' => _ = pending.remove(pid),
            // The parent writes this, and may do so after the child's own notes.
            'P' => spawned.push((*pid, text)),
            // A static wrapper, such as tini, hides nothing if its child has the counter.
            'S' => [Some(*pid), text.parse().ok()].into_iter().flatten().for_each(|pid| {
                pending.remove(&pid);
                counted.insert(pid);
            }),
            _ => {}
        }
    }
    let unseen = spawned.into_iter().filter(|(pid, _)| !counted.contains(pid)).chain(pending);
    let program =
        unseen.filter(|(pid, _)| matters(*pid)).map(|(_, program)| program).filter(|it| !is_harmless(it)).min()?;
    Some(format!("{program} is static or set-user-ID, or was given a cleared environment"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_program_that_started_without_the_counter_is_a_blind_spot() {
        for (notes, unseen) in [
            ("S 5 1,P 5 sh,X 5 /a/app,F 5 /a/app,X 5 /b/app,S 5 1", None),
            ("P 5 tini-static,S 6 5", None),
            ("P 5 python,S 5 1,X 6 /sbin/ldconfig", None),
            ("P 5 static", Some("static")),
            ("S 5 1,X 5 app,P 5 env", Some("app")),
            ("P 5 python,S 5 1,P 6 app,S 7 5", Some("app")),
        ] {
            let why = blind_spot(&parse(&notes.replace(',', "\0")), |_| true);
            assert_eq!(why.as_deref().and_then(|it| it.split(' ').next()), unseen, "{notes}");
        }
    }
}
