//! NCCL's collectives, on one GPU or among several processes.

use std::ffi::c_char;
use std::ptr;

use serde::{Deserialize, Serialize};

use super::Result;
use super::driver::{Gpu, Span};
use super::library::{Api, Handle, SharedLibrary, call, raw_call, text};

const FLOAT32: i32 = 7;

fn describe(library: SharedLibrary, status: i32) -> Result<String> {
    // SAFETY: the documented signature; it returns a static string.
    unsafe { Ok(text(raw_call!(library, ncclGetErrorString(status => i32) -> *const c_char)?)) }
}

/// How one rank's values are reduced. Both return them unchanged, but only the average launches a kernel.
#[derive(Clone, Copy)]
pub enum Reduction {
    Sum = 0,
    /// From NCCL 2.10.
    Average = 4,
}

/// An f32 all-reduce in a communicator of this one GPU. That ends with the worker, since destroying it takes half a second.
pub fn all_reduce(library: SharedLibrary, gpu: Gpu, reduction: Reduction, [input, out]: [Span<'_>; 2]) -> Result<()> {
    let (api, mut communicator) = (Api { library, describe }, ptr::null_mut());
    // SAFETY: the documented signatures, with a live output.
    unsafe {
        call!(api, ncclCommInitAll(&mut communicator => *mut Handle, 1 => i32, &0 => *const i32))?;
        call!(api, ncclAllReduce(
            input.address => u64, out.address => u64, input.bytes / 4 => usize, FLOAT32 => i32, reduction as i32 => i32,
            communicator => Handle, ptr::null_mut() => Handle,
        ))?;
        gpu.synchronize()
    }
}

/// `ncclUniqueId`: where the ranks of a communicator meet.
#[repr(C)]
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct Meeting([[u8; 32]; 4]);

/// This process must live until all ranks have joined.
pub fn open_meeting(library: SharedLibrary) -> Result<Meeting> {
    let mut meeting = Meeting::default();
    // SAFETY: the documented signature, with a live output.
    unsafe { call!(Api { library, describe }, ncclGetUniqueId(&mut meeting => *mut Meeting))? };
    Ok(meeting)
}

/// It lasts until the process ends: destroying it would wait for ranks that may have failed.
pub struct Communicator {
    api: Api,
    handle: Handle,
}

impl Communicator {
    /// Waits for the other ranks. It uses the GPU whose context is current.
    pub fn join(library: SharedLibrary, meeting: Meeting, rank: u32, ranks: u32) -> Result<Self> {
        let (api, mut handle) = (Api { library, describe }, ptr::null_mut());
        // SAFETY: the documented signature, with a live output.
        unsafe {
            call!(api, ncclCommInitRank(&mut handle => *mut Handle, ranks => u32, meeting => Meeting, rank => u32))?
        };
        Ok(Self { api, handle })
    }

    /// Sums f32 values.
    pub fn all_reduce(&self, input: Span<'_>, out: Span<'_>) -> Result<()> {
        // SAFETY: the documented signature, with a live communicator.
        unsafe {
            call!(self.api, ncclAllReduce(
                input.address => u64, out.address => u64, input.bytes / 4 => usize, FLOAT32 => i32, Reduction::Sum as i32 => i32,
                self.handle => Handle, ptr::null_mut() => Handle,
            ))
        }
    }

    /// `out` has room for every rank's f32 values.
    pub fn all_gather(&self, input: Span<'_>, out: Span<'_>) -> Result<()> {
        // SAFETY: the documented signature, with a live communicator.
        unsafe {
            call!(self.api, ncclAllGather(
                input.address => u64, out.address => u64, input.bytes / 4 => usize, FLOAT32 => i32,
                self.handle => Handle, ptr::null_mut() => Handle,
            ))
        }
    }
}
