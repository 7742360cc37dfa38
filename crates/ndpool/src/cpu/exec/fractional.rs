//! Pools a tile's fractional windows: it lists those that start in the tile, for a plane or a vector of planes.

use super::scratch::Workspace;
use super::tile::{Tile, Walk};
use crate::array::PerAxis;
use crate::cpu::kernel::cursor::{Cursor, Loop};
use crate::cpu::kernel::loops::fractional::{FractionalArgs, FractionalKernels, FractionalTap, split_windows};
use crate::cpu::kernel::loops::shuffled::first_lanes;
use crate::cpu::schedule::steps::{Step, Storage};
use crate::ir::FractionalDim;
use arrayvec::ArrayVec;
use std::ops::Range;

impl Tile<'_> {
    /// # Safety
    /// `walk`'s input is valid, and `operands` is its step.
    pub(super) unsafe fn fractional(
        &self,
        walk: &Walk,
        kernels: &FractionalKernels,
        dims: &[FractionalDim],
        operands: &Step,
        workspace: &mut Workspace,
        number: usize,
    ) {
        let (listed_taps, prefetcher) = (&mut workspace.caches[number].listed_taps, &raw mut workspace.prefetcher);
        let (output, pooled) = (&operands.dst, |dim| operands.src.as_ref().is_some_and(|src| src.is_pooled(dim)));
        let Storage::Array(array, ..) = output.storage else { unreachable!("fractional windows are stored last") };
        let (last, per_plane) = (dims.len() - 1, FractionalDim::starts_per_plane(dims));
        let contiguous = [walk.loops[last].src, walk.loops[last].dst] == [output.size as isize; 2];
        let (kernel, together, apart) = match (&dims[last], &kernels.along, &kernels.across) {
            (FractionalDim::Windows(_), Some(along), _) if contiguous => (along, 1, 0),
            (FractionalDim::Planes(weight), _, Some(across)) if contiguous => {
                (across, across.lanes, weight * per_plane)
            }
            _ => (&kernels.scalar, 1, 0),
        };
        let stride = |dim: usize| if dim == last { together } else { 1 };
        let groups = |dim: usize| match dims[dim] {
            FractionalDim::Planes(_) => self.windows[dim].len().div_ceil(stride(dim)),
            FractionalDim::Windows(_) => 1,
        };
        for mut rest in 0..(0..=last).map(groups).product() {
            let (mut plane, mut planes) = (0, 1);
            let mut at = Cursor::new(walk.at.src, self.shared.start(array));
            for (dim, role) in dims.iter().enumerate().rev() {
                if let FractionalDim::Planes(weight) = role {
                    let (within, windows) = (rest % groups(dim) * stride(dim), &self.windows[dim]);
                    plane += (windows.start + within) * weight;
                    planes *= stride(dim).min(windows.len() - within);
                    at.src = at.advanced(&walk.loops[dim], within).src;
                    at.dst = at.advanced(&walk.loops[dim], windows.start + within).dst;
                    rest /= groups(dim);
                }
            }
            listed_taps.clear();
            let mut levels = PerAxis::new();
            for (dim, role) in dims.iter().enumerate() {
                if let FractionalDim::Windows(part) = role {
                    let starts =
                        |lane: usize| &self.shared.arrays.starts[plane * per_plane + lane * apart..][part.clone()];
                    let (listed, kernel) =
                        (listed_taps.len(), if pooled(dim) { 1 } else { self.pass.axes[dim].extent() });
                    list(listed_taps, planes, starts, kernel, &self.windows[dim], &walk.loops[dim]);
                    levels.push(listed..listed_taps.len());
                }
            }
            let [cells, rows] =
                [levels.pop(), levels.into_iter().reduce(|outer, inner| join(listed_taps, outer, inner))];
            let lone = [FractionalTap { planes: first_lanes(planes), ..FractionalTap::NONE }];
            let [cells, rows] = [cells, rows].map(|level| level.map_or(&lone[..], |at| &listed_taps[at]));
            // SAFETY: the listed taps name cells of these planes of the block, and the outputs whose windows start in this tile.
            unsafe { kernel.call(&FractionalArgs { at, rows, cells, prefetcher }) };
        }
    }
}

/// Lists the cells of the windows of one dim that start in `cells`, for some planes.
fn list<'a>(
    listed_taps: &mut Vec<FractionalTap>,
    planes: usize,
    starts: impl Fn(usize) -> &'a [usize],
    kernel: usize,
    cells: &Range<usize>,
    by: &Loop,
) {
    let tap_at = |window: usize, cell: usize, planes, closes| FractionalTap {
        src: (cell - cells.start) as isize * by.src,
        dst: window as isize * by.dst,
        planes,
        closes,
    };
    let lists: ArrayVec<&[usize], 64> = (0..planes).map(starts).collect();
    let before = |cell: usize| lists.iter().map(move |all| all.partition_point(|&start| start < cell));
    let windows = before(cells.start).min().unwrap_or(0)..before(cells.end).max().unwrap_or(0);
    if let [starts] = lists[..] {
        let listed = listed_taps.len();
        listed_taps.resize(listed + windows.len() * kernel, FractionalTap::NONE);
        for tap in 0..kernel {
            for (slots, window) in listed_taps[listed..].chunks_exact_mut(kernel).zip(windows.clone()) {
                slots[tap] = tap_at(window, starts[window] + tap, 1, tap + 1 == kernel);
            }
        }
        return;
    }
    for window in windows {
        let (listed, mut left) = (listed_taps.len(), first_lanes(planes));
        while left != 0 {
            let start = lists[left.trailing_zeros() as usize][window];
            let alike = lists.iter().rev().fold(0, |alike, list| 2 * alike + u64::from(list[window] == start));
            for cell in (start..start + kernel).take_while(|_| cells.contains(&start)) {
                let new = tap_at(window, cell, alike, false);
                match listed_taps[listed..].iter_mut().find(|known| known.src == new.src) {
                    Some(known) => known.planes |= alike,
                    None => listed_taps.push(new),
                }
            }
            left &= !alike;
        }
        if let Some(last) = listed_taps[listed..].last_mut() {
            last.closes = true;
        }
    }
}

/// Lists the windows of two dims as those of one.
fn join(listed_taps: &mut Vec<FractionalTap>, outer: Range<usize>, inner: Range<usize>) -> Range<usize> {
    let (listed, mut next) = (listed_taps.len(), 0);
    listed_taps.resize(listed + outer.len() * inner.len(), FractionalTap::NONE);
    let (known, joined) = listed_taps.split_at_mut(listed);
    for outer in split_windows(&known[outer]) {
        for inner in split_windows(&known[inner.clone()]) {
            for tap_at in outer.iter().flat_map(|outer| inner.iter().map(|inner| outer.then(inner))) {
                joined[next] = tap_at;
                next += 1;
            }
        }
    }
    listed..listed_taps.len()
}
