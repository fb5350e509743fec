//! The convolutions that run through cuDNN.

use serde::{Deserialize, Serialize};
use strum::{Display, VariantArray};

use crate::model::check_id::CheckId;
use crate::model::device::ComputeCapability;
use crate::model::dtype::Dtype::{self, Bf16, F16, F32, Tf32};
use crate::model::version::Version;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Display, VariantArray, Serialize, Deserialize)]
#[strum(serialize_all = "kebab-case")]
pub enum Direction {
    Forward,
    BackwardData,
    BackwardFilter,
}

/// In 3-D these are NCDHW and NDHWC.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Display, VariantArray, Serialize, Deserialize)]
#[strum(serialize_all = "lowercase")]
pub enum Layout {
    Nchw,
    Nhwc,
}

/// The input's spatial size.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Size {
    Plane([usize; 2]),
    Volume([usize; 3]),
}

impl Size {
    pub fn axes(&self) -> &[usize] {
        match self {
            Self::Plane(axes) => axes,
            Self::Volume(axes) => axes,
        }
    }
}

/// A cross-correlation. The kernel's size, padding, stride and dilation are the same along every axis.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shape {
    pub batch: usize,
    pub channels: usize,
    pub filters: usize,
    pub groups: usize,
    pub size: Size,
    pub kernel: usize,
    pub padding: usize,
    pub stride: usize,
    pub dilation: usize,
}

impl Shape {
    /// The 3×3 convolution that the other shapes are variations of.
    pub const PLAIN: Self = Self {
        batch: 2,
        channels: 64,
        filters: 64,
        groups: 1,
        size: Size::Plane([12, 16]),
        kernel: 3,
        padding: 1,
        stride: 1,
        dilation: 1,
    };

    /// Sizes in NCHW order, whatever the layout in memory.
    pub fn input_dims(&self) -> Vec<usize> {
        [&[self.batch, self.channels], self.size.axes()].concat()
    }

    pub fn filter_dims(&self) -> Vec<usize> {
        [vec![self.filters, self.channels / self.groups], vec![self.kernel; self.size.axes().len()]].concat()
    }

    pub fn output_dims(&self) -> Vec<usize> {
        let reach = self.dilation * (self.kernel - 1) + 1;
        let spatial = self.size.axes().iter().map(|size| (size + 2 * self.padding - reach) / self.stride + 1);
        [self.batch, self.filters].into_iter().chain(spatial).collect()
    }

    /// The sizes of a direction's two operands and of its result.
    pub fn dims(&self, direction: Direction) -> [Vec<usize>; 3] {
        let (input, filter, output) = (self.input_dims(), self.filter_dims(), self.output_dims());
        match direction {
            Direction::Forward => [input, filter, output],
            Direction::BackwardData => [filter, output, input],
            Direction::BackwardFilter => [input, output, filter],
        }
    }
}

const TABLE: &[(&str, &[Dtype], Shape)] = &[
    ("3x3", &[F32, Tf32, F16, Bf16], Shape::PLAIN),
    ("1x1", &[F32, Tf32, F16, Bf16], Shape { filters: 128, kernel: 1, padding: 0, ..Shape::PLAIN }),
    ("strided", &[F32, F16, Bf16], Shape { size: Size::Plane([17, 22]), stride: 2, ..Shape::PLAIN }),
    ("dilated", &[F32, F16, Bf16], Shape { padding: 2, dilation: 2, ..Shape::PLAIN }),
    ("depthwise", &[F32, F16, Bf16], Shape { groups: 64, ..Shape::PLAIN }),
    ("3d", &[F32, F16, Bf16], Shape { channels: 16, filters: 24, size: Size::Volume([4, 6, 8]), ..Shape::PLAIN }),
];

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Case {
    pub dtype: Dtype,
    pub layout: Layout,
    pub direction: Direction,
    pub shape: Shape,
}

pub fn cases() -> impl Iterator<Item = (CheckId, Case)> {
    let mut cases = Vec::new();
    for dtype in [F32, Tf32, F16, Bf16] {
        for &layout in Layout::VARIANTS {
            for &(name, _, shape) in TABLE.iter().filter(|(_, dtypes, _)| dtypes.contains(&dtype)) {
                for &direction in Direction::VARIANTS {
                    let id = CheckId::new(format!("conv/{dtype}/{layout}/{name}/{direction}"));
                    cases.push((id, Case { dtype, layout, direction, shape }));
                }
            }
        }
    }
    cases.into_iter()
}

impl Case {
    /// Why this GPU or this cuDNN cannot run the case, if it cannot.
    pub fn unsupported(&self, gpu: ComputeCapability, cudnn: &Version) -> Option<String> {
        self.dtype.lacking_on(gpu).or_else(|| {
            (self.dtype == Bf16 && !cudnn.at_least(&[8, 1]))
                .then(|| format!("bf16 needs cuDNN 8.1, and this is {cudnn}"))
        })
    }
}
