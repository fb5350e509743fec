//! The few CUDA runtime calls whose signatures no major release has changed.

use std::ffi::c_char;

use super::Result;
use super::driver::Span;
use super::library::{Api, Descriptor, Handle, SharedLibrary, call, create, raw_call, text};

const HOST_TO_DEVICE: i32 = 1;
const DEVICE_TO_DEVICE: i32 = 3;

fn describe(library: SharedLibrary, status: i32) -> Result<String> {
    // SAFETY: the documented signatures; both return static strings.
    unsafe {
        let name = text(raw_call!(library, cudaGetErrorName(status => i32) -> *const c_char)?);
        let meaning = text(raw_call!(library, cudaGetErrorString(status => i32) -> *const c_char)?);
        Ok(format!("{name}: {meaning}"))
    }
}

/// Copies `bytes` into memory that the runtime allocates, and from there to `out`.
pub fn relay(library: SharedLibrary, bytes: &[u8], out: Span<'_>) -> Result<()> {
    let (api, length) = (Api { library, describe }, bytes.len().min(out.bytes));
    // SAFETY: the documented signatures; all three regions hold `length` bytes.
    unsafe {
        let own = create!(api, |out| cudaMalloc(out => *mut Handle, length => usize), cudaFree)?;
        call!(api, cudaMemcpy(own.handle => Handle, bytes.as_ptr() => *const u8, length => usize, HOST_TO_DEVICE => i32))?;
        call!(api, cudaMemcpy(out.address => u64, own.handle => Handle, length => usize, DEVICE_TO_DEVICE => i32))?;
        call!(api, cudaDeviceSynchronize())
    }
}
