//! Selects a tile's fractional windows: it lists those that start in the tile, for a plane or a vector of planes.

use super::scratch::Workspace;
use super::{Block, Tile};
use crate::kernel::select::{Hop, SelectArgs, Selector, windows};
use crate::kernel::shuffled::first_lanes;
use crate::kernel::{Cursor, Loop};
use crate::layout::PerAxis;
use crate::plan::step::{Home, SelectDim, Selection, Step};
use arrayvec::ArrayVec;
use std::ops::Range;

impl Tile<'_> {
    /// # Safety
    /// `block`'s input is valid, and `places` are its step's.
    pub(super) unsafe fn select(
        &self,
        block: &Block,
        selector: &Selector,
        step: &Selection,
        places: &Step,
        workspace: &mut Workspace,
        notes: usize,
    ) {
        let (hops, ahead) = (&mut workspace.notes[notes].hops, &raw mut workspace.ahead);
        let (output, pooled) = (&places.to, |dim| places.from.as_ref().is_some_and(|from| from.is_pooled(dim)));
        let Home::Array(array, ..) = output.home else { unreachable!("fractional windows are selected last") };
        let last = step.dims.len() - 1;
        let contiguous = [block.loops[last].from, block.loops[last].to] == [output.size as isize; 2];
        let (kernel, together, apart) = match (&step.dims[last], &selector.along, &selector.across) {
            (SelectDim::Windows(_), Some(along), _) if contiguous => (along, 1, 0),
            (SelectDim::Planes(weight), _, Some(across)) if contiguous => (across, across.lanes, weight * step.starts),
            _ => (&selector.scalar, 1, 0),
        };
        let stride = |dim: usize| if dim == last { together } else { 1 };
        let groups = |dim: usize| match step.dims[dim] {
            SelectDim::Planes(_) => self.windows[dim].len().div_ceil(stride(dim)),
            SelectDim::Windows(_) => 1,
        };
        for mut rest in 0..(0..=last).map(groups).product() {
            let (mut plane, mut planes) = (0, 1);
            let mut at = Cursor::new(block.at.from, self.arrays.start(array, self.shared));
            for (dim, role) in step.dims.iter().enumerate().rev() {
                if let SelectDim::Planes(weight) = role {
                    let (within, windows) = (rest % groups(dim) * stride(dim), &self.windows[dim]);
                    plane += (windows.start + within) * weight;
                    planes *= stride(dim).min(windows.len() - within);
                    at.from = at.advanced(&block.loops[dim], within).from;
                    at.to = at.advanced(&block.loops[dim], windows.start + within).to;
                    rest /= groups(dim);
                }
            }
            hops.clear();
            let mut levels = PerAxis::new();
            for (dim, role) in step.dims.iter().enumerate() {
                if let SelectDim::Windows(part) = role {
                    let starts = |lane: usize| &self.shared.starts[plane * step.starts + lane * apart..][part.clone()];
                    let (listed, kernel) = (hops.len(), if pooled(dim) { 1 } else { self.sweep.axes[dim].extent() });
                    list(hops, planes, starts, kernel, &self.windows[dim], &block.loops[dim]);
                    levels.push(listed..hops.len());
                }
            }
            let [cells, rows] = [levels.pop(), levels.into_iter().reduce(|outer, inner| join(hops, outer, inner))];
            let lone = [Hop { planes: first_lanes(planes), ..Hop::NONE }];
            let [cells, rows] = [cells, rows].map(|level| level.map_or(&lone[..], |at| &hops[at]));
            // SAFETY: the hops name cells of these planes of the block, and the outputs whose windows start in this tile.
            unsafe { kernel.call(&SelectArgs { at, rows, cells, ahead }) };
        }
    }
}

/// Lists the cells of the windows of one dim that start in `cells`, for some planes.
fn list<'a>(
    hops: &mut Vec<Hop>,
    planes: usize,
    starts: impl Fn(usize) -> &'a [usize],
    kernel: usize,
    cells: &Range<usize>,
    by: &Loop,
) {
    let hop = |window: usize, cell: usize, planes, closes| Hop {
        from: (cell - cells.start) as isize * by.from,
        to: window as isize * by.to,
        planes,
        closes,
    };
    let lists: ArrayVec<&[usize], 64> = (0..planes).map(starts).collect();
    let before = |cell: usize| lists.iter().map(move |all| all.partition_point(|&start| start < cell));
    let windows = before(cells.start).min().unwrap_or(0)..before(cells.end).max().unwrap_or(0);
    if let [starts] = lists[..] {
        let listed = hops.len();
        hops.resize(listed + windows.len() * kernel, Hop::NONE);
        for tap in 0..kernel {
            for (slots, window) in hops[listed..].chunks_exact_mut(kernel).zip(windows.clone()) {
                slots[tap] = hop(window, starts[window] + tap, 1, tap + 1 == kernel);
            }
        }
        return;
    }
    for window in windows {
        let (listed, mut left) = (hops.len(), first_lanes(planes));
        while left != 0 {
            let start = lists[left.trailing_zeros() as usize][window];
            let alike = lists.iter().rev().fold(0, |alike, list| 2 * alike + u64::from(list[window] == start));
            for cell in (start..start + kernel).take_while(|_| cells.contains(&start)) {
                let new = hop(window, cell, alike, false);
                match hops[listed..].iter_mut().find(|known| known.from == new.from) {
                    Some(known) => known.planes |= alike,
                    None => hops.push(new),
                }
            }
            left &= !alike;
        }
        if let Some(last) = hops[listed..].last_mut() {
            last.closes = true;
        }
    }
}

/// Lists the windows of two dims as those of one.
fn join(hops: &mut Vec<Hop>, outer: Range<usize>, inner: Range<usize>) -> Range<usize> {
    let (listed, mut next) = (hops.len(), 0);
    hops.resize(listed + outer.len() * inner.len(), Hop::NONE);
    let (known, joined) = hops.split_at_mut(listed);
    for outer in windows(&known[outer]) {
        for inner in windows(&known[inner.clone()]) {
            for hop in outer.iter().flat_map(|outer| inner.iter().map(|inner| outer.then(inner))) {
                joined[next] = hop;
                next += 1;
            }
        }
    }
    listed..hops.len()
}
