//! What the CLI asks of the probe, and what the probe reports. The probe observes; `verdict` judges.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::audit::Summary;
use super::cell::{Entrypoint, Pythons, Suite};
use super::check_id::{CheckGlob, CheckId};
use super::claim::Claim;
use super::command::UserCommand;
use super::component::{Component, Declaration, Subject};
use super::device::{ComputeCapability, Device};
use super::environment::Environment;
use super::fault::FaultKind;
use super::framework::Framework;
use super::image::ImageConfig;
use super::metric::Metric;
use super::policy::Rule;
use super::sample::Sample;
use super::server::Server;
use super::stack::StackKind;
use super::targets::Targets;
use super::user_model::StagedModel;
use super::version::Version;
use super::watched::{Role, State, Usage};
use super::workloads::Workloads;

/// The plan is a file of this name next to the probe, since an entrypoint may drop or split arguments.
pub const PLAN_FILE: &str = "plan.json";
/// A folder next to the probe that any user can write to, since an image need not have `/tmp`.
pub const WORK_FOLDER: &str = "work";
/// The library that counts kernels, next to the probe.
pub const COUNTER_FILE: &str = "counter.so";
/// The argument that makes the probe start the image's entrypoint, which then starts the probe.
pub const ENTER_ARGUMENT: &str = "--enter";

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Plan {
    /// Starts each event's line, so that other text on standard output is never mistaken for an event.
    pub token: String,
    pub stage: Stage,
    pub entrypoint: Entrypoint,
    /// What the image's scripts set for its program, and the checks would otherwise lack.
    pub variables: BTreeMap<String, String>,
    pub gpu: GpuUse,
    /// The GPU's, where an earlier stage has found it.
    pub capability: Option<ComputeCapability>,
    pub search: Search,
    pub suite: Suite,
    pub declared: Vec<Declaration>,
    /// Empty selects every check.
    pub checks: Vec<CheckGlob>,
    pub skip: Vec<CheckGlob>,
    pub user_checks: UserChecks,
    pub targets: Targets,
    pub workloads: Workloads,
    /// Absent where there is no image.
    pub image: Option<ImageConfig>,
    pub python_path: Option<PathBuf>,
    pub pythons: Pythons,
    /// A folder of installed wheels that goes ahead of the image's own libraries and packages.
    pub packages: Option<PathBuf>,
    pub timeout: Duration,
    pub check_timeout: Option<Duration>,
    pub concurrency: Concurrency,
    pub input: Input,
}

/// What comes on the probe's standard input.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Input {
    /// The CLI's grants of the GPU lock.
    #[default]
    Signals,
    Silent,
}

/// What one run of the probe is for. Each has a fresh container.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub enum Stage {
    #[default]
    Checks,
    /// Starts the image's program as it is shipped.
    Start,
    Serve(Box<Server>),
}

/// The checks that the user wrote, as opposed to gpuvet's own.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct UserChecks {
    pub claims: Vec<Claim>,
    pub policy: Vec<Rule>,
    /// What came of the rules about files in an earlier container, which ran as root so that it could see them all.
    pub file_outcomes: Vec<(CheckId, Outcome)>,
    pub imports: Vec<String>,
    pub programs: Vec<String>,
    pub commands: Vec<UserCommand>,
    pub models: Vec<StagedModel>,
}

/// How many other cells may run at the same time, and so how much of the machine the probe should leave them.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Concurrency {
    pub on_machine: usize,
    pub on_gpu: usize,
}

impl Plan {
    /// Whether the container's first process should be given `ENTER_ARGUMENT`.
    pub fn starts_entrypoint(&self) -> bool {
        self.entrypoint != Entrypoint::None && self.image.as_ref().is_some_and(|image| !image.entrypoint.is_empty())
    }

    pub fn selects(&self, id: &CheckId) -> bool {
        super::catalog::selects(&self.checks, id)
    }

    /// Whether the cell declares a framework, or one of its libraries.
    pub fn declares(&self, framework: Framework) -> bool {
        self.declared.iter().any(|it| it.subject.root() == Component::Framework(framework))
    }

    pub fn declaration(&self, subject: Subject) -> Option<&Declaration> {
        self.declared.iter().find(|it| it.subject == subject)
    }

    pub fn skips(&self, id: &CheckId) -> Option<Skip> {
        self.skip.iter().find(|glob| glob.matches(id)).cloned().map(Skip::ByUser)
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum GpuUse {
    #[default]
    Required,
    /// Only the checks that need no GPU run.
    Off,
}

/// How far the probe looks for libraries and Pythons.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Search {
    /// An image: environments that are not activated count too.
    #[default]
    Everywhere,
    /// The user's own machine: only what their shell would use.
    Active,
    /// The user's own machine, in place of an empty image: only the plan's `packages`.
    PackagesOnly,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Event {
    /// The probe is running.
    Hello,
    Environment(Environment),
    /// Each of these checks will have a result.
    Announce(Vec<CheckId>),
    /// These checks apply to the image, and `--checks` leaves them out.
    LeftOut(Vec<CheckId>),
    Fact(Fact),
    Finished(Observation),
    /// Asks for the GPU lock for a check, or with `None` releases it. The lock allows one TensorRT build at a time on a
    /// GPU. The CLI grants it by writing a byte to the probe's standard input.
    GpuLock(Option<CheckId>),
    /// The entrypoint did not run the probe, so the probe is about to be started directly. This is not counted.
    /// With how the entrypoint ended and what it printed, if it broke down of itself.
    Bypassed(Option<(Outcome, String)>),
    /// The probe will not be started, since the entrypoint ended up like this. This is not counted.
    NotEntered(Outcome),
    /// The next part of a check's file, in base64.
    Chunk(CheckId, Role, String),
    /// The last event, with the number of those before it.
    Done {
        events: u64,
    },
}

/// A measurement made during a check, for diagnoses and reports to use.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Fact {
    /// The `libcuda` that was loaded.
    DriverFile(PathBuf),
    Device(Device),
    Loaded(Loaded),
    Audit(Summary),
    Usage(CheckId, Usage),
    /// A file of this check's that was not sent, and why.
    NotSent(CheckId, Role, String),
    /// The search variables that the image's scripts changed for its program.
    Variables(BTreeMap<String, String>),
    /// A process of the image's that was given another library path than those variables have.
    Unvetted {
        program: String,
        path: String,
        may_be_the_program: bool,
    },
    /// A background job that has failed, and its errors if they went to a file. Only a line that gives a finding is published.
    LostJob {
        program: String,
        log: Option<String>,
    },
    /// A check, and the name and value of a figure that it measured.
    Metric(CheckId, String, Metric),
    /// One of a model's outputs, where it has no reference.
    Sample(CheckId, Sample),
}

/// A component's version, and the file that it was read from.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Loaded {
    pub subject: Subject,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stack: Option<StackKind>,
    pub version: Version,
    pub path: PathBuf,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Observation {
    pub id: CheckId,
    pub seconds: f64,
    pub outcome: Outcome,
    /// The head and tail of what was printed during the check.
    pub output: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Outcome {
    /// It worked, and had no numbers to compare.
    Worked(String),
    /// The GPU's output matched the reference. `error` is the worst element's, as a fraction of its bound.
    Matched {
        error: f64,
        detail: String,
    },
    /// It did not. `error` is absent where the output was not a number.
    Wrong {
        error: Option<f64>,
        detail: String,
    },
    /// A framework did the work, but not on the GPU.
    OnCpu(String),
    /// A command ended by itself. The head and tail of each stream are kept.
    Exited {
        code: i32,
        stdout: String,
        stderr: String,
    },
    /// The image's program got this far.
    Reached(State),
    /// A server answered with this HTTP status. The answer is a file of the check's.
    Answered(u16),
    /// A call failed, with the library's own error text.
    Failed(String),
    /// The probe identified the cause itself.
    Found(Finding),
    /// The worker died. `step` is what it was doing.
    Crashed {
        how: String,
        step: String,
    },
    TimedOut {
        seconds: f64,
        step: String,
    },
    Skipped(Skip),
    /// gpuvet could not carry the check out. That says nothing about the image.
    Unable(String),
}

impl Outcome {
    pub fn unsupported(reason: impl Into<String>) -> Self {
        Self::Skipped(Skip::Unsupported(reason.into()))
    }

    pub fn found(severity: Severity, kind: FaultKind, message: String, fix: Option<String>) -> Self {
        Self::Found(Finding { severity, kind, message, fix })
    }

    /// Whether the checks that need this one can run.
    pub fn succeeded(&self) -> bool {
        match self {
            Self::Worked(_) | Self::Matched { .. } => true,
            Self::Found(finding) => finding.severity == Severity::Warn,
            _ => false,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Skip {
    /// A check that this one needs did not succeed.
    Blocked(CheckId),
    NeedsGpu,
    ByUser(CheckGlob),
    /// The image's program could not show here whether it works.
    NotExercised(String),
    /// The GPU has room for it, but not beside what else was on it.
    NoMemory(String),
    /// The tables say that this GPU or library release cannot do it.
    Unsupported(String),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    pub severity: Severity,
    pub kind: FaultKind,
    /// Names the thing, what was expected and what was found.
    pub message: String,
    /// Absent where the kind's usual fix applies.
    pub fix: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Severity {
    Warn,
    Fail,
}
