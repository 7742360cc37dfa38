//! Where windows lie. Padding, `ceil_mode` and bins end here: everything else reads an [`Axis`], and perhaps its
//! [`Extension`], its [`AreaWeights`] and a [`Footprint`].

#![allow(missing_docs)]

mod area;
mod axis;
mod backward;
mod dims;
mod extension;
mod footprint;
mod fractional;
mod multiscale;
mod ordered;
mod part;
mod regions;
mod resolve;
mod sliding;
mod spatial_pyramid;
mod table;

mod zones;

pub use area::AreaWeights;
pub(crate) use area::TwoSums;
pub use axis::{Axis, Rule, Span};
pub(crate) use dims::{Dim, Numbering, merged_dims, row_major};
pub use dims::{cell_shape, dense_strides, product, window_shape};
pub use extension::Extension;
pub(crate) use extension::Run;
pub use footprint::Footprint;
pub use fractional::Fractional;
pub(crate) use multiscale::level_kernels;
pub use ordered::OrderedTable;
pub(crate) use part::PartAxis;
pub(crate) use regions::{Bounds, Boxes, REGION_AXES, RegionBins};
pub(crate) use resolve::{Geometry, Placement, pooled_axes, resolve, resolve_unpooled};
pub use sliding::Sliding;
pub(crate) use spatial_pyramid::SpatialPyramid;
pub(crate) use table::WeightedCell;
pub use table::WindowTable;
pub(crate) use zones::Zones;
