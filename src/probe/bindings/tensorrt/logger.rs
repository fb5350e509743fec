//! An `ILogger` for TensorRT to call, which prints warnings and keeps errors.

use std::ffi::{c_char, c_void};
use std::sync::{Mutex, PoisonError};

use super::abi::Generation;
use crate::probe::bindings::library::{Handle, text};

const ERROR: i32 = 1;
const WARNING: i32 = 2;
const KEPT_ERRORS: usize = 4;

static ERRORS: Mutex<Vec<String>> = Mutex::new(Vec::new());

#[repr(C)]
struct InterfaceInfo {
    kind: *const c_char,
    major: i32,
    minor: i32,
}

/// A logger that lives as long as the process, since TensorRT keeps the first one that it is given.
pub fn new(generation: Generation) -> Handle {
    let (log, destroy) = (log as *const c_void, destroy as *const c_void);
    let methods = match generation {
        Generation::Narrow | Generation::Wide => vec![log, destroy, destroy],
        Generation::Typed => vec![language as *const c_void, interface as *const c_void, destroy, destroy, log],
    };
    // A vtable's address points past its offset-to-top and its type information.
    let vtable = [vec![std::ptr::null(); 2], methods].concat().leak();
    Box::into_raw(Box::new(vtable[2..].as_ptr())).cast()
}

/// The first errors logged since the last call.
pub fn take_errors() -> String {
    std::mem::take(&mut *ERRORS.lock().unwrap_or_else(PoisonError::into_inner)).join("; ")
}

/// Work that succeeded may have logged errors, which must not be reported as the cause of a later failure.
pub fn forget_errors() {
    take_errors();
}

unsafe extern "C" fn log(_this: Handle, severity: i32, message: *const c_char) {
    if severity > WARNING {
        return;
    }
    // SAFETY: TensorRT passes a terminated string.
    let message = unsafe { text(message) };
    eprintln!("[TensorRT] {message}");
    let mut errors = ERRORS.lock().unwrap_or_else(PoisonError::into_inner);
    if severity <= ERROR && errors.len() < KEPT_ERRORS {
        errors.push(message.trim().to_owned());
    }
}

extern "C" fn destroy(_this: Handle) {}

/// `APILanguage::kCPP`.
extern "C" fn language(_this: Handle) -> i32 {
    0
}

extern "C" fn interface(_this: Handle) -> InterfaceInfo {
    InterfaceInfo { kind: c"ILogger".as_ptr(), major: 1, minor: 0 }
}
