//! Opens a shared library and calls its functions by name.

use std::error::Error as _;
use std::ffi::{CStr, OsStr, c_char, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use libloading::os::unix;

use super::{Error, Result};

/// A library that stays loaded until the process ends: CUDA's libraries do not survive being unloaded.
#[derive(Clone, Copy)]
pub struct SharedLibrary(&'static unix::Library);

/// An opaque handle that a library made.
pub type Handle = *mut c_void;

impl SharedLibrary {
    /// Opens a path, or has the loader search for a bare name. Symbols bind lazily, as in a linked program.
    pub fn open(name: &Path) -> Result<Self> {
        // SAFETY: this runs the library's constructors, and a crash in them costs only this worker process.
        let library = unsafe { unix::Library::open(Some(name), unix::RTLD_LAZY | unix::RTLD_LOCAL) };
        Ok(Self(Box::leak(Box::new(library.map_err(load_error)?))))
    }

    /// Looks in the library, then in those that it links.
    pub(super) fn address(self, symbol: &str) -> Result<*mut c_void> {
        // SAFETY: only the address is taken.
        Ok(unsafe { self.0.get::<*mut c_void>(symbol) }.map_err(load_error)?.into_raw())
    }

    /// The file that `symbol` was really mapped from.
    pub(super) fn file_of(self, symbol: &str) -> Result<PathBuf> {
        let mut info = std::mem::MaybeUninit::<libc::Dl_info>::zeroed();
        // SAFETY: `dladdr` fills `info`, which is valid when zeroed too; the name lives as long as the library.
        let name = unsafe {
            libc::dladdr(self.address(symbol)?, info.as_mut_ptr());
            info.assume_init().dli_fname.as_ref().map(|name| CStr::from_ptr(name))
        };
        let name = name.ok_or_else(|| Error::Other(format!("{symbol} is in no file")))?;
        let path = Path::new(OsStr::from_bytes(name.to_bytes()));
        Ok(path.canonicalize().unwrap_or_else(|_| path.to_owned()))
    }
}

fn load_error(error: libloading::Error) -> Error {
    Error::Other(error.source().map_or_else(|| error.to_string(), ToString::to_string))
}

/// A library whose functions return zero or an error status.
#[derive(Clone, Copy)]
pub(super) struct Api {
    pub library: SharedLibrary,
    /// The library's own name for a status. Empty if it has none.
    pub describe: fn(SharedLibrary, i32) -> Result<String>,
}

impl Api {
    pub fn check(self, call: &'static str, code: i32) -> Result<()> {
        if code == 0 {
            return Ok(());
        }
        let text = (self.describe)(self.library, code).ok().filter(|name| !name.is_empty());
        Err(Error::Status { call, code, text: format!("{} ({code})", text.as_deref().unwrap_or("an unknown status")) })
    }
}

/// Copies a C string, or gives an empty one for null.
///
/// # Safety
/// `pointer` is null or points to a terminated string.
pub(super) unsafe fn text(pointer: *const c_char) -> String {
    // SAFETY: the caller's promise.
    unsafe { pointer.as_ref().map(|start| CStr::from_ptr(start).to_string_lossy().into_owned()) }.unwrap_or_default()
}

/// `raw_call!(library, name(value => CType, ...) -> CType)` gives the function's result, or an error if it is missing.
/// The caller vouches for the signature.
macro_rules! raw_call {
    ($library:expr, $name:ident($($value:expr => $type:ty),* $(,)?) -> $result:ty) => {
        match $library.address(stringify!($name)) {
            Ok(address) => Ok(
                std::mem::transmute::<*mut std::ffi::c_void, unsafe extern "C" fn($($type),*) -> $result>(address)($($value),*)
            ),
            Err(error) => Err(error),
        }
    };
}

/// `raw_call!` for an `Api`'s function that returns a status.
macro_rules! call {
    ($api:expr, $name:ident($($arguments:tt)*)) => {
        $crate::probe::bindings::library::raw_call!($api.library, $name($($arguments)*) -> i32)
            .and_then(|status| $api.check(stringify!($name), status))
    };
}

/// `create!(api, |out| name(...), destroy)` makes a `Descriptor` with a `call!` that writes its handle to `out`. The
/// caller vouches that the function named `destroy` takes just that handle.
macro_rules! create {
    ($api:expr, |$out:ident| $name:ident $arguments:tt, $destroy:ident) => {
        Descriptor::new($api.library, stringify!($destroy), |$out| call!($api, $name $arguments))
    };
}

pub(super) use {call, create, raw_call};

/// A descriptor that is destroyed when dropped.
pub(super) struct Descriptor {
    pub handle: Handle,
    destroy: unsafe extern "C" fn(Handle) -> i32,
}

impl Descriptor {
    /// Has `create` fill in a handle, which the function named `destroy` will free.
    ///
    /// # Safety
    /// `destroy` takes just such a handle.
    pub unsafe fn new(
        library: SharedLibrary,
        destroy: &str,
        create: impl FnOnce(*mut Handle) -> Result<()>,
    ) -> Result<Self> {
        // SAFETY: the caller's promise.
        let destroy =
            unsafe { std::mem::transmute::<Handle, unsafe extern "C" fn(Handle) -> i32>(library.address(destroy)?) };
        let mut handle = std::ptr::null_mut();
        create(&mut handle)?;
        Ok(Self { handle, destroy })
    }
}

impl Drop for Descriptor {
    fn drop(&mut self) {
        // SAFETY: the handle is live, and this is its only owner.
        unsafe { (self.destroy)(self.handle) };
    }
}
