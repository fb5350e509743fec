//! gpuvet's own kernels, which make operands of any size on the GPU and check every element of a result.
//!
//! `kernels.cu` explains the structs. They are PTX, so the image needs no compiler.

use std::ffi::{CStr, c_void};

use super::Result;
use super::driver::{Gpu, Module, Span};

const PTX: &str = concat!(include_str!("kernels.ptx"), "\0");
/// How many steps of their sums the threads of one launch take together. A display's watchdog ends a long launch.
const STEPS_PER_LAUNCH: u64 = 1 << 32;
/// Enough to fill any GPU. With more work than this, each thread takes several elements.
const MAX_THREADS: u64 = 1 << 22;

#[repr(u32)]
#[derive(Debug, Clone, Copy)]
pub enum Format {
    F64,
    F32,
    F16,
    Bf16,
    Int32,
    /// For operands only.
    Byte,
}

#[repr(C)]
#[derive(Debug, Clone, Copy)]
pub struct Tensor {
    pub stride: [u64; 6],
    pub size: [u32; 6],
    pub extent: [u32; 6],
    pub multiplier: [u32; 6],
    pub key: u32,
    pub thinning: u32,
    pub format: Format,
    pub unused: u32,
    pub one: u64,
    pub minus_one: u64,
}

impl Tensor {
    fn elements(&self) -> u64 {
        self.extent.iter().copied().map(u64::from).product()
    }

    /// For a second operand, the lengths of the four loops that make a sum.
    pub fn loops(&self) -> [usize; 4] {
        [self.size[3], self.size[4], self.size[5], self.size[2].div_ceil(32)].map(|length| length as usize)
    }
}

#[repr(C)]
#[derive(Debug, Clone, Copy)]
pub struct Window {
    pub step: i32,
    pub reach: i32,
    pub offset: i32,
    pub divisor: i32,
}

impl Window {
    /// For an axis of one element.
    pub const FLAT: Self = Self { step: 1, reach: 1, offset: 0, divisor: 1 };
}

#[repr(C)]
#[derive(Debug, Clone, Copy)]
pub struct Contraction {
    pub a: Tensor,
    pub b: Tensor,
    pub out: Tensor,
    pub window: [Window; 3],
    pub lanes: [u32; 4],
    pub beta: i32,
    pub unused: i32,
}

/// An element may be off by `relative` times its reference, and `absolute`.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Tolerance {
    pub relative: f32,
    pub absolute: f32,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Comparison {
    /// With the worst element's error as a fraction of its bound.
    Right(f64),
    /// `found` is the bits of the first wrong element.
    Wrong { count: u64, first: u64, found: u64, expected: i32 },
}

pub struct Kernels {
    gpu: Gpu,
    module: Module,
}

fn pointer<T>(value: &T) -> *const c_void {
    std::ptr::from_ref(value).cast()
}

impl Kernels {
    pub fn load(gpu: Gpu) -> Result<Self> {
        Ok(Self { gpu, module: gpu.module(PTX.as_bytes())? })
    }

    /// Gives a tensor its values, and poisons its padding.
    pub fn fill(&self, tensor: &Tensor, data: Span<'_>) -> Result<()> {
        // SAFETY: the kernel's parameters.
        unsafe { self.over(c"fill", 0..tensor.elements(), 4, &[pointer(tensor), pointer(&data.address)]) }
    }

    pub fn compare(&self, contraction: &Contraction, result: Span<'_>, tolerance: Tolerance) -> Result<Comparison> {
        let elements = contraction.out.elements();
        let steps = contraction.b.loops().iter().product::<usize>() as u64;
        let lanes: u64 = contraction.lanes.iter().copied().map(u64::from).product();
        let sums = (lanes > 1).then(|| self.gpu.allocate(4 * elements as usize)).transpose()?;
        let sums_address = sums.as_ref().map_or(0, |sums| sums.all().address);
        if let Some(sums) = &sums {
            self.gpu.set(sums.all(), 0)?;
            let count = elements as u32;
            let arguments = [pointer(contraction), pointer(&count), pointer(&sums_address)];
            // SAFETY: the kernel's parameters.
            unsafe { self.over(c"accumulate", 0..elements * lanes, steps.div_ceil(lanes), &arguments)? };
        }
        // The kernel's `Report`: the count, the first index, the bits found, and the last two fields in one word.
        let report = |range| {
            let words = self.gpu.upload([0, u64::MAX, 0, 0].map(u64::to_le_bytes).as_flattened())?;
            let address = words.all().address;
            let arguments = [
                pointer(contraction),
                pointer(&result.address),
                pointer(&sums_address),
                pointer(&tolerance.relative),
                pointer(&tolerance.absolute),
                pointer(&address),
            ];
            // SAFETY: the kernel's parameters.
            unsafe { self.over(c"compare", range, steps + 4, &arguments)? };
            let bytes = words.download()?;
            Result::Ok(std::array::from_fn::<_, 4, _>(|index| u64::from_le_bytes(bytes.as_chunks().0[index])))
        };
        let [count, first, _, last] = report(0..elements)?;
        if count == 0 {
            return Ok(Comparison::Right(f32::from_bits((last >> 32) as u32).into()));
        }
        let [.., found, last] = report(first..first + 1)?;
        Ok(Comparison::Wrong { count, first, found, expected: last as i32 })
    }

    /// Runs `kernel(begin, end, arguments...)` over a range of indexes that take `steps` each.
    ///
    /// # Safety
    /// `arguments` point to the kernel's other parameters.
    unsafe fn over(
        &self,
        kernel: &CStr,
        range: std::ops::Range<u64>,
        steps: u64,
        arguments: &[*const c_void],
    ) -> Result<()> {
        let chunk = (STEPS_PER_LAUNCH / steps).max(1 << 16);
        for begin in range.clone().step_by(chunk as usize) {
            let end = range.end.min(begin + chunk);
            let all = [&[pointer(&begin), pointer(&end)], arguments].concat();
            // SAFETY: the caller's promise.
            unsafe { self.module.launch(kernel, (end - begin).min(MAX_THREADS) as u32, &all)? };
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_ptx_was_made_from_the_source() {
        let bit = |crc: u32, _| crc >> 1 ^ (0xedb8_8320 * (crc & 1));
        let crc = !include_bytes!("kernels.cu").iter().fold(!0, |crc, byte| (0..8).fold(crc ^ u32::from(*byte), bit));
        assert!(super::PTX.lines().next().unwrap().contains(&format!("{crc:08x}")), "run compile.py");
    }
}
