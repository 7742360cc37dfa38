//! Moves a tile's cells between a padded axis and its source, a run at a time.

use super::Tile;
use super::cursor::{Cursor, Loop};
use super::nest::Nest;
use super::scratch::Workspace;
use super::step::{Action, Walk};
use super::transpose::Copier;
use crate::cpu::bounds::{Reach, grant};
use crate::cpu::tuning::Choice;
use crate::geometry::{Extension, Run};

/// A dim that a padding mode extends.
pub(crate) struct PaddedDim {
    pub dim: usize,
    pub extension: Extension,
    /// The length of the array that is read, and its stride in bytes.
    pub len: usize,
    pub stride: isize,
}

/// Copies each padded cell from its source. The walk's input is at the first cell of each extended dim.
pub(crate) struct PadStep {
    pub dims: Vec<PaddedDim>,
    /// The bits of constant padding.
    pub constant: i128,
    pub copier: Copier,
}

/// Calls `body` for every combination of one run from each of `dims`. `runs` gives each run of a dim as
/// its loop and the move to its start, or no move of the source for the constant. `body` then gets a null source.
pub(crate) fn each_box<I: Iterator<Item = (Loop, (Option<isize>, isize))>>(
    walk: &mut Walk<'_>,
    dims: &[PaddedDim],
    at: Cursor,
    runs: &impl Fn(&PaddedDim, isize) -> I,
    body: &mut impl FnMut(Cursor, &mut Walk<'_>),
) {
    let [own @ PaddedDim { dim, .. }, rest @ ..] = dims else { return body(at, walk) };
    let whole = walk.loops[*dim];
    for (run, (src, dst)) in runs(own, whole.dst) {
        walk.loops[*dim] = run;
        let src = src.filter(|_| !at.src.is_null()).map_or(std::ptr::null(), |by| at.src.wrapping_offset(by));
        each_box(walk, rest, Cursor::new(src, at.dst.wrapping_offset(dst)), runs, body);
    }
    walk.loops[*dim] = whole;
}

impl Action for PadStep {
    fn name(&self) -> Choice {
        Choice("Pad")
    }

    unsafe fn run(&self, tile: &Tile<'_>, walk: &mut Walk<'_>, workspace: &mut Workspace) {
        let result = &walk.step.dst;
        let shift = if cfg!(target_endian = "big") { 128 - 8 * self.copier.size } else { 0 };
        let constant = self.constant << shift;
        grant(Reach::of((&raw const constant).cast()).memory(size_of_val(&constant)));
        let runs = |&PaddedDim { dim, extension, stride: src, .. }: &PaddedDim, dst: isize| {
            let first = tile.range(result, dim).start;
            extension.runs(tile.range(result, dim).clone()).map(move |Run { position, len, source, step }| {
                (
                    Loop::new(len, step * src, dst),
                    (source.map(|cell| cell as isize * src), (position - first) as isize * dst),
                )
            })
        };
        each_box(walk, &self.dims, walk.at, &runs, &mut |at, walk| {
            let mut nest = Nest::default();
            let is_constant = at.src.is_null();
            walk.loops.iter().for_each(|&level| nest.push(if is_constant { Loop { src: 0, ..level } } else { level }));
            let src = if is_constant { (&raw const constant).cast() } else { at.src };
            workspace.checkpoint.pass(walk.loops.iter().map(|level| level.len).product());
            // SAFETY: each run's sources lie inside their axis, and its copies inside the tile.
            unsafe { nest.copy(Cursor { src, ..at }, &self.copier, &mut workspace.prefetcher) };
        });
    }
}
