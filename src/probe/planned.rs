//! A check as the scheduler sees it: what it runs, in which job, and after which other checks.

use std::time::Duration;

use super::task::Task;
use crate::model::catalog::group::Group;
use crate::model::catalog::{DRIVER_INIT, Tier, version_id};
use crate::model::cell::Suite;
use crate::model::check_id::CheckId;
use crate::model::environment::Environment;
use crate::model::framework::Framework;
use crate::model::library::Library;
use crate::model::placement::Placement;
use crate::model::protocol::{Plan, Skip};
use crate::model::stack::StackKind;

/// The default time limit of a quick check. The driver can take a minute to compile a library's PTX.
const QUICK_LIMIT: Duration = Duration::from_secs(120);

/// Checks in one job share worker processes, and jobs run side by side. A check may need only checks that come before
/// it in its own job, or in an earlier one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum JobName {
    Versions,
    /// Also has the loader's small libraries, which saves a CUDA context.
    Driver,
    Audit,
    Native(StackKind, NativeJob),
    Framework(Framework),
    /// Models through ONNX Runtime.
    Models,
    /// A job of one worker, for a group that needs no particular stack.
    Own(Group),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum NativeJob {
    /// The libraries with one check each. They share CUDA contexts, since the driver makes only one at a time.
    Small,
    Cublas,
    Cudnn,
    TensorRt,
    Sweep(Library),
    Speed,
}

impl JobName {
    pub fn stack(self) -> Option<StackKind> {
        match self {
            Self::Driver => Some(StackKind::Loader),
            Self::Native(stack, _) => Some(stack),
            _ => None,
        }
    }

    /// Jobs that want the GPU to themselves start when those of every earlier stage have ended.
    pub fn stage(self) -> u8 {
        match self {
            Self::Native(_, NativeJob::Sweep(_)) => 1,
            Self::Native(_, NativeJob::Speed) => 2,
            _ => 0,
        }
    }
}

#[derive(Debug, Clone, Copy)]
pub enum TimeLimit {
    Quick,
    Slow,
    Exactly(Duration),
}

#[derive(Debug, Clone)]
pub struct Planned {
    pub job: JobName,
    pub id: CheckId,
    pub task: Task,
    /// It runs only if these succeed.
    pub needs: Vec<CheckId>,
    /// It waits for these, whether or not they succeed.
    pub after: Vec<CheckId>,
    /// Set if it is reported without being run.
    pub skip: Option<Skip>,
    /// The job's later checks start by repeating this one's work, so they are skipped if it hangs.
    pub hang_stops_job: bool,
    /// It times kernels or takes much memory, so two such checks must not run on one GPU at once.
    pub needs_gpu_lock: bool,
    /// If a helper may take it, all that it waits for must come before the job's first such check.
    pub placement: Placement,
    pub limit: TimeLimit,
    pub needs_gpu: bool,
    /// It runs whatever the globs select.
    pub mandatory: bool,
}

impl Planned {
    pub fn new(job: JobName, id: CheckId, task: Task) -> Self {
        Self {
            job,
            id,
            task,
            needs: Vec::new(),
            after: Vec::new(),
            skip: None,
            hang_stops_job: false,
            needs_gpu_lock: false,
            placement: Placement::LeadOnly,
            limit: TimeLimit::Quick,
            needs_gpu: false,
            mandatory: false,
        }
    }

    pub fn on_gpu(self) -> Self {
        Self { needs_gpu: true, ..self }.needing_driver()
    }

    /// It needs `driver/init` to succeed if the cell has a GPU, and also runs without one.
    pub fn needing_driver(mut self) -> Self {
        self.needs.insert(0, CheckId::new(DRIVER_INIT));
        self
    }

    pub fn after_driver(self) -> Self {
        Self { after: vec![CheckId::new(DRIVER_INIT)], ..self }
    }

    pub fn needing(mut self, other: &Self) -> Self {
        self.needs.push(other.id.clone());
        self
    }

    pub fn slow(self) -> Self {
        Self { limit: TimeLimit::Slow, ..self }
    }

    /// One of the full suite runs in the standard suite only if `--checks` gives its very id.
    pub fn in_suite(self, tier: Tier, plan: &Plan) -> Self {
        let is_named = plan.checks.iter().any(|glob| [self.id.as_str(), self.id.base()].contains(&glob.as_str()));
        let is_left_out = tier == Tier::Full && plan.suite != Suite::Full && !is_named;
        let why = || plan.skips(&self.id).unwrap_or_else(|| Skip::Unsupported("it is in the full suite".to_owned()));
        Self { skip: is_left_out.then(why), ..self }
    }

    pub fn may_use_gpu(&self) -> bool {
        self.needs_gpu || self.needs.iter().chain(&self.after).any(|id| id.as_str() == DRIVER_INIT)
    }

    /// By default at most half of the cell's time, so that one hang leaves time for the other checks.
    pub fn timeout(&self, plan: &Plan) -> Duration {
        match self.limit {
            TimeLimit::Quick => plan.check_timeout.unwrap_or(QUICK_LIMIT.min(plan.timeout / 2)),
            TimeLimit::Slow => plan.check_timeout.unwrap_or(plan.timeout / 2),
            TimeLimit::Exactly(limit) => limit,
        }
    }
}

/// One stack's copy of a library, for planning the checks that use it.
pub struct StackLibrary {
    library: Library,
    stack: StackKind,
    job: NativeJob,
    suffix: Option<StackKind>,
    pub major: u64,
}

impl StackLibrary {
    pub fn each(environment: &Environment, library: Library) -> impl Iterator<Item = Self> {
        use Library::*;
        let job = match library {
            Cuda | Nvrtc | Nccl | Cufft | Curand | Cusolver | Cusparse => NativeJob::Small,
            Cublas => NativeJob::Cublas,
            Cudnn => NativeJob::Cudnn,
            TensorRt => NativeJob::TensorRt,
        };
        environment.stacks.iter().filter_map(move |stack| {
            let (major, suffix) = (stack.libraries.get(&library)?.major, environment.suffix(stack.kind));
            Some(Self { library, stack: stack.kind, job, suffix, major })
        })
    }

    /// A job on its stack.
    pub fn job(&self, job: NativeJob) -> JobName {
        match (self.stack, job) {
            (StackKind::Loader, NativeJob::Small) => JobName::Driver,
            (stack, job) => JobName::Native(stack, job),
        }
    }

    pub fn version(&self) -> Planned {
        Planned::new(self.job(self.job), version_id(self.library).on(self.suffix), Task::LibraryVersion(self.library))
    }

    /// A check that needs the library to load.
    pub fn check(&self, id: CheckId, task: Task) -> Planned {
        Planned::new(self.job(self.job), id.on(self.suffix), task).needing(&self.version())
    }
}
