//! The plain stencil: its [kernel](super::kernel) has vectors along whichever dim is contiguous.

use super::kernel::StencilArgs;
use super::step::{Call, Inner};
use super::{StencilLoop, Stencils};
use crate::cpu::loops::fold::search::{Search, cells};
use crate::cpu::loops::fold::stages::{AllTaps, AxisLoop, Line, Offer, Stage, Traits};
use crate::cpu::reducers::folding::Folding;
use crate::cpu::schedule::writer::Writer;
use crate::cpu::simd::Isa;
use crate::cpu::tile::cursor::Cursor;
use crate::cpu::tile::nest::{Nest, VectorCost};
use crate::cpu::tuning::{Choice, Linear};
use crate::geometry::{Axis, Rule, cell_shape, product, window_shape};

/// The most taps of a stencil. It also bounds a float sum's error, since a stencil adds them in one chain.
pub(crate) const MAX_TAPS: usize = 9;

/// By taps.
pub(crate) const STENCIL: Linear = Linear { each: 1.25, fixed: 1.0 };
/// For each line.
pub(crate) const LINE_START: f32 = 4.0;
/// By taps, where each has an index or a weight.
pub(crate) const INDEXED: Linear = Linear { each: 2.0, fixed: 2.0 };
/// The factor for a stride of 2 along the run, which takes two loads.
const STRIDED_LOAD: f32 = 1.5;

/// For listing the taps of a window that does not slide, and calling the kernel.
const CALL: f32 = 300.0;
/// Adaptive windows take a call each, and every tile looks through their list. So there must be few.
const MOST_LISTED_WINDOWS: usize = 256;
/// Such a call must also be shared: by this many channels, or by this many equal windows.
const SHARING_CHANNELS: usize = 512;
const SHARING_WINDOWS: usize = 8;
/// Outside a line, it may be shared by this many planes that have at most `SMALL_PLANE` cells.
const SHARING_PLANES: usize = 64;
const SMALL_PLANE: usize = 1024;

/// Small windows, with all taps in registers.
pub(crate) struct PlainLoop;

impl PlainLoop {
    pub const CHOICE: Choice = Choice("Stencil");

    #[allow(clippy::extra_unused_type_parameters)]
    pub fn compile<F: Folding>(_: Isa) -> Option<Self> {
        Some(Self)
    }
}

impl AxisLoop for PlainLoop {
    fn choice(&self) -> Choice {
        Self::CHOICE
    }

    fn traits(&self) -> Traits {
        Traits { joins_dims: true, ..Traits::default() }
    }

    fn along(&self, search: &Search<'_>, line: &Line<'_>) -> Option<f32> {
        listed_taps(search.axes, line.axis).filter(|&taps| taps <= MAX_TAPS)?;
        Some(tap_vectors(search, line.axis, line.inner) * STENCIL.of(line.axis.max_cells() as f32) + LINE_START)
    }

    fn all_taps(&self, search: &Search<'_>, taps: &AllTaps<'_>) -> Option<Offer> {
        Some(indexed_cycles(search, taps, |axis, inner| tap_vectors(search, axis, inner)).into())
    }
}

impl StencilLoop for PlainLoop {
    fn inner(&self, _: &mut Writer<'_>, _: &Stage, _: &Stencils, _: &dyn Fn(usize) -> i64) -> Box<dyn Inner> {
        Box::new(Self)
    }
}

impl Inner for PlainLoop {
    unsafe fn run(&self, call: &mut Call<'_, '_>, at: Cursor) {
        let Call { stencils, taps, setting, prefetcher, index_size, collects, .. } = *call;
        let mut nest = Nest::default();
        call.walk.nest(&mut nest, None);
        let size = stencils.size as isize;
        let totals = call.tile.pass.totals.is_some();
        let mut run = nest.pop_if(|run| {
            let beside = |stride, size| stride == 0 || stride == size;
            let contiguous = if totals {
                run.src2 == size
            } else {
                run.dst == size && beside(run.src2, size) && beside(run.dst2, index_size as isize)
            };
            contiguous && (run.src == size || (run.src == 2 * size && stencils.strides && !collects))
        });
        let kernel = stencils.across.fitting(run.len);
        if run.len == 1 {
            // A kernel of one lane takes any strides.
            run = nest.pop();
        }
        let rows = nest.pop_if(|rows| !totals || rows.dst == 0);
        let planes = nest.pop();
        let cost = VectorCost { lanes: kernel.lanes, cycles: taps.len() * stencils.effort as usize };
        // SAFETY: the kernel fits the run, and the taps are real.
        nest.for_each_piece(at, [planes, rows, run], cost, call.checkpoint, |at, [planes, rows, run]| unsafe {
            kernel.call(&StencilArgs { at, planes, rows, run, taps, setting, prefetcher })
        });
    }
}

/// The taps of a stencil along one of some axes, if one suits it.
pub(crate) fn listed_taps(axes: &[Axis], axis: &Axis) -> Option<usize> {
    let has_channels = axes.last().is_some_and(|last| last.is_identity() && last.len >= SHARING_CHANNELS);
    let is_shared = has_channels || axis.count >= SHARING_WINDOWS * axis.len;
    axis.stencil_taps().or(adaptive_taps(axis).filter(|_| is_shared))
}

/// The taps of a stencil along an outer dim. Adaptive bins qualify only if many small planes share one call.
pub(crate) fn outer_taps(axes: &[Axis], dim: usize) -> Option<usize> {
    let [planes, plane @ ..] = axes else { return None };
    let is_small = product(cell_shape(plane)) <= SMALL_PLANE;
    let is_shared = dim == 1 && planes.is_identity() && planes.len >= SHARING_PLANES && is_small;
    axes[dim].stencil_taps().or(adaptive_taps(&axes[dim]).filter(|_| is_shared))
}

/// Whether the taps of an axis's windows make a short list.
pub(crate) fn can_list_taps(axis: &Axis) -> bool {
    axis.stencil_taps().is_some() || axis.count <= MOST_LISTED_WINDOWS
}

fn adaptive_taps(axis: &Axis) -> Option<usize> {
    (matches!(axis.forward().rule, Rule::Adaptive(_)) && axis.count <= MOST_LISTED_WINDOWS).then(|| axis.max_cells())
}

/// The cycles of a stencil that sees each tap. `line_vectors` is as [`tap_vectors`], for the innermost of its dims.
pub(crate) fn indexed_cycles(
    search: &Search<'_>,
    taps: &AllTaps<'_>,
    line_vectors: impl Fn(&Axis, usize) -> f32,
) -> f32 {
    let last = taps.dims.iter().max().map_or(0, |&dim| dim);
    let counts = window_shape(search.axes);
    let inner = cells(&counts[last + 1..]).saturating_mul(cells(&counts[..taps.transposed_at]));
    let vectors = cells(&counts[taps.transposed_at..last]) as f32 * line_vectors(&search.axes[last], inner);
    let listed = taps.dims.iter().map(|&dim| &search.axes[dim]).filter(|axis| axis.forward().sliding().is_none());
    let calls = product(listed.map(|axis| axis.count)) - 1;
    vectors * INDEXED.of(product(search.axes.iter().map(Axis::max_cells)) as f32 * search.effort) + CALL * calls as f32
}

/// What one tap of a stencil costs along one line of an axis, in loads of a vector.
pub(crate) fn tap_vectors(search: &Search<'_>, axis: &Axis, inner: usize) -> f32 {
    let vectors = |cells: usize| search.vectors(cells);
    if let Rule::Backward(forward) = &axis.rule
        && forward.sliding().is_some_and(|sliding| sliding.stride == 1)
    {
        return tap_vectors(search, &forward.adjoint(), inner);
    }
    let interior = axis.interior().len();
    let inside = match (axis.sliding().map(|sliding| sliding.stride), inner) {
        (Some(1), _) => vectors(interior.saturating_mul(inner)),
        (Some(2), 1) => STRIDED_LOAD * vectors(interior),
        _ => interior as f32 * vectors(inner),
    };
    inside + (axis.count - interior) as f32 * vectors(inner)
}
