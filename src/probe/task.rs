//! What a worker is asked to run. A check's id only names it; its task says what it does.

use serde::{Deserialize, Serialize};

use super::bindings::nccl::Meeting;
use super::bindings::onnxruntime::Provider;
use crate::model::catalog::libs::LibsCase;
use crate::model::catalog::tensorrt::Precision;
use crate::model::catalog::work::Work;
use crate::model::catalog::{conv, gemm};
use crate::model::command::UserCommand;
use crate::model::component::Subject;
use crate::model::dtype::Dtype;
use crate::model::framework::{Framework, Operation};
use crate::model::library::Library;
use crate::model::policy::Rule;
use crate::model::user_model::Runtime;
use crate::model::workloads::Sweep;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Task {
    NothingFound,
    /// The version of Python or of a framework, or the absence of something that the cell declares.
    InstalledVersion(Subject),
    LibraryVersion(Library),
    Audit,
    Policy(Rule),
    /// The part of `DriverInit` that uses no GPU memory. It runs only as a warm-up, and is never reported.
    DriverOpen,
    /// Makes the worker's CUDA context, likewise.
    DriverContext,
    DriverInit,
    DriverPtx,
    DriverRuntime,
    Nvrtc,
    GemmInit,
    Gemm(gemm::Case),
    ConvInit,
    Conv(conv::Case),
    Large(LargeTask),
    Libs(LibsCase),
    /// One process's part in `libs/collectives`. A worker asks it of the workers that it starts.
    Rank(Rank),
    TensorRtInit,
    TensorRtBuild(Precision),
    TensorRtInfer(Precision),
    TensorRtPython,
    Framework(Framework, FrameworkTask),
    Import(String),
    /// With the model's place in the plan.
    Model(usize, ModelTask),
    Command(Box<UserCommand>),
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub enum ModelTask {
    /// The image lacks this runtime, or any.
    Absent(Option<Runtime>),
    Predict(Runtime),
    Reference,
    Session(Provider),
    Build(Precision),
    Engine,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub enum LargeTask {
    Reference,
    Case(Work),
    Shape(Work),
    Sweep(Library, Sweep),
    /// Reports what the sweep before it found of known bugs.
    KnownInSweep(Library),
    Speed(Work),
    /// The user asked for work that needs this library, and the image lacks it.
    Absent(Library),
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Rank {
    pub meeting: Meeting,
    pub number: u32,
    pub count: u32,
    pub gpu: u32,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum FrameworkTask {
    Import,
    Device,
    Compute(Computation),
    /// The version of the copy that the framework loaded.
    Version(Library),
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Computation {
    pub operation: Operation,
    pub dtype: Dtype,
    pub variant: String,
}
