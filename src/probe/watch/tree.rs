//! The processes that descend from this one, as `/proc` shows them.

use std::collections::HashSet;
use std::time::{Duration, Instant};
use std::{fs, process, thread};

use crate::probe::bindings::os;
use crate::probe::discover::program::{SHELLS, is_wrapper, name_of};

/// A process stuck in the GPU driver can outlive SIGKILL.
const KILL_TIMEOUT: Duration = Duration::from_secs(10);
/// A `sleep` of more seconds than this is only there to keep a container alive.
const ENDLESS_SLEEP: f64 = 600.0;
const LOG_READERS: [&str; 8] = ["tee", "tail", "cat", "ts", "grep", "sed", "awk", "logger"];

#[derive(Debug, Clone)]
pub struct Member {
    pub pid: u32,
    parent: u32,
    group: u32,
    state: char,
    cpu_ticks: u64,
}

impl Member {
    fn read(pid: u32) -> Option<Self> {
        let stat = text(pid, "stat");
        // The name before these may hold anything.
        let fields: Vec<_> = stat.rsplit_once(") ")?.1.split(' ').collect();
        let number = |index: usize| fields.get(index)?.parse::<u64>().ok();
        // A process whose first thread has ended shows as a zombie while the others run.
        let state = fields[0].chars().next().filter(|it| *it != 'Z' || number(17) <= Some(1)).unwrap_or('S');
        let (parent, group) = (number(1)? as u32, number(2)? as u32);
        Some(Self { pid, parent, group, state, cpu_ticks: (11..=14).filter_map(number).sum() })
    }

    pub fn arguments(&self) -> Vec<String> {
        text(self.pid, "cmdline").split_terminator('\0').map(str::to_owned).collect()
    }

    pub fn is_shell(&self) -> bool {
        SHELLS.contains(&&*self.name())
    }

    /// Whether it only runs other programs. A process has no arguments for a moment while it changes its program.
    pub fn is_in_between(&self) -> bool {
        self.is_shell() || self.arguments().first().is_none_or(|it| is_wrapper(name_of(it.as_ref())))
    }

    pub fn name(&self) -> String {
        self.arguments().first().map(|it| name_of(it.as_ref()).to_owned()).unwrap_or_default()
    }

    /// Whether it only passes a log on, or keeps the container alive.
    pub fn is_passive(&self) -> bool {
        LOG_READERS.contains(&&*self.name()) || self.sleeps_for_good()
    }

    pub fn sleeps_for_good(&self) -> bool {
        match &self.arguments()[..] {
            [program, time, ..] if name_of(program.as_ref()) == "sleep" => !is_short(time),
            [program, .., file] => name_of(program.as_ref()) == "tail" && file == "/dev/null",
            _ => false,
        }
    }

    /// Whether a shell with job control, or `setsid`, has taken it out of the shell's group.
    pub(super) fn is_detached_from(&self, shell: &Member) -> bool {
        self.group != shell.group
    }

    /// Whether it will go on by itself after a while.
    fn is_pausing(&self) -> bool {
        match &self.arguments()[..] {
            [program, time, ..] if name_of(program.as_ref()) == "sleep" => is_short(time),
            // `tail -f` sleeps between its looks at a file.
            [program, ..] if name_of(program.as_ref()) == "tail" => false,
            _ => text(self.pid, "wchan").contains("nanosleep"),
        }
    }

    /// Whether it has a handler for the signal, or waits for it.
    pub fn heeds(&self, signal: i32) -> bool {
        let status = text(self.pid, "status");
        let mask = |name| status.lines().find_map(|it| u64::from_str_radix(it.strip_prefix(name)?.trim(), 16).ok());
        let waits = text(self.pid, "wchan").contains("sigtimedwait");
        waits
            || is_wrapper(&self.name())
            || ["SigCgt:", "SigBlk:"].into_iter().any(|it| mask(it).is_none_or(|mask| mask >> (signal - 1) & 1 == 1))
    }

    /// Whether any of its threads is running, or is waiting for a processor or a disk.
    fn is_at_work(&self) -> bool {
        let threads = fs::read_dir(format!("/proc/{}/task", self.pid)).into_iter().flatten().flatten();
        let mut stats = threads.map(|it| text(self.pid, &format!("task/{}/stat", it.file_name().display())));
        "RD".contains(self.state) || stats.any(|it| it.rsplit_once(") ").is_some_and(|it| it.1.starts_with(['R', 'D'])))
    }

    /// How often it has left a processor, if it is asleep now and waits for a child or a signal.
    fn naps(&self) -> Option<u64> {
        let (status, place) = (text(self.pid, "status"), text(self.pid, "wchan"));
        // Some kernels do not say where a process sleeps.
        let waits = place.len() < 2 || ["do_wait", "sigsuspend", "sigtimedwait"].iter().any(|it| place.contains(it));
        let count = |line: &str| line.split_once("ctxt_switches:")?.1.trim().parse::<u64>().ok();
        (waits && status.contains("\nState:\tS")).then(|| status.lines().filter_map(count).sum())
    }

    /// Its real user and group.
    pub fn owner(&self) -> Option<(u32, u32)> {
        let status = text(self.pid, "status");
        let id = |name| status.lines().find_map(|it| it.strip_prefix(name)?.split_whitespace().next()?.parse().ok());
        id("Uid:").zip(id("Gid:"))
    }

    /// The inodes of its sockets. Absent where it is another user's.
    fn sockets(&self) -> Option<Vec<String>> {
        let entries = fs::read_dir(format!("/proc/{}/fd", self.pid));
        let is_listed = entries.is_ok();
        let links: Vec<_> = entries.into_iter().flatten().flatten().map(|it| fs::read_link(it.path())).collect();
        let inode =
            |link: &std::path::PathBuf| Some(link.to_str()?.strip_prefix("socket:[")?.trim_end_matches(']').to_owned());
        let is_readable = is_listed && (links.is_empty() || links.iter().any(Result::is_ok));
        // One that has just ended has no arguments, and no sockets.
        (is_readable || self.arguments().is_empty()).then(|| links.iter().flatten().filter_map(inode).collect())
    }
}

fn is_short(sleep: &str) -> bool {
    let unit = if sleep.ends_with('m') { 60.0 } else { 1.0 };
    sleep.trim_end_matches(['s', 'm']).parse().is_ok_and(|it: f64| it * unit < ENDLESS_SLEEP)
}

pub fn text(pid: u32, file: &str) -> String {
    String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/{file}")).unwrap_or_default()).into_owned()
}

pub struct Tree {
    first: u32,
    /// Parents come before their children.
    pub members: Vec<Member>,
}

impl Tree {
    /// Also reaps the orphans that have ended. `first` is the child that the caller waits for itself.
    pub fn read(first: u32) -> Self {
        let pids = fs::read_dir("/proc").into_iter().flatten().flatten();
        let all: Vec<_> = pids.filter_map(|entry| Member::read(entry.file_name().to_str()?.parse().ok()?)).collect();
        let mut members = below(process::id(), &all);
        for ended in members.extract_if(.., |it| it.state == 'Z') {
            if ended.parent == process::id() && ended.pid != first {
                os::reap(ended.pid);
            }
        }
        Self { first, members }
    }

    pub fn children(&self, parent: &Member) -> impl Iterator<Item = &Member> + use<'_> {
        let parent = parent.pid;
        self.members.iter().filter(move |it| it.parent == parent)
    }

    pub fn descendants(&self, of: &Member) -> Vec<Member> {
        below(of.pid, &self.members)
    }

    /// The first process, then the newest child of each shell or wrapper, down to the program. A child that is passive,
    /// or is a shell that runs nothing, is taken only if there is no other.
    pub fn foreground(&self) -> Vec<&Member> {
        let is_active = |it: &Member| !it.is_passive() && (!it.is_shell() || self.children(it).next().is_some());
        let next =
            |it: &&Member| it.is_in_between().then(|| self.children(it).max_by_key(|it| (is_active(it), it.pid)))?;
        std::iter::successors(self.members.iter().find(|it| it.pid == self.first), next).collect()
    }

    pub fn program(&self) -> Option<&Member> {
        self.foreground().pop().filter(|it| !it.is_in_between())
    }

    /// Its processes other than shells, wrappers and passive ones.
    pub fn workers(&self) -> impl Iterator<Item = &Member> {
        self.members.iter().filter(|it| !it.is_in_between() && !it.is_passive())
    }

    /// The foreground, if its shells and wrappers are waiting. It is the same at two looks only if none has run in between.
    pub fn resting_foreground(&self) -> Option<Vec<(u32, u64)>> {
        let naps = |it: &Member| if it.is_in_between() { it.naps() } else { Some(0) };
        self.foreground().into_iter().map(|it| Some((it.pid, naps(it)?))).collect()
    }

    /// Whether a shell of the foreground has another child, which may be the one that it waits for.
    pub fn has_other_jobs(&self) -> bool {
        self.foreground().iter().any(|it| it.is_in_between() && self.children(it).count() > 1)
    }

    pub fn own_port(&self, member: &Member) -> Option<u16> {
        self.ports_of(std::slice::from_ref(member)).first().map(|it| it.port)
    }

    /// A port on which the process listens, or else one of its descendants.
    pub fn port_of(&self, member: &Member) -> Option<u16> {
        let family = || [vec![member.clone()], self.descendants(member)].concat();
        self.own_port(member).or_else(|| self.ports_of(&family()).first().map(|it| it.port))
    }

    pub fn ports(&self) -> Vec<Listener> {
        self.ports_of(&self.members)
    }

    /// Where some of them are another user's, the ports that no other program of the tree can have.
    fn ports_of(&self, members: &[Member]) -> Vec<Listener> {
        let mut listeners = listeners();
        if listeners.is_empty() {
            return listeners;
        }
        let is_other = |it: &&Member| members.iter().all(|own| own.pid != it.pid) && !it.is_in_between();
        match sockets_of(members.iter()) {
            Some(own) => listeners.retain(|it| own.contains(&it.inode)),
            None => {
                let others = sockets_of(self.members.iter().filter(is_other));
                listeners.retain(|it| others.as_ref().is_some_and(|others| !others.contains(&it.inode)));
            }
        }
        listeners
    }

    pub fn activity(&self) -> Vec<(u32, u64)> {
        self.members.iter().map(|it| (it.pid, it.cpu_ticks)).collect()
    }

    pub fn is_at_work(&self) -> bool {
        self.members.iter().any(Member::is_at_work) || self.foreground().last().is_some_and(|it| it.is_pausing())
    }
}

fn sockets_of<'a>(members: impl Iterator<Item = &'a Member>) -> Option<HashSet<String>> {
    Some(members.map(Member::sockets).collect::<Option<Vec<_>>>()?.into_iter().flatten().collect())
}

fn below(pid: u32, all: &[Member]) -> Vec<Member> {
    let (mut found, mut parent, mut next) = (Vec::<Member>::new(), Some(pid), 0);
    // The bound is for a list that was read while ids were being reused.
    while let Some(pid) = parent.filter(|_| next <= all.len()) {
        found.extend(all.iter().filter(|it| it.parent == pid).cloned());
        (parent, next) = (found.get(next).map(|it| it.pid), next + 1);
    }
    found
}

pub fn kill_descendants(first: u32) {
    let start = Instant::now();
    while start.elapsed() < KILL_TIMEOUT {
        // One of another user's cannot be killed, and is not waited for.
        if Tree::read(first).members.iter().filter(|it| os::signal(it.pid, libc::SIGKILL)).count() == 0 {
            return;
        }
        thread::sleep(Duration::from_millis(2));
    }
}

/// Stands for both loopback addresses, since such a socket may or may not take IPv4 too.
pub const ANY_IPV6: &str = "[::]";

pub struct Listener {
    pub port: u16,
    /// Where to reach it, as a URL spells that.
    pub host: String,
    /// Whether it has a connection that its program has not accepted yet.
    pub has_backlog: bool,
    inode: String,
}

/// The TCP sockets that are listening in this network, whoever has them.
pub fn listeners() -> Vec<Listener> {
    const LISTEN: &str = "0A";
    let parse = |line: &str| {
        let fields: Vec<_> = line.split_whitespace().collect();
        let (address, port) = fields.get(1).filter(|_| fields.get(3) == Some(&LISTEN))?.split_once(':')?;
        let word = |at: usize| Some(u32::from_str_radix(address.get(at..at + 8)?, 16).ok()?.to_ne_bytes());
        let bytes: Vec<u8> = (0..4).map_while(|index| word(8 * index)).flatten().collect();
        let host = match <[u8; 16]>::try_from(&bytes[..]).map(std::net::Ipv6Addr::from) {
            Ok(any) if any.is_unspecified() => ANY_IPV6.to_owned(),
            Ok(address) => address.to_ipv4_mapped().map_or_else(|| format!("[{address}]"), |it| it.to_string()),
            Err(_) if bytes == [0; 4] => "127.0.0.1".to_owned(),
            Err(_) => std::net::Ipv4Addr::from(<[u8; 4]>::try_from(bytes).ok()?).to_string(),
        };
        let has_backlog = !fields.get(4)?.ends_with(":00000000");
        Some(Listener {
            port: u16::from_str_radix(port, 16).ok()?,
            host,
            has_backlog,
            inode: (*fields.get(9)?).to_owned(),
        })
    };
    ["net/tcp", "net/tcp6"]
        .map(|it| text(process::id(), it))
        .iter()
        .flat_map(|it| it.lines())
        .filter_map(parse)
        .collect()
}
