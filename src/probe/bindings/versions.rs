//! Asks each library for its version. None of these calls needs a GPU.

use std::mem::transmute;
use std::path::PathBuf;

use super::Result;
use super::library::{Handle, SharedLibrary};
use crate::model::library::{Library, Spec, VersionCall};
use crate::model::version::Version;

/// The version that a loaded library reports, and the file that its version function is in.
pub fn read(library: Library, loaded: SharedLibrary) -> Result<(Version, PathBuf)> {
    let Spec { version_function, version_call, .. } = library.spec();
    let (function, file) = (loaded.address(version_function)?, loaded.file_of(version_function)?);
    let mut numbers = [0u32; 3];
    let [first, second, third] = &mut numbers;
    // SAFETY: the documented signatures, with live outputs. Statuses are ignored: some releases answer and still
    // report that there is no driver, and one that does not answer leaves zero.
    unsafe {
        match version_call {
            VersionCall::Returns => *first = transmute::<Handle, extern "C" fn() -> u32>(function)(),
            VersionCall::OnePointer => _ = transmute::<Handle, extern "C" fn(&mut u32) -> i32>(function)(first),
            VersionCall::TwoPointers => {
                _ = transmute::<Handle, extern "C" fn(&mut u32, &mut u32) -> i32>(function)(first, second)
            }
            VersionCall::ByProperty => {
                for (property, out) in [(0, first), (1, second), (2, third)] {
                    transmute::<Handle, extern "C" fn(i32, &mut u32) -> i32>(function)(property, out);
                }
            }
        }
    }
    if library == Library::Cuda && numbers[0] == 0 {
        numbers[0] = version_in_code(&std::fs::read(&file).unwrap_or_default());
    }
    Ok((library.version_from(&numbers.map(u64::from)), file))
}

/// CUDA 11's runtime will not tell its version without a driver, and its soname is always 11.0. But its code holds the
/// answer as the operand of an x86 `mov dword [rdi], imm32`. Returns zero unless exactly one version is found.
fn version_in_code(file: &[u8]) -> u32 {
    let stored = |version: &u32| {
        memchr::memmem::find(file, &[&[0xc7, 0x07], version.to_le_bytes().as_slice()].concat()).is_some()
    };
    match (11_000..=11_080).step_by(10).filter(stored).collect::<Vec<_>>()[..] {
        [version] => version,
        _ => 0,
    }
}
