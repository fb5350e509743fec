//! Judges the image's program by how far it got with no GPU, no network and no writable mount.

use regex::{Regex, regex};

use crate::model::check_id::CheckId;
use crate::model::fault::FaultKind::{self, *};
use crate::model::protocol::Fact;
use crate::model::results::{CheckResult, SkipReason, Status};
use crate::model::transcript::Transcript;
use crate::model::watched::State;
use crate::secrets::quote;
use crate::verdict::{kinds, rules};

/// Programs grumble about optional parts long before they die, so only their last lines can give the cause.
const LAST_LINES: usize = 6;
/// The kinds that say more than `program-broken`.
const OF_AN_INSTALL: [FaultKind; 10] = [
    LibraryMissing,
    CudnnMissing,
    CudnnVersionMismatch,
    CudnnMixedSublibs,
    TrtLibraryMissing,
    TrtVersionMismatch,
    CudaLibConflict,
    CxxAbiMismatch,
    LibcTooOld,
    NumpyAbi,
];

fn broken() -> &'static Regex {
    regex!(
        r"(?x) ^[[:alnum:]_.]*(ModuleNotFoundError|ImportError|PackageNotFoundError|DistributionNotFound|SyntaxError|IndentationError):
        | :\ No\ module\ named | can't\ open\ file | can't\ find\ '__main__' | Could\ not\ import\ module | Cannot\ find\ module
        | error\ while\ loading\ shared\ libraries | symbol\ lookup\ error | undefined\ symbol | cannot\ open\ shared\ object
        | version\ .[A-Z]+_[0-9.]+.\ not\ found | bad\ interpreter | required\ file\ not\ found | [Ee]xec\ format\ error
        | command\ not\ found | :\ [0-9]+:\ .*:\ not\ found | :\ exec:\ .*not\ found | numpy\.dtype\ size\ changed
        | ^No\ module\ named | ERR_MODULE_NOT_FOUND\] | operator\ [a-z]+::[a-z_]+\ does\ not\ exist | (/activate|\.sh):\ No\ such\ file
        | ^(nohup|env|setsid|timeout|stdbuf):\ .*No\ such\ file
        | :\ (line\ )?[0-9]+:\ [Ss]yntax\ error | :\ [0-9]+:\ (\.:\ )?(cannot|Can't)\ open"
    )
}

fn lacks_a_driver() -> &'static Regex {
    regex!(r"(?i-u)libcuda\.so|libnvidia-|libnvcuvid|nvidia-smi|undefined symbol: (cu[A-Z]|nvml)")
}

/// What a program may lack here and have in production, with the words that show it.
fn wants() -> [(&'static str, &'static Regex); 5] {
    [
        ("the driver", lacks_a_driver()),
        (
            "a GPU",
            regex!(
                r"(?i-u)\bno [[:print:]]{0,30}(gpu|cuda|nvidia|device)|(gpu|cuda)[[:print:]]{0,40}(not |un)(available|found|detected)|(requires?|needs?) [[:print:]]{0,20}(gpu|cuda)|cuda driver|infer device type|nvml|cuda\.is_available|cuInit"
            ),
        ),
        (
            "the network",
            regex!(
                r"(?i-u)name resolution|resolv(e|ing) |network is unreachable|name or service not known|connection ?(refused|error)|(could ?n't|could not|failed to|unable to|cannot) connect|getaddrinfo|offline"
            ),
        ),
        (
            "a file, such as a model",
            regex!(
                r"(?i-u)no such file|FileNotFoundError|read-only file system|(does not|doesn't) exist|(failed to|unable to|cannot|could not) (load|open|find|read)|not found|not a (valid |local )"
            ),
        ),
        (
            "arguments or settings",
            regex!(
                r"(?i-u)usage|--help|required|must (be|set|specify|provide)|missing |not set|unset|unbound variable|KeyError|(unknown|unrecognized|invalid|unexpected) (option|argument|flag|command|parameter)|please (set|specify|provide)"
            ),
        ),
    ]
}

/// The lines that a program itself said, the last first: no blank line, stack frame or warning.
fn last_words(output: &str) -> impl Iterator<Item = &str> + Clone {
    let is_noise = regex!(r"(?i-u)^[ \t]|^[[:space:]]*$|\bwarn(ing)?\b|UserWarning|^[WI][0-9]{4} |: [WI] ");
    output.lines().rev().filter(|line| !is_noise.is_match(line))
}

fn want_in(line: &str) -> Option<&'static str> {
    // These are mistakes in the code, whatever words they have.
    let is_a_bug = regex!(r"^(Type|Attribute|Name)Error:").is_match(line) || broken().is_match(line);
    wants()
        .into_iter()
        .find(|(what, words)| words.is_match(line) && (!is_a_bug || *what == "the driver"))
        .map(|it| it.0)
}

/// The line that shows a broken install, if the output ends with one and not with a want or another exception.
fn sign_of_a_broken_install(output: &str) -> Option<&str> {
    sign_within(LAST_LINES, output)
}

fn sign_within(last_lines: usize, output: &str) -> Option<&str> {
    let is_exception = |line: &&str| regex!(r"^[[:alnum:]_.]*(Error|Exception|NotFound)(: |:?$)").is_match(line);
    let passes_one_on =
        |line: &str| regex!(r"ChildFailedError|CalledProcessError|Failed to import|See root cause").is_match(line);
    let thrown = last_words(output).take(60).position(|line| is_exception(&line));
    let (skipped, reach) = match thrown.map(|at| (at, last_words(output).nth(at).unwrap_or_default())) {
        // Its message is on the lines after it, and may have any words.
        Some((_, line)) if line.trim_end().ends_with("ImportError:") => return Some(line),
        Some((at, line)) if passes_one_on(line) && !last_words(output).take(at).any(|it| broken().is_match(it)) => {
            (at + 1, 60)
        }
        _ => (0, last_lines),
    };
    let settles = |line: &&str| {
        broken().is_match(line) || want_in(line).is_some() || (is_exception(line) && !passes_one_on(line))
    };
    last_words(output)
        .skip(skipped)
        .take(reach)
        .find(settles)
        .filter(|line| broken().is_match(line) && want_in(line).is_none())
}

fn finding(id: &CheckId, status: Status, how: &str, line: &str) -> CheckResult {
    let kind = rules::matches(line).into_iter().map(|it| it.kind).find(|kind| OF_AN_INSTALL.contains(kind));
    let kind = kind.unwrap_or(ProgramBroken);
    CheckResult::new(id.clone(), status, format!("{how}: {}", quote(line))).because(kind, kinds::fix(kind))
}

/// The finding for a program that has died of a broken install, if it has.
pub fn broken_install(id: &CheckId, state: &State, output: &str) -> Option<CheckResult> {
    let (how, output) = (ending(state).filter(|_| *state != State::Exited(0))?, up_to_the_first_worker(output));
    // These are a shell's codes for a program that it could not run.
    let not_run = last_words(output)
        .next()
        .filter(|it| matches!(state, State::Exited(126 | 127)) && !lacks_a_driver().is_match(it));
    Some(finding(id, Status::Fail, &how, sign_of_a_broken_install(output).or(not_run)?))
}

pub fn ending(state: &State) -> Option<String> {
    match state {
        State::Exited(code) => Some(format!("it exited with {code}")),
        State::Killed(how) => Some(format!("it died with {how}")),
        State::Listening(_) | State::Idle | State::Busy(_) => None,
    }
}

pub fn is_usage_error(output: &str) -> bool {
    regex!(r"(?i-u)usage|--help|(unknown|unrecognized|invalid|unexpected) (option|argument|flag|command|parameter)")
        .is_match(output)
}

/// Adds what was seen of the processes beside the program.
pub fn with_other_processes(mut result: CheckResult, output: &str, transcript: &Transcript) -> CheckResult {
    if result.status == Status::Pass {
        let lost = transcript.facts.iter().filter_map(|fact| match fact {
            Fact::LostJob { program, log } => Some((program.as_str(), log.as_deref())),
            _ => None,
        });
        result = lost_jobs(&result.id, &lost.collect::<Vec<_>>(), output).unwrap_or(result);
    }
    for fact in &transcript.facts {
        let Fact::Unvetted { program, path, may_be_the_program } = fact else { continue };
        result.message += &format!("; `{program}` has the library path `{path}`, which the checks did not get");
        if *may_be_the_program && matches!(result.status, Status::Pass | Status::Skip) {
            let fix =
                "EXPOSE the port of the server that is the program, and no other server's, or give all the same path.";
            result = CheckResult::new(result.id, Status::Warn, result.message).because(Unknown, fix);
        }
    }
    result
}

/// Each job is a program and its log. One with none wrote into the `output` of all, where others' lines may follow its own.
fn lost_jobs(id: &CheckId, jobs: &[(&str, Option<&str>)], output: &str) -> Option<CheckResult> {
    let how = |program: &str| format!("its background job `{program}` failed");
    let sign = jobs.iter().find_map(|&(program, log)| {
        let (own, reach) = log.map_or((output, usize::MAX), |log| (log, LAST_LINES));
        Some((program, sign_within(reach, up_to_the_first_worker(own))?))
    });
    Some(match (sign, jobs.iter().filter_map(|it| it.1).chain([output]).find_map(failed_install)) {
        (Some(_), Some(line)) => not_exercised(id, "the network", line),
        (Some((program, line)), None) => finding(id, Status::Warn, &how(program), line),
        (None, _) => {
            let message = format!("a part of the program was not exercised: {}", how(jobs.first()?.0));
            CheckResult::skipped(id.clone(), SkipReason::NotExercised, message)
        }
    })
}

fn not_exercised(id: &CheckId, want: &str, line: &str) -> CheckResult {
    let message = format!("the program was not exercised: it needs {want} ({})", quote(line));
    CheckResult::skipped(id.clone(), SkipReason::NotExercised, message)
}

/// The sign of a broken install, if next to nothing was said after it.
fn ends_broken(output: &str) -> Option<&str> {
    sign_of_a_broken_install(output).filter(|line| last_words(output).take(2).any(|it| it == *line))
}

/// A script that installs something first has its modules only with a network.
fn failed_install(output: &str) -> Option<&str> {
    let installer =
        regex!(r"(?i-u)pip\._vendor|No matching distribution|Failed to fetch|fatal: unable to access|^curl: \([67]\)");
    output.lines().find(|line| installer.is_match(line))
}

/// supervisord outlives its programs, and shows their output only if it is told to.
fn lost_by_supervisor(id: &CheckId, output: &str) -> Option<CheckResult> {
    let judge = |lost: regex::Captures| {
        let how = format!("supervisord's `{}` ended ({})", &lost[1], &lost[2]);
        // Their output is mixed, and Python does not exit with the shell's code for a missing program.
        let is_own = |line: &&str| !(lost[2].ends_with(" 127") && line.contains("Error:"));
        match ends_broken(&output[..lost.get_match().start()]).filter(is_own) {
            Some(line) => finding(id, Status::Warn, &how, line),
            None => {
                let message = format!("the program was not exercised: {how}");
                CheckResult::skipped(id.clone(), SkipReason::NotExercised, message)
            }
        }
    };
    let losses = regex!(r"(?m)^.* exited: (.+) \((.+); not expected\)").captures_iter(output);
    losses.map(judge).min_by_key(|it| it.status != Status::Warn)
}

/// gunicorn's master has much to say after the first worker has given the cause.
fn up_to_the_first_worker(output: &str) -> &str {
    let first = output.split_once("Worker exiting (pid").filter(|(_, rest)| rest.contains("Worker failed to boot"));
    first.map_or(output, |it| it.0)
}

pub fn judge(id: &CheckId, state: &State, output: &str) -> CheckResult {
    if let Some(result) = lost_by_supervisor(id, output).filter(|_| state.is_up()) {
        return result;
    }
    let output = up_to_the_first_worker(output);
    // A script can outlive the program that it started, or hide its exit code.
    let last_sign = ends_broken(output).filter(|_| !matches!(state, State::Listening(_)));
    let pass = |message: String| match last_sign {
        Some(line) => finding(id, Status::Warn, &format!("{message}, but its last words were"), line),
        None => CheckResult::new(id.clone(), Status::Pass, message),
    };
    let is_down = last_sign.is_some() || (!state.is_up() && *state != State::Exited(0));
    if let Some(line) = failed_install(output).filter(|_| is_down) {
        return not_exercised(id, "the network", line);
    }
    let how = match state {
        State::Listening(port) => return pass(format!("it started, and listens on port {port}")),
        State::Idle => return pass("it started, and is idle".to_owned()),
        State::Busy(seconds) => return pass(format!("it started, and was still at work after {seconds} s")),
        State::Exited(0) => return pass("it ran, and exited with 0".to_owned()),
        State::Exited(_) | State::Killed(_) => ending(state).unwrap_or_default(),
    };
    if let Some(finding) = broken_install(id, state, output) {
        return finding;
    }
    if let Some(line) = output.lines().find(|line| line.to_lowercase().contains("only run as pid 1")) {
        return not_exercised(id, "to be the container's first process", line);
    }
    let last = || last_words(output).take(LAST_LINES);
    let want = last().find_map(|line| Some((want_in(line)?, line)));
    let earlier = || {
        let lacks_gpu = output.lines().find(|line| wants()[..2].iter().any(|(_, words)| words.is_match(line)));
        let usage = output.lines().find(|line| is_usage_error(line));
        usage
            .map(|line| ("arguments or settings", line))
            .or(lacks_gpu.filter(|it| !it.contains("Driver was not detected")).map(|line| ("a GPU", line)))
    };
    if let Some((what, line)) = want.or_else(earlier) {
        return not_exercised(id, what, line);
    }
    let message =
        format!("{how}, for no known cause{}", last().next().map(|it| format!(": {}", quote(it))).unwrap_or_default());
    let fix = "Start it with `docker run IMAGE`. If it needs a GPU, a mount or the network, vet it with `serve` or a command.";
    CheckResult::new(id.clone(), Status::Warn, message).because(Crash, fix)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_program_that_supervisord_has_lost_is_no_pass() {
        let status = |own: &str| {
            let output = format!("INFO spawned: 'a' with pid 7\n{own}WARN exited: a (exit status 1; not expected)\n");
            judge(&CheckId::new("program/start"), &State::Idle, &output).status
        };
        let own = ["", "No CUDA GPUs are available\n", "ModuleNotFoundError: No module named 'b'\n"];
        assert_eq!(own.map(status), [Status::Skip, Status::Skip, Status::Warn]);
        assert_eq!(status(&format!("WARN exited: b (exit status 127; not expected)\n{}", own[2])), Status::Warn);
    }

    #[test]
    fn a_job_that_has_failed_is_no_pass() {
        let id = CheckId::new("program/start");
        let status = |log: Option<&str>, output: &str| lost_jobs(&id, &[("a", log)], output).unwrap().status;
        let (missing, later) = ("ModuleNotFoundError: No module named 'b'\n", "the pod is ready\n".repeat(9));
        let gunicorn = format!("{missing}Worker exiting (pid: 9)\n{later}HaltServer: Worker failed to boot.\n");
        for log in [missing, &gunicorn, "nohup: failed to run command 'b': No such file or directory"] {
            assert_eq!([status(Some(log), ""), status(None, &format!("{log}\n{later}"))], [Status::Warn; 2], "{log}");
        }
        let no_network = format!("ERROR: No matching distribution found for b\n{missing}");
        for log in ["", &no_network, &format!("{missing}RuntimeError: Found no NVIDIA driver\n")] {
            assert_eq!([status(Some(log), missing), status(None, log)], [Status::Skip; 2], "{log}");
        }
        let after_pip = [("python3", Some(missing)), ("pip", Some(&*no_network))];
        assert_eq!(lost_jobs(&id, &after_pip, "").unwrap().status, Status::Skip);
    }

    #[test]
    fn only_a_broken_install_fails() {
        let traceback = |last: &str| {
            format!("Traceback (most recent call last):\n  File \"/a.py\", line 1\n    import x\n{last}\n")
        };
        let gunicorn = |cause: &str| {
            let worker = traceback(cause) + "[10] [INFO] Worker exiting (pid: 10)\n";
            worker.repeat(4)
                + &traceback("gunicorn.errors.HaltServer: <HaltServer 'Worker failed to boot.' 3>").repeat(4)
        };
        let rows = [
            (1, gunicorn("ModuleNotFoundError: No module named 'a'"), "fail program-broken"),
            (1, gunicorn("FileNotFoundError: /m.bin"), "skip"),
            (0, format!("ERROR: No matching distribution found for a\n{}", traceback("ImportError: a")), "skip"),
            (1, traceback("ModuleNotFoundError: No module named 'fastapi'"), "fail program-broken"),
            (
                1,
                format!("no GPU found\n{}", traceback("ImportError: cannot import name 'a' from 'b'")),
                "fail program-broken",
            ),
            (1, traceback("ImportError: libGL.so.1: cannot open shared object file"), "fail library-missing"),
            (1, traceback("ImportError: _C.so: undefined symbol: _ZN3c104cuda3fooEi"), "fail cxx-abi-mismatch"),
            (1, traceback(&format!("ImportError: \n{}", "advice\n".repeat(20))), "fail program-broken"),
            (
                127,
                "a: error while loading shared libraries: libcurl.so.4: cannot open shared object file".into(),
                "fail library-missing",
            ),
            (127, "/start.sh: 3: exec: uvicorn: not found".into(), "fail program-broken"),
            (127, "/start.sh: line 3: /app/server: No such file or directory".into(), "fail program-broken"),
            (
                2,
                "python: can't open file '/app/a.py': [Errno 2] No such file or directory".into(),
                "fail program-broken",
            ),
            (1, traceback("ImportError: libcuda.so.1: cannot open shared object file"), "skip"),
            (127, "/start.sh: line 2: nvidia-smi: command not found".into(), "skip"),
            (1, traceback("RuntimeError: Found no NVIDIA driver on your system."), "skip"),
            (1, traceback("KeyError: 'MODEL'"), "skip"),
            (1, traceback("OSError: [Errno 30] Read-only file system: '/data/x'"), "skip"),
            (1, format!("{}\n{}", traceback("ImportError: no apex"), traceback("FileNotFoundError: /m.bin")), "skip"),
            (1, format!("ERROR: No matching distribution found for a\n{}", traceback("ImportError: a")), "skip"),
            (1, "libx.so: cannot open shared object file\nerror: failed to load model 'a.gguf'".into(), "skip"),
            (2, format!("usage: a [-h]\n{}", "  an option\n".repeat(30)), "skip"),
            (1, traceback("ZeroDivisionError: division by zero"), "warn crash"),
            (1, "WARNING: The NVIDIA Driver was not detected.".to_owned() + &"\nwork".repeat(9), "warn crash"),
            (3, String::new(), "warn crash"),
            (0, "usage: a".into(), "pass"),
            (0, traceback("ModuleNotFoundError: No module named 'a'"), "warn program-broken"),
            (1, traceback("RuntimeError: operator torchvision::nms does not exist"), "fail cxx-abi-mismatch"),
            (1, traceback("TypeError: f() missing 1 required positional argument"), "warn crash"),
            (1, traceback("RuntimeError: Failed to import a because of:\nNo module named 'b'"), "fail program-broken"),
            (1, "/s.sh: line 2: /opt/venv/bin/activate: No such file or directory".into(), "fail program-broken"),
            (
                1,
                "Error [ERR_MODULE_NOT_FOUND]: no a\n    at resolve (b)\n}\n\nNode.js v20".into(),
                "fail program-broken",
            ),
            (
                1,
                traceback("ImportError: a") + &traceback(&format!("a.ChildFailedError:{}", "\n===".repeat(9))),
                "fail program-broken",
            ),
            (1, traceback("KeyError: 'A'") + &traceback("subprocess.CalledProcessError: 1"), "skip"),
            (1, traceback("ModuleNotFoundError: No module named 'flash_attn'") + "No CUDA GPU is available", "skip"),
            (2, traceback("ImportError: a") + "usage: a\na: error: --model is required", "skip"),
        ];
        for (code, output, expected) in rows {
            let result = judge(&CheckId::new("program/start"), &State::Exited(code), &output);
            let kind = result.kind.map(|it| it.to_string()).unwrap_or_default();
            assert_eq!(format!("{} {kind}", result.status).trim(), expected, "{output}");
        }
    }
}
