//! Sums a tile's area bins along one dim.

use super::nest::{Cost, Nest};
use super::scratch::Workspace;
use super::tile::{Tile, Walk};
use crate::cpu::kernel::cursor::Loop;
use crate::cpu::kernel::loops::area::AreaArgs;
use crate::cpu::simd::Widths;

impl Tile<'_> {
    /// # Safety
    /// `walk` is valid. Along `dim` its input has the tile's cells and its result the bins, of these `sizes`.
    pub(super) unsafe fn areas(
        &self,
        walk: &Walk,
        dim: usize,
        kernels: &Widths<AreaArgs>,
        sizes: [usize; 2],
        workspace: &mut Workspace,
    ) {
        let (bins, areas, mut nest) =
            (walk.loops[dim], self.pass.axes[dim].areas().from(self.windows[dim].start), Nest::default());
        walk.nest(&mut nest, Some(dim));
        let run = nest.pop_if(|run| [run.src, run.dst] == sizes.map(|size| size as isize));
        let Workspace { prefetcher, checkpoint, .. } = workspace;
        let cost = Cost { lanes: kernels.fitting(run.len).lanes, cycles: self.cells[dim].len() + bins.len };
        nest.for_each_piece(walk.at, [Loop::ONCE, Loop::ONCE, run], cost, checkpoint, |at, [.., run]| {
            // SAFETY: a tile's cells start with the first of its first bin, and end with the last of its last.
            unsafe { kernels.fitting(run.len).call(&AreaArgs { at, len: run.len, bins, areas, prefetcher }) }
        });
    }
}
