//! The CUDA driver API: the context, device memory and kernel launches.

use std::cell::RefCell;
use std::ffi::{CStr, c_char, c_void};
use std::path::{Path, PathBuf};
use std::ptr;

use cudarc::driver::sys::{CUcomputemode, CUdevice, CUdevice_attribute, CUdeviceptr};

use super::Result;
use super::library::{Api, Descriptor, Handle, SharedLibrary, call, create, raw_call, text};
use crate::model::device::{ComputeCapability, Device};
use crate::model::library::Library;

/// `libcuda`, loaded but not started.
#[derive(Clone, Copy)]
pub struct Driver(Api);

fn describe(library: SharedLibrary, status: i32) -> Result<String> {
    let mut name = ptr::null();
    // SAFETY: the documented signature; the name is static, or stays null.
    let name = unsafe {
        raw_call!(library, cuGetErrorName(status => i32, &mut name => *mut *const c_char) -> i32)?;
        text(name)
    };
    // The stub library has no name for this status, which only it returns.
    Ok(if status == 34 { "CUDA_ERROR_STUB_LIBRARY".to_owned() } else { name })
}

impl Driver {
    pub fn open() -> Result<Self> {
        SharedLibrary::open(Path::new("libcuda.so.1")).map(|library| Self(Api { library, describe }))
    }

    pub fn file(self) -> Result<PathBuf> {
        self.0.library.file_of("cuInit")
    }

    pub fn initialise(self) -> Result<()> {
        // SAFETY: the documented signature.
        unsafe { call!(self.0, cuInit(0 => u32)) }
    }

    /// Makes a visible GPU's primary context current, which is the one that the CUDA runtime uses. A process starts one.
    pub fn start(self, ordinal: u32) -> Result<Gpu> {
        let (mut device, mut context) = (0, ptr::null_mut());
        self.initialise()?;
        // SAFETY: the documented signatures, with live outputs.
        unsafe {
            call!(self.0, cuDeviceGet(&mut device => *mut CUdevice, ordinal => u32))?;
            call!(self.0, cuDevicePrimaryCtxRetain(&mut context => *mut Handle, device => CUdevice))?;
            call!(self.0, cuCtxSetCurrent(context => Handle))?;
        }
        Ok(Gpu { driver: self.0, device })
    }
}

/// A GPU whose context is current on this thread.
#[derive(Clone, Copy)]
pub struct Gpu {
    driver: Api,
    device: CUdevice,
}

impl Gpu {
    fn attribute(self, which: CUdevice_attribute) -> Result<u32> {
        let mut value = 0;
        // SAFETY: the documented signature, with a live output.
        unsafe {
            call!(self.driver, cuDeviceGetAttribute(&mut value => *mut u32, which => CUdevice_attribute, self.device => CUdevice))?;
        }
        Ok(value)
    }

    pub fn capability(self) -> Result<ComputeCapability> {
        Ok(ComputeCapability::new(
            self.attribute(CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?,
            self.attribute(CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
        ))
    }

    /// Leaves out the kernel driver's release, which this API does not give.
    pub fn describe(self) -> Result<Device> {
        let (mut name, mut cuda, mut visible, [free_bytes, total_bytes]) = ([0; 256], 0u32, 0, self.memory()?);
        // SAFETY: the documented signatures, with live outputs; the name's last byte stays zero.
        let name = unsafe {
            call!(self.driver, cuDeviceGetName(name.as_mut_ptr() => *mut c_char, 255 => i32, self.device => CUdevice))?;
            call!(self.driver, cuDriverGetVersion(&mut cuda => *mut u32))?;
            call!(self.driver, cuDeviceGetCount(&mut visible => *mut u32))?;
            text(name.as_ptr())
        };
        let (capability, driver_cuda) = (self.capability()?, Library::Cuda.version_from(&[cuda.into()]));
        let mode = self.attribute(CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_MODE)?;
        let exclusive = mode == CUcomputemode::CU_COMPUTEMODE_EXCLUSIVE_PROCESS as u32;
        Ok(Device { name, capability, driver: None, driver_cuda, free_bytes, total_bytes, visible, exclusive })
    }

    /// Waits for all work. After a kernel has faulted, this fails for the rest of the process.
    pub fn synchronize(self) -> Result<()> {
        // SAFETY: the documented signature.
        unsafe { call!(self.driver, cuCtxSynchronize()) }
    }

    /// The bytes that are free, and all that there are.
    pub fn memory(self) -> Result<[u64; 2]> {
        let (mut free, mut total) = (0, 0);
        // SAFETY: the documented signature, with live outputs.
        unsafe { call!(self.driver, cuMemGetInfo_v2(&mut free => *mut u64, &mut total => *mut u64))? };
        Ok([free, total])
    }

    pub fn allocate(self, bytes: usize) -> Result<Buffer> {
        let capacity = if bytes <= LARGEST_SPARE { bytes.max(4096).next_power_of_two() } else { bytes };
        let spare = SPARE.with_borrow_mut(|all| Some(all.swap_remove(all.iter().position(|it| it.1 == capacity)?).0));
        let mut address = spare.unwrap_or(0);
        if spare.is_none() {
            // SAFETY: the documented signature, with a live output.
            unsafe { call!(self.driver, cuMemAlloc_v2(&mut address => *mut CUdeviceptr, capacity => usize))? };
        }
        Ok(Buffer { gpu: self, address, bytes, capacity })
    }

    /// Gives every byte one value.
    pub fn set(self, to: Span<'_>, byte: u8) -> Result<()> {
        // SAFETY: the documented signature, over a live span.
        unsafe { call!(self.driver, cuMemsetD8_v2(to.address => CUdeviceptr, byte => u8, to.bytes => usize)) }
    }

    /// Waits for all work first.
    pub fn read(self, from: Span<'_>) -> Result<Vec<u8>> {
        let mut bytes = vec![0; from.bytes];
        self.synchronize()?;
        // SAFETY: both sides are `from.bytes` long.
        unsafe {
            call!(self.driver, cuMemcpyDtoH_v2(bytes.as_mut_ptr() => *mut u8, from.address => CUdeviceptr, from.bytes => usize))?;
        }
        Ok(bytes)
    }

    pub fn upload(self, bytes: &[u8]) -> Result<Buffer> {
        let buffer = self.allocate(bytes.len())?;
        self.write(buffer.all(), bytes).map(|()| buffer)
    }

    pub fn write(self, to: Span<'_>, bytes: &[u8]) -> Result<()> {
        let length = bytes.len().min(to.bytes);
        // SAFETY: both sides hold `length` bytes.
        unsafe {
            call!(self.driver, cuMemcpyHtoD_v2(to.address => CUdeviceptr, bytes.as_ptr() => *const u8, length => usize))?
        };
        // The copy may still be under way, and libraries work on streams that do not wait for it.
        self.synchronize()
    }

    pub(super) fn stream(self) -> Result<Descriptor> {
        // SAFETY: the documented signatures.
        unsafe { create!(self.driver, |out| cuStreamCreate(out => *mut Handle, 0 => u32), cuStreamDestroy_v2) }
    }

    /// Loads terminated PTX or a cubin.
    pub(super) fn module(self, code: &[u8]) -> Result<Module> {
        // SAFETY: the documented signatures.
        let loaded = unsafe {
            create!(self.driver, |out| cuModuleLoadData(out => *mut Handle, code.as_ptr() => *const u8), cuModuleUnload)
        };
        Ok(Module { driver: self.driver, loaded: loaded? })
    }

    /// Loads terminated PTX or a cubin, and runs its `kernel(a, b, out, count)` with a thread for each f32.
    pub fn run_elementwise(self, code: &[u8], kernel: &CStr, spans: [Span<'_>; 3]) -> Result<()> {
        let count = (spans.iter().map(|span| span.bytes).min().unwrap_or(0) / size_of::<f32>()) as u32;
        let [a, b, out] = spans.each_ref().map(|span| (&raw const span.address).cast());
        let module = self.module(code)?;
        // SAFETY: the kernel's parameters.
        unsafe { module.launch(kernel, count, &[a, b, out, (&raw const count).cast()])? };
        self.synchronize()
    }
}

pub(super) struct Module {
    driver: Api,
    loaded: Descriptor,
}

impl Module {
    /// Starts a kernel with at least `threads` threads.
    ///
    /// # Safety
    /// `arguments` point to values of the types of the kernel's parameters.
    pub unsafe fn launch(&self, kernel: &CStr, threads: u32, arguments: &[*const c_void]) -> Result<()> {
        const BLOCK: u32 = 128;
        let mut function = ptr::null_mut();
        // SAFETY: the documented signatures, and the caller's promise. The driver copies the arguments.
        unsafe {
            call!(self.driver, cuModuleGetFunction(&mut function => *mut Handle, self.loaded.handle => Handle, kernel.as_ptr() => *const c_char))?;
            call!(self.driver, cuLaunchKernel(
                function => Handle, threads.div_ceil(BLOCK) => u32, 1 => u32, 1 => u32, BLOCK => u32, 1 => u32, 1 => u32,
                0 => u32, ptr::null_mut() => Handle, arguments.as_ptr() => *const *const c_void, ptr::null_mut() => Handle,
            ))
        }
    }
}

/// Buffers up to this size are kept for reuse, since the driver allocates and frees for one process at a time.
const LARGEST_SPARE: usize = 16 << 20;

thread_local! {
    /// The address and the capacity of each.
    static SPARE: RefCell<Vec<(CUdeviceptr, usize)>> = const { RefCell::new(Vec::new()) };
}

/// Device memory, given up when dropped.
pub struct Buffer {
    gpu: Gpu,
    address: CUdeviceptr,
    bytes: usize,
    capacity: usize,
}

impl Buffer {
    pub fn size(&self) -> usize {
        self.bytes
    }

    pub fn all(&self) -> Span<'_> {
        self.inside(0)
    }

    /// All but `margin` bytes at either end.
    pub fn inside(&self, margin: usize) -> Span<'_> {
        self.part(margin, self.bytes - 2 * margin)
    }

    pub fn part(&self, start: usize, bytes: usize) -> Span<'_> {
        assert!(start + bytes <= self.bytes);
        Span { _buffer: self, address: self.address + start as u64, bytes }
    }

    pub fn download(&self) -> Result<Vec<u8>> {
        self.gpu.read(self.all())
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if self.capacity <= LARGEST_SPARE {
            return SPARE.with_borrow_mut(|all| all.push((self.address, self.capacity)));
        }
        // SAFETY: the address is a live allocation. This fails only in a poisoned context, which the worker notices.
        let _ = unsafe { call!(self.gpu.driver, cuMemFree_v2(self.address => CUdeviceptr)) };
    }
}

/// A part of a live buffer. The host never reads through it, so a wrong size can harm only the GPU's context.
#[derive(Clone, Copy)]
pub struct Span<'a> {
    _buffer: &'a Buffer,
    pub(super) address: CUdeviceptr,
    pub(super) bytes: usize,
}
