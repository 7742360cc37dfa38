//! The plain stencil: its [kernel](super::kernel) has vectors along whichever dim is contiguous.

use super::kernel::StencilArgs;
use super::step::{Call, Inner};
use super::{StencilLoop, Stencils};
use crate::cpu::loops::fold::search::Search;
use crate::cpu::loops::fold::stages::{AllTaps, AxisLoop, Line, Offer, Stage, Traits};
use crate::cpu::reducers::folding::Folding;
use crate::cpu::schedule::writer::Writer;
use crate::cpu::simd::{Isa, LINE};
use crate::cpu::tile::cursor::Cursor;
use crate::cpu::tile::nest::{Nest, VectorCost};
use crate::cpu::tuning::{Choice, Linear};
use crate::geometry::{Axis, Rule, cell_shape, product, window_shape};

/// The most taps of a stencil. It also bounds a float sum's error, since a stencil adds them in one chain.
pub(crate) const MAX_TAPS: usize = 9;

/// By taps.
pub(crate) const STENCIL: Linear = Linear { each: 1.25, fixed: 0.91 };
/// For each line.
pub(crate) const LINE_START: f32 = 5.9;
/// By taps, where each has an index or a weight.
pub(crate) const INDEXED: Linear = Linear { each: 2.0, fixed: 1.8 };
/// The factor for a stride of 2 along the run, which takes two loads.
const STRIDED_LOAD: f32 = 1.2;

/// What a tap takes beyond others, if it is read from a list and not kept in a register.
const LISTED_TAP: f32 = 0.07;
/// What a vector takes beyond others, if its taps are read from their list for it alone, and not for four.
const LONE_VECTOR: f32 = 0.33;
/// What such a vector takes beyond others where each tap has an index, a weight or a place in a footprint.
const LONE_INDEXED_VECTOR: f32 = 0.5;
/// For starting on a run of contiguous cells.
const RUN_START: f32 = 1.2;
/// What a load takes beyond others, if it is so wide that it nearly always straddles two cache lines.
const STRADDLING: f32 = 0.2;
/// The most taps that stay in registers.
const TAPS_IN_REGISTERS: f32 = 4.0;

/// For a call of the kernel, by the taps that are listed for it.
const CALL: Linear = Linear { each: 3.3, fixed: 140.0 };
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
        Traits { joins_dims: true, has_fast_path: true, ..Traits::default() }
    }

    fn along(&self, search: &Search<'_>, line: &Line<'_>) -> Option<f32> {
        listed_taps(search.axes, line.axis).filter(|&taps| taps <= MAX_TAPS)?;
        let taps = line.axis.max_cells() as f32;
        let calls = zones(line.axis) * CALL.of(taps) / search.lines_in_tile(line);
        Some(line_cycles(search, line, taps) + calls)
    }

    fn all_taps(&self, search: &Search<'_>, taps: &AllTaps<'_>) -> Option<Offer> {
        Some(indexed_cycles(search, taps, |axis, inner| tap_vectors(search, axis, inner, LONE_INDEXED_VECTOR)).into())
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
        let cost = VectorCost { lanes: kernel.lanes, cycles: (taps.len() as f32 * stencils.effort) as usize };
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

/// The cycles of a stencil of so many taps along one line.
fn line_cycles(search: &Search<'_>, &Line { axis, inner, .. }: &Line<'_>, taps: f32) -> f32 {
    // Taps that stay in registers serve one vector at a time, which is never on the fast path.
    let (lone, care) = if taps > TAPS_IN_REGISTERS { (LONE_VECTOR, 1.0) } else { (0.0, search.care) };
    let each_tap = if taps > TAPS_IN_REGISTERS { LISTED_TAP } else { 0.0 };
    tap_vectors(search, axis, inner, lone) * (care * STENCIL.of(taps) + each_tap * taps + search.finishing)
        + RUN_START * runs(axis, inner)
        + LINE_START
}

/// The cycles of one stencil for some dims, the innermost of which has these lines.
pub(crate) fn joined_cycles(search: &Search<'_>, dims: &[usize], line: &Line<'_>) -> f32 {
    line.lines as f32 * line_cycles(search, line, search.taps(dims)) + calling_cycles(search, dims)
}

/// The cycles of a stencil that sees each tap. `line_vectors` is as [`tap_vectors`], for the innermost of its dims.
pub(crate) fn indexed_cycles(
    search: &Search<'_>,
    taps: &AllTaps<'_>,
    line_vectors: impl Fn(&Axis, usize) -> f32,
) -> f32 {
    let last = taps.dims.iter().max().map_or(0, |&dim| dim);
    let Line { axis, inner, lines } = search.line(&window_shape(search.axes), last, taps.transposed_at);
    let each_vector =
        INDEXED.of(taps.dims.iter().map(|&dim| mean_taps(&search.axes[dim])).product::<f32>() * search.effort);
    lines as f32 * (line_vectors(axis, inner) * each_vector + RUN_START * runs(axis, inner))
}

/// The cycles of listing the taps of some dims and of calling a kernel for each list, in a whole pass.
pub(crate) fn calling_cycles(search: &Search<'_>, dims: &[usize]) -> f32 {
    let zones: f32 = dims.iter().map(|&dim| zones(&search.axes[dim])).product();
    let planes = product(search.axes.iter().take_while(|axis| axis.is_identity()).map(|axis| axis.len));
    // Tiles that cut a plane each have only some of its zones.
    let calls = search.tiles().max(zones * search.tiles().min(planes as f32));
    calls * CALL.of(search.taps(dims))
}

/// About how many taps a window has. Those of a gradient differ from one cell to the next.
fn mean_taps(axis: &Axis) -> f32 {
    let forward = axis.forward();
    (forward.max_cells() as f32 * forward.count as f32 / axis.count as f32).min(axis.max_cells() as f32)
}

/// About how many runs of contiguous cells a line has.
fn runs(axis: &Axis, inner: usize) -> f32 {
    let is_one_run = axis.forward().sliding().is_some_and(|sliding| sliding.stride == 1) || inner == 1;
    if is_one_run { zones(axis) } else { axis.count as f32 }
}

/// About how many lists of taps the windows of an axis need.
fn zones(axis: &Axis) -> f32 {
    let (regular, period, _) = axis.regular();
    // Bins that outnumber their cells come in stretches that have the same ones.
    let most = if axis.forward().sliding().is_some() { usize::MAX } else { axis.len.saturating_mul(2) };
    most.min(axis.count - regular.len() + period.min(regular.len())) as f32
}

/// What one tap costs along one line of an axis, in loads of a vector. A [lone](LONE_VECTOR) one takes `lone` more.
pub(crate) fn tap_vectors(search: &Search<'_>, axis: &Axis, inner: usize, lone: f32) -> f32 {
    if let Rule::Backward(forward) = &axis.rule
        && forward.sliding().is_some_and(|sliding| sliding.stride == 1)
    {
        return tap_vectors(search, &forward.adjoint(), inner, lone);
    }
    let vectors = |cells: usize| {
        let vectors = search.vectors(cells);
        let straddles = cells.min(search.widths.widest()) * search.size >= LINE;
        (vectors + lone * (vectors % 4.0)) * if straddles { 1.0 + STRADDLING } else { 1.0 }
    };
    let interior = axis.interior().len();
    let inside = match (axis.sliding().map(|sliding| sliding.stride), inner) {
        (Some(1), _) => vectors(interior.saturating_mul(inner)),
        (Some(2), 1) => STRIDED_LOAD * vectors(interior),
        _ => interior as f32 * vectors(inner),
    };
    inside + (axis.count - interior) as f32 * vectors(inner)
}
