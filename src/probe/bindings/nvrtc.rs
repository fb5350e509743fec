//! NVRTC: CUDA C++ to a cubin or to PTX.

use std::ffi::{CStr, CString, c_char};
use std::ptr;

use super::library::{Api, Handle, SharedLibrary, call, raw_call, text};
use super::{Error, Result};

/// The status for an architecture that a release does not know.
pub const INVALID_OPTION: i32 = 5;

/// What to compile to, with the number in `sm_90`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Target {
    Cubin(u32),
    Ptx(u32),
}

pub struct Nvrtc(Api);

fn describe(library: SharedLibrary, status: i32) -> Result<String> {
    // SAFETY: the documented signature; it returns a static string.
    unsafe { Ok(text(raw_call!(library, nvrtcGetErrorString(status => i32) -> *const c_char)?)) }
}

impl Nvrtc {
    pub fn new(library: SharedLibrary) -> Self {
        Self(Api { library, describe })
    }

    /// Whether it can emit a cubin, which came with 11.1.
    pub fn makes_cubins(&self) -> bool {
        self.0.library.address("nvrtcGetCUBIN").is_ok()
    }

    pub fn compile(&self, source: &CStr, target: Target) -> Result<Vec<u8>> {
        let mut program = ptr::null_mut();
        // SAFETY: the documented signatures. The program is live between these two calls.
        unsafe {
            call!(self.0, nvrtcCreateProgram(
                &mut program => *mut Handle, source.as_ptr() => *const c_char, c"gpuvet.cu".as_ptr() => *const c_char,
                0 => i32, ptr::null_mut() => Handle, ptr::null_mut() => Handle,
            ))?;
            let mut code = self.code(program, target);
            if let Err(Error::Status { text, .. }) = &mut code {
                *text = format!("{text}: {}", self.log(program).unwrap_or_default().trim());
            }
            call!(self.0, nvrtcDestroyProgram(&mut program => *mut Handle)).and(code)
        }
    }

    /// # Safety
    /// `program` is live.
    unsafe fn code(&self, program: Handle, target: Target) -> Result<Vec<u8>> {
        let option = match target {
            Target::Cubin(sm) => format!("--gpu-architecture=sm_{sm}"),
            Target::Ptx(sm) => format!("--gpu-architecture=compute_{sm}"),
        };
        let option = CString::new(option).unwrap_or_default();
        let mut size = 0;
        // SAFETY: the documented signatures; the buffer has the size that the library asked for.
        unsafe {
            call!(self.0, nvrtcCompileProgram(program => Handle, 1 => i32, &option.as_ptr() => *const *const c_char))?;
            match target {
                Target::Cubin(_) => call!(self.0, nvrtcGetCUBINSize(program => Handle, &mut size => *mut usize))?,
                Target::Ptx(_) => call!(self.0, nvrtcGetPTXSize(program => Handle, &mut size => *mut usize))?,
            }
            let mut code = vec![0; size + 1];
            match target {
                Target::Cubin(_) => call!(self.0, nvrtcGetCUBIN(program => Handle, code.as_mut_ptr() => *mut u8))?,
                Target::Ptx(_) => call!(self.0, nvrtcGetPTX(program => Handle, code.as_mut_ptr() => *mut u8))?,
            }
            Ok(code)
        }
    }

    /// # Safety
    /// `program` is live.
    unsafe fn log(&self, program: Handle) -> Result<String> {
        let mut size = 0;
        // SAFETY: the documented signatures; the buffer has the size that the library asked for, and a last zero.
        unsafe {
            call!(self.0, nvrtcGetProgramLogSize(program => Handle, &mut size => *mut usize))?;
            let mut log = vec![0; size + 1];
            call!(self.0, nvrtcGetProgramLog(program => Handle, log.as_mut_ptr() => *mut c_char))?;
            Ok(text(log.as_ptr()))
        }
    }
}
