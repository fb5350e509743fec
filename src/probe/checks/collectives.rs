//! `libs/collectives` and `libs/peer-copy`: data that moves between a cell's GPUs.

use std::io::{self, BufRead, BufReader};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::{Child, Command};
use std::time::Duration;
use std::{env, iter};

use super::measure::{LaunchError, PLAIN_F32, POISON, measure, upload};
use crate::model::check_id::CheckId;
use crate::model::dtype::Dtype::F32;
use crate::model::library::Library;
use crate::model::protocol::Outcome;
use crate::probe::bindings::driver::Driver;
use crate::probe::bindings::nccl::{self, Communicator};
use crate::probe::bindings::{cudart, os};
use crate::probe::channel::{self, Assignment, Reply, Request, WORKER_ARGUMENT};
use crate::probe::context::{CUDA_MAJORS, Checked, Context};
use crate::probe::oracle::encoding::{decode, encode};
use crate::probe::oracle::{self, Inputs, Pattern, Trial};
use crate::probe::process;
use crate::probe::task::{Rank, Task};

/// Puts this many ranks on each GPU, so that a machine with one can run the collectives too.
const RANKS_PER_GPU: &str = "GPUVET_RANKS_PER_GPU";
/// NCCL changes protocol with a message's size. Neither is a whole number of its chunks.
const COUNTS: [usize; 2] = [1021, 300_007];

/// The GPU of each rank. The error is a skip, if there would be only one.
pub fn gpus_of_ranks(context: &Context) -> Checked<Vec<u32>> {
    let each = match env::var(RANKS_PER_GPU) {
        Ok(text) => text.parse().ok().filter(|count| (1..=8).contains(count)),
        Err(_) => Some(1),
    };
    let each = each.ok_or_else(|| Outcome::Unable(format!("{RANKS_PER_GPU} must be a number from 1 to 8")))?;
    let visible = context.device.as_ref().map_or(0, |device| device.visible);
    let gpus: Vec<_> = (0..visible).flat_map(|gpu| iter::repeat_n(gpu, each)).collect();
    if gpus.len() < 2 {
        return Err(Outcome::unsupported(
            "it needs two GPUs, and this cell has one; `--suite full` takes all that it may",
        ));
    }
    Ok(gpus)
}

/// `gpus_of_ranks`, for ranks that are processes beside this one.
pub fn gpus_of_processes(context: &Context) -> Checked<Vec<u32>> {
    match context.device.as_ref().is_some_and(|device| device.exclusive) {
        true => Err(Outcome::unsupported("it needs several processes, and the GPU takes one at a time")),
        false => gpus_of_ranks(context),
    }
}

/// The variables that a rank needs. NCCL refuses two ranks on one GPU, unless it takes them for two machines.
pub fn variables(gpus: &[u32], rank: usize) -> Vec<(&'static str, String)> {
    if gpus[0] != gpus[1] {
        return Vec::new();
    }
    vec![
        ("NCCL_HOSTID", format!("gpuvet-{rank}")),
        ("NCCL_SOCKET_IFNAME", "lo".into()),
        ("NCCL_IB_DISABLE", "1".into()),
    ]
}

pub fn describe(gpus: &[u32]) -> String {
    let count = gpus.last().map_or(0, |last| last + 1);
    format!("{} ranks on {count} GPU{}", gpus.len(), if count == 1 { "" } else { "s" })
}

/// Waits for every rank's answer as it comes, since a rank that fails leaves the others waiting for ever.
pub fn as_they_answer<R: AsFd>(ranks: &mut [R], mut receive: impl FnMut(&mut R) -> Checked<f64>) -> Checked<f64> {
    let (mut waiting, mut worst): (Vec<_>, _) = ((0..ranks.len()).collect(), 0f64);
    while !waiting.is_empty() {
        let sources: Vec<_> = waiting.iter().map(|rank| ranks[*rank].as_fd()).collect();
        let Some(ready) = os::readable(&sources, Duration::MAX).iter().position(|ready| *ready) else { continue };
        let rank = waiting.remove(ready);
        worst = worst.max(receive(&mut ranks[rank]).map_err(|outcome| match outcome {
            Outcome::Wrong { error, detail } => Outcome::Wrong { error, detail: format!("rank {rank}: {detail}") },
            Outcome::Failed(message) => Outcome::Failed(format!("rank {rank}: {message}")),
            other => other,
        })?);
    }
    Ok(worst)
}

pub fn run(id: &CheckId, context: &Context) -> Checked<Outcome> {
    let gpus = gpus_of_processes(context)?;
    let meeting = nccl::open_meeting(context.load(Library::Nccl)?.0)?;
    context.step(format!("waiting for {}", describe(&gpus)));
    let start = |(number, gpu): (usize, &u32)| {
        let rank = Rank { meeting, number: number as u32, count: gpus.len() as u32, gpu: *gpu };
        RankProcess::start(rank, variables(&gpus, number), id, context)
    };
    let ranks = gpus.iter().enumerate().map(start).collect::<io::Result<Vec<_>>>();
    let mut ranks = ranks.map_err(|error| Outcome::Unable(format!("cannot start a rank: {error}")))?;
    let error = as_they_answer(&mut ranks, RankProcess::answer)?;
    Ok(Outcome::Matched { error, detail: format!("an all-reduce and an all-gather among {}", describe(&gpus)) })
}

/// What each of those processes does. It makes all ranks' inputs, and so knows the answers.
pub fn run_rank(rank: &Rank, id: &CheckId, context: &Context) -> Checked<Outcome> {
    let (gpu, (library, ..)) = (Driver::open()?.start(rank.gpu)?, context.load(Library::Nccl)?);
    let communicator = Communicator::join(library, rank.meeting, rank.number, rank.count)?;
    let (mut inputs, mut worst) = (Inputs::new(id, F32, Pattern::Real), 0f64);
    for count in COUNTS {
        let (operands, [sum, all]) = oracle::libs::collectives(&mut inputs, rank.count as usize, count);
        let own = upload(gpu, &operands[rank.number as usize], F32)?;
        let reduced = measure(gpu, &sum, PLAIN_F32, |out| communicator.all_reduce(own.all(), out));
        worst = worst.max(reduced.map_err(|error| during("the all-reduce", error))?);
        let gathered = measure(gpu, &all, PLAIN_F32, |out| communicator.all_gather(own.all(), out));
        worst = worst.max(gathered.map_err(|error| during("the all-gather", error))?);
    }
    Ok(Outcome::Matched { error: worst, detail: String::new() })
}

fn during(what: &str, error: LaunchError) -> Outcome {
    match error {
        LaunchError::Wrong { ratio, detail } => Outcome::Wrong { error: ratio, detail: format!("{what}: {detail}") },
        call => call.into(),
    }
}

/// A worker of this worker's. It shares its output and process group, and is killed when dropped.
struct RankProcess {
    child: Child,
    socket: UnixStream,
}

impl RankProcess {
    fn start(rank: Rank, variables: Vec<(&str, String)>, id: &CheckId, context: &Context) -> io::Result<Self> {
        let (socket, theirs) = UnixStream::pair()?;
        let mut command = Command::new(env::current_exe()?);
        let process =
            Self { child: command.arg(WORKER_ARGUMENT).envs(variables).stdin(OwnedFd::from(theirs)).spawn()?, socket };
        let (plan, environment, stack) = (context.plan.clone(), context.environment.clone(), context.stack.clone());
        channel::send(&process.socket, &Assignment { plan, environment, stack })?;
        channel::send(
            &process.socket,
            &Request {
                id: id.clone(),
                task: Task::Rank(rank),
                time_limit: context.time_limit,
                device: None,
                coming: Vec::new(),
            },
        )?;
        Ok(process)
    }

    fn answer(&mut self) -> Checked<f64> {
        let line = BufReader::new(&self.socket).lines().next().and_then(Result::ok);
        match line.map(|line| serde_json::from_str(&line)) {
            Some(Ok(Reply::Finished { outcome: Outcome::Matched { error, .. }, .. })) => Ok(error),
            Some(Ok(Reply::Finished { outcome, .. })) => Err(outcome),
            Some(_) => Err(Outcome::Unable("a rank's reply is garbled".to_owned())),
            None => {
                let how = self.child.wait().map_or_else(|error| error.to_string(), process::describe);
                Err(Outcome::Crashed { how, step: "running as one of the ranks".to_owned() })
            }
        }
    }
}

impl AsFd for RankProcess {
    fn as_fd(&self) -> std::os::fd::BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

impl Drop for RankProcess {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// Between every pair of GPUs, in both directions. A bad IOMMU setting makes such a copy succeed and deliver nothing.
pub fn peer_copies(id: &CheckId, context: &Context) -> Checked<Outcome> {
    let gpus = gpus_of_ranks(context)?;
    let (runtime, _) = context.load_supported(Library::Cuda, CUDA_MAJORS)?;
    let (mut inputs, mut copies, mut direct) = (Inputs::new(id, F32, Pattern::Real), 0, 0);
    let ranks = || gpus.iter().copied().enumerate();
    for pair in ranks().flat_map(|(a, from)| ranks().filter(move |(b, _)| a != *b).map(move |(_, to)| [from, to])) {
        let what = format!("the copy from GPU {} to GPU {}", pair[0], pair[1]);
        context.step(format!("making {what}"));
        let Trial { operands, reference } = Trial::copy(&mut inputs, COUNTS[1]);
        let (arrived, is_direct) = cudart::peer_copy(runtime, &encode(&operands[0], F32), POISON, pair)?;
        reference.compare(&decode(&arrived, F32), PLAIN_F32).map_err(|mismatch| during(&what, mismatch.into()))?;
        (copies, direct) = (copies + 1, direct + usize::from(is_direct));
    }
    Ok(Outcome::Matched {
        error: 0.0,
        detail: format!("{copies} copies among {}, {direct} of them direct", describe(&gpus)),
    })
}
