//! Runs the steps that move cells by lists: it makes a tile's lists.

use super::{Block, Tile};
use crate::kernel::Loop;
use crate::kernel::listed::{Decoder, Level, ListedArgs, ListedKernel};
use crate::layout::PerAxis;
use crate::plan::step::{Home, Moves, Place, SelectDim, Selection};
use std::ops::Range;

/// Lists the offset in the target of each position in `ranges`, less `base`. `stride` picks the block's from a loop.
fn levels(
    block: &Block,
    moves: &Moves,
    ranges: &[Range<usize>],
    base: isize,
    stride: fn(&Loop) -> isize,
    offsets: &mut Vec<isize>,
) -> PerAxis<Level> {
    offsets.clear();
    let level = |&dim: &usize| {
        let range = &ranges[dim];
        let (start, base, scale) = (offsets.len(), if dim == 0 { base } else { 0 }, moves.strides[dim]);
        match &moves.origins[dim] {
            Some(axis) => offsets.extend(range.clone().map(|window| axis.origin(window) as isize * scale - base)),
            None => offsets.resize(start + range.len(), -base),
        }
        Level {
            offsets: start..offsets.len(),
            cell_stride: stride(&block.loops[dim]),
            pick_stride: block.loops[dim].with,
        }
    };
    moves.order.iter().map(level).collect()
}

impl Tile<'_> {
    /// # Safety
    /// `block` is valid, and its result is contiguous, in cells of `size` bytes.
    pub(super) unsafe fn scatter(&self, block: &Block, moves: &Moves, size: usize, offsets: &mut Vec<isize>) {
        let base = self.windows.iter().zip(&moves.strides).map(|(range, stride)| range.start as isize * stride).sum();
        let levels = &levels(block, moves, &self.cells, base, |level| level.from, offsets);
        let (at, len) = (block.at, self.windows.iter().map(Range::len).product());
        let (decoder, target) = (&moves.decoder, at.to);
        // SAFETY: the target is this tile of the result, and the kernel only reads the block.
        unsafe {
            target.write_bytes(0, len * size);
            (moves.kernel)(&ListedArgs {
                levels,
                offsets,
                block: at.from.cast_mut(),
                picks: at.with,
                decoder,
                target,
                len,
            });
        }
    }

    /// # Safety
    /// `block` is valid, and its input is the start of the target.
    pub(super) unsafe fn gather(&self, block: &Block, moves: &Moves, offsets: &mut Vec<isize>) {
        let (levels, at) = (&levels(block, moves, &self.windows, 0, |level| level.to, offsets), block.at);
        let (decoder, target) = (&moves.decoder, at.from.cast_mut());
        // SAFETY: the kernel only reads the target.
        unsafe {
            (moves.kernel)(&ListedArgs {
                levels,
                offsets,
                block: at.to,
                picks: at.with,
                decoder,
                target,
                len: moves.len,
            })
        }
    }

    /// # Safety
    /// `block`'s input is valid, and `output` is its result's place.
    pub(super) unsafe fn select(
        &self,
        block: &Block,
        kernel: ListedKernel,
        step: &Selection,
        output: &Place,
        offsets: &mut Vec<isize>,
    ) {
        let Home::Array(array, ..) = output.home else { unreachable!("fractional windows are selected last") };
        let size = output.size as isize;
        let planes_along =
            |dim: usize| if let SelectDim::Planes(_) = step.dims[dim] { self.windows[dim].len() } else { 1 };
        for mut rest in 0..(0..step.dims.len()).map(planes_along).product() {
            let (mut plane, mut from, mut to) = (0, block.at.from, self.arrays.start(array, self.shared));
            for (dim, role) in step.dims.iter().enumerate().rev() {
                if let SelectDim::Planes(weight) = role {
                    let (within, windows) = (rest % self.windows[dim].len(), &self.windows[dim]);
                    plane += (windows.start + within) * weight;
                    from = from.wrapping_offset(within as isize * block.loops[dim].from);
                    to = to.wrapping_offset((windows.start + within) as isize * block.loops[dim].to);
                    rest /= windows.len();
                }
            }
            offsets.clear();
            let (mut levels, mut lowest, mut len) = (PerAxis::new(), 0, 1);
            for (dim, role) in step.dims.iter().enumerate() {
                let SelectDim::Windows(part) = role else { continue };
                let (starts, windows) = (&self.shared.starts[plane * step.starts..][part.clone()], &self.windows[dim]);
                let [first, end] =
                    [windows.start, windows.end].map(|cell| starts.partition_point(|&start| start < cell));
                let (listed, stride) = (offsets.len(), block.loops[dim].from / size);
                // A block that is read in place may run backwards, and the target starts at its lowest cell.
                let reach = (windows.len() as isize - 1) * stride;
                (lowest, len) = (lowest + reach.min(0), len + reach.unsigned_abs());
                offsets.extend(
                    starts[first..end].iter().map(|start| (start - windows.start) as isize * stride - reach.min(0)),
                );
                levels.push(Level { offsets: listed..offsets.len(), cell_stride: block.loops[dim].to, pick_stride: 0 });
                to = to.wrapping_offset(first as isize * block.loops[dim].to);
            }
            let (target, picks) = (from.wrapping_offset(lowest * size).cast_mut(), std::ptr::null());
            // SAFETY: the lists name cells of this plane of the block, and the outputs whose windows start in this tile.
            unsafe {
                kernel(&ListedArgs { levels: &levels, offsets, block: to, picks, decoder: &Decoder::None, target, len })
            };
        }
    }
}
