//! Moves a tile's cells between a padded axis and its source, a run at a time.

use super::nest::{Cost, Nest};
use super::scratch::Workspace;
use super::tile::{Tile, Walk};
use crate::array::DType;
use crate::cpu::kernel::cursor::{Cursor, Loop};
use crate::cpu::kernel::numbers::dispatch::with_real;
use crate::cpu::schedule::steps::{Location, PaddedDim, PaddingStep};
use crate::geometry::Run;

/// Calls `body` for every combination of one run from each of `dims`. `runs` gives each run of a dim as
/// its loop and the move to its start, or no move of the source for the constant. `body` then gets a null source.
fn each_box<I: Iterator<Item = (Loop, (Option<isize>, isize))>>(
    walk: &mut Walk,
    dims: &[PaddedDim],
    at: Cursor,
    runs: &impl Fn(&PaddedDim, isize) -> I,
    body: &mut impl FnMut(Cursor, &mut Walk),
) {
    let [own @ (dim, ..), rest @ ..] = dims else { return body(at, walk) };
    let whole = walk.loops[*dim];
    for (run, (src, dst)) in runs(own, whole.dst) {
        walk.loops[*dim] = run;
        let src = src.filter(|_| !at.src.is_null()).map_or(std::ptr::null(), |by| at.src.wrapping_offset(by));
        each_box(walk, rest, Cursor::new(src, at.dst.wrapping_offset(dst)), runs, body);
    }
    walk.loops[*dim] = whole;
}

impl Tile<'_> {
    /// # Safety
    /// `walk` is valid, and its result is at that location. Its input is at the first cell of each extended dim.
    pub(super) unsafe fn pad(&self, walk: &mut Walk, result: &Location, step: &PaddingStep, workspace: &mut Workspace) {
        let shift = if cfg!(target_endian = "big") { 128 - 8 * step.copier.size } else { 0 };
        let constant = step.constant << shift;
        let runs = |&(dim, extension, _, src): &PaddedDim, dst: isize| {
            let first = self.range(result, dim).start;
            extension.runs(self.range(result, dim).clone()).map(move |Run { position, len, source, step }| {
                (
                    Loop::new(len, step * src, dst),
                    (source.map(|cell| cell as isize * src), (position - first) as isize * dst),
                )
            })
        };
        each_box(walk, &step.dims, walk.at, &runs, &mut |at, walk| {
            let (mut nest, is_constant) = (Nest::default(), at.src.is_null());
            walk.loops.iter().for_each(|&level| nest.push(if is_constant { Loop { src: 0, ..level } } else { level }));
            let src = if is_constant { (&raw const constant).cast() } else { at.src };
            workspace.checkpoint.pass(walk.loops.iter().map(|level| level.len).product());
            // SAFETY: each run's sources lie inside their axis, and its copies inside the tile.
            unsafe { nest.copy(Cursor { src, ..at }, &step.copier, &mut workspace.prefetcher) };
        });
    }

    /// # Safety
    /// `walk` is valid, with an `f64` for each of the tile's windows in its result. Its input is at the first padded
    /// cell of each extended dim, and has reals.
    pub(super) unsafe fn unpad(&self, walk: &mut Walk, step: &PaddingStep, workspace: &mut Workspace) {
        let mut nest = Nest::default();
        walk.loops.iter().for_each(|level| nest.push(Loop::new(level.len, 0, level.dst)));
        let sums = nest.pop_if(|run| run.dst == size_of::<f64>() as isize).len;
        // SAFETY: these are the tile's sums, and zeroed bytes are 0.
        nest.for_each(walk.at, |at| unsafe { at.dst.cast::<f64>().write_bytes(0, sums) });

        let runs = |&(dim, extension, padded, src): &PaddedDim, dst: isize| {
            let (low, high) = (self.windows[dim].start as isize, self.windows[dim].end as isize);
            extension.runs(0..padded).filter_map(move |Run { position, len, source, step }| {
                // The part of the run whose sources are the tile's.
                let (first, len) = (source? as isize, len as isize);
                let (start, end) = match step {
                    1 => (low - first, high - first),
                    -1 => (first - high + 1, first - low + 1),
                    _ => (0, if (low..high).contains(&first) { len } else { 0 }),
                };
                let (start, end) = (start.max(0), end.min(len));
                let moves = (Some((position as isize + start) * src), (first + start * step - low) * dst);
                (start < end).then(|| (Loop::new((end - start) as usize, src, step * dst), moves))
            })
        };
        let real = if step.copier.size == size_of::<f32>() { DType::F32 } else { DType::F64 };
        each_box(walk, &step.dims, walk.at, &runs, &mut |at, walk| {
            let mut nest = Nest::default();
            walk.nest(&mut nest, None);
            let (loops, cost) = ([Loop::ONCE, Loop::ONCE, nest.pop()], Cost { lanes: 1, cycles: 1 });
            nest.for_each_piece(at, loops, cost, &mut workspace.checkpoint, |at, [.., run]| {
                // SAFETY: each run lies inside the padded axis, and its sources inside the tile.
                unsafe { with_real!(real, R => add::<R>(at, run)) }
            });
        });
    }
}

/// Adds each real of a run to its sum.
///
/// # Safety
/// Both are valid and aligned throughout the run.
unsafe fn add<R: Copy + Into<f64>>(at: Cursor, run: Loop) {
    let contiguous = Loop::new(run.len, size_of::<R>() as isize, size_of::<f64>() as isize);
    let add = |run: Loop| {
        for at in (0..run.len).map(|cell| at.advanced(&run, cell)) {
            // SAFETY: that is the precondition.
            unsafe { *at.dst.cast::<f64>() += at.src.cast::<R>().read().into() };
        }
    };
    // With constant strides, the compiler makes vector code of it.
    if run.strides() == contiguous.strides() { add(contiguous) } else { add(run) }
}
