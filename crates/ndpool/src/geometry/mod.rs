//! Where windows lie. Padding modes, `ceil_mode` and bins end here: everything else reads an [`Axis`].

mod axis;
mod fractional;
mod multiscale;
mod part;
mod pyramid;
mod resolve;
mod segments;
mod sliding;
mod transposed;

pub(crate) use axis::{Axis, Rule, Span};
pub(crate) use fractional::Fractional;
pub(crate) use multiscale::level_kernels;
pub(crate) use part::PartAxis;
pub(crate) use pyramid::Pyramid;
pub(crate) use resolve::{Geometry, Placement, pooled_axes, resolve, resolve_unpooled};
pub(crate) use segments::Segments;
pub(crate) use sliding::Sliding;
