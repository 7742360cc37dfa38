//! Selects a tile's fractional windows: it lists those that start in the tile, for a plane or a vector of planes.

use super::scratch::Workspace;
use super::{Block, Tile};
use crate::kernel::select::{Hop, SelectArgs, Selector};
use crate::kernel::shuffled::first_lanes;
use crate::kernel::{Cursor, Loop};
use crate::layout::PerAxis;
use crate::plan::step::{Home, Place, SelectDim, Selection};
use std::ops::Range;

impl Tile<'_> {
    /// # Safety
    /// `block`'s input is valid, and `output` is its result's place.
    pub(super) unsafe fn select(
        &self,
        block: &Block,
        selector: &Selector,
        step: &Selection,
        output: &Place,
        workspace: &mut Workspace,
        notes: usize,
    ) {
        let (hops, ahead) = (&mut workspace.notes[notes].hops, &raw mut workspace.ahead);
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
                    let listed = hops.len();
                    list(hops, planes, starts, &self.windows[dim], &block.loops[dim]);
                    levels.push(listed..hops.len());
                }
            }
            let [cells, rows] =
                [levels.pop(), levels.pop()].map(|level| level.map_or(&[Hop::NONE][..], |at| &hops[at]));
            // SAFETY: the hops name cells of these planes of the block, and the outputs whose windows start in this tile.
            each(hops, &levels, Hop::NONE, &|outer| unsafe {
                kernel.call(&SelectArgs { at, outer, rows, cells, ahead })
            });
        }
    }
}

/// Lists the windows of one dim that start in `cells`, for some planes.
fn list<'a>(
    hops: &mut Vec<Hop>,
    planes: usize,
    starts: impl Fn(usize) -> &'a [usize],
    cells: &Range<usize>,
    by: &Loop,
) {
    let hop = |window: usize, start: usize, planes| Hop {
        from: (start - cells.start) as isize * by.from,
        to: window as isize * by.to,
        planes,
    };
    let before = |cell: usize| (0..planes).map(&starts).map(move |all| all.partition_point(|&start| start < cell));
    let windows = before(cells.start).min().unwrap_or(0)..before(cells.end).max().unwrap_or(0);
    if planes == 1 {
        return hops.extend(windows.clone().zip(&starts(0)[windows]).map(|(window, &start)| hop(window, start, 1)));
    }
    let lists: arrayvec::ArrayVec<&[usize], 64> = (0..planes).map(&starts).collect();
    for window in windows {
        let mut left = first_lanes(planes);
        while left != 0 {
            let start = lists[left.trailing_zeros() as usize][window];
            let alike = lists.iter().rev().fold(0, |alike, list| 2 * alike + u64::from(list[window] == start));
            hops.extend(cells.contains(&start).then(|| hop(window, start, alike)));
            left &= !alike;
        }
    }
}

/// Calls `body` with every way to take one hop of each level.
fn each(hops: &[Hop], levels: &[Range<usize>], so_far: Hop, body: &dyn Fn(Hop)) {
    let [level, inner @ ..] = levels else { return body(so_far) };
    hops[level.clone()].iter().for_each(|hop| each(hops, inner, so_far.then(hop), body));
}
