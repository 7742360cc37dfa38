//! Pools a tile's fractional windows: it lists those that start in the tile, for a plane or a vector of planes.

pub(crate) mod kernel;

use super::fold::field::Field;
use super::stencil::plain::MAX_TAPS;
use super::stencil::shuffled::first_lanes;
use crate::array::PerAxis;
use crate::cpu::numbers::dispatch::with_bits;
use crate::cpu::reducers::monoids::Max;
use crate::cpu::schedule::Scheduler;
use crate::cpu::schedule::maps::{Sink, Sinks};
use crate::cpu::schedule::tiling::Demands;
use crate::cpu::schedule::writer::{Access, Block, Writer};
use crate::cpu::tile::Tile;
use crate::cpu::tile::cursor::{Cursor, Loop};
use crate::cpu::tile::location::{Location, Storage};
use crate::cpu::tile::scratch::Workspace;
use crate::cpu::tile::step::{Action, Walk, Writes};
use crate::cpu::tuning::{Choice, Linear};
use crate::geometry::{Axis, product, window_shape};
use crate::ir::{FractionalDim, View};
use crate::op::Tree;
use arrayvec::ArrayVec;
use kernel::{FractionalArgs, FractionalKernels, FractionalTap, split_windows};
use std::ops::Range;

/// Small fractional windows come straight from their cells, not out of all those of stride 1.
pub(crate) const DIRECT_FRACTIONAL: Choice = Choice("DirectFractional");
/// For each tap of a window of stride 1, by the lanes of a vector. Taps are picked out of their row one by one.
const EACH_TAP: Linear = Linear { each: 0.1, fixed: 0.22 };
/// For each plane, by the taps along one row of its windows, which it lists.
const LISTING: f32 = 4.0;

/// Stores each plane's choice among the results of all the windows of stride 1.
pub(crate) fn store_chosen(writer: &mut Writer<'_>, block: Block, view: &View, dims: &[FractionalDim]) {
    // The maximum of one cell copies it.
    let kernels =
        with_bits!(view.ty.size(), T => FractionalKernels::new::<Max<T>>(writer.isa); 1 u8, 2 i16, 4 i32, 8 i64);
    pool_and_store(writer, block, kernels, view, dims);
}

/// Stores each plane's windows. Along dims that are not pooled yet, it pools them from their cells.
fn pool_and_store(
    writer: &mut Writer<'_>,
    block: Block,
    kernels: FractionalKernels,
    view: &View,
    dims: &[FractionalDim],
) {
    let shape = dims.iter().zip(&writer.pass.axes).map(|(dim, axis)| dim.stored(axis)).collect();
    writer.accesses.push(Access { view: view.clone(), shape, writes: true });
    let step = FractionalStep { kernels, dims: dims.to_vec() };
    writer.push(Box::new(step), block, None, &Block::in_array(view, Location::WINDOWS), None);
}

impl Scheduler<'_> {
    /// Finds small fractional windows straight from their cells.
    pub fn direct_fractional(&mut self, axes: &[Axis], fields: &[Field], sinks: &Sinks) -> Option<()> {
        let ([field], [Sink { value: Tree::Leaf(_), view }]) = (fields, &sinks.list[..]) else { return None };
        let dims = sinks.fractional.as_ref()?;
        let taps = product(axes.iter().map(Axis::extent));
        let kernels = field.reducer.fractional.as_ref().filter(|_| taps <= MAX_TAPS)?;
        let size = field.reducer.size;
        let lanes = field.reducer.scan.kernels.lanes();
        let planes = product(axes.iter().filter(|axis| axis.is_identity()).map(|axis| axis.len));
        let listed: usize =
            axes.iter().filter(|axis| !axis.is_identity()).map(|axis| axis.count * (axis.extent() - 1)).sum();
        let vectors = product(window_shape(axes)) as f32 / lanes as f32;
        let cycles = vectors * taps as f32 * EACH_TAP.of(lanes as f32) + LISTING * planes as f32 * listed as f32;
        let mut writer = self.writer(axes, &Demands { lanes, fractional: true, ..Demands::plain(size, cycles) });
        let cells = writer.load(&field.cells, Location::CELLS, size);
        pool_and_store(&mut writer, cells, kernels.clone(), view, dims);
        self.rules.push(DIRECT_FRACTIONAL);
        self.push(writer.into_pass());
        Some(())
    }
}

struct FractionalStep {
    kernels: FractionalKernels,
    dims: Vec<FractionalDim>,
}

impl Action for FractionalStep {
    fn name(&self) -> Choice {
        Choice("Fractional")
    }

    fn writes(&self) -> Writes {
        Writes::Listed
    }

    unsafe fn run(&self, tile: &Tile<'_>, walk: &mut Walk<'_>, workspace: &mut Workspace) {
        let Self { kernels, dims } = self;
        let listed_taps = workspace.caches[walk.number].lists::<Vec<FractionalTap>>();
        let prefetcher = &raw mut workspace.prefetcher;
        let output = &walk.step.dst;
        let pooled = |dim| walk.step.src.as_ref().is_some_and(|src| src.is_pooled(dim));
        let Storage::Array(array, offset, _) = output.storage else {
            unreachable!("fractional windows are stored last")
        };
        let last = dims.len() - 1;
        let per_plane = FractionalDim::starts_per_plane(dims);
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
            FractionalDim::Planes(_) => tile.windows[dim].len().div_ceil(stride(dim)),
            FractionalDim::Windows(_) => 1,
        };
        for mut rest in 0..(0..=last).map(groups).product() {
            let mut plane = 0;
            let mut planes = 1;
            let mut at = Cursor::new(walk.at.src, tile.shared.start(array).wrapping_offset(offset));
            for (dim, role) in dims.iter().enumerate().rev() {
                if let FractionalDim::Planes(weight) = role {
                    let within = rest % groups(dim) * stride(dim);
                    let windows = &tile.windows[dim];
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
                        |lane: usize| &tile.shared.arrays.starts[plane * per_plane + lane * apart..][part.clone()];
                    let listed = listed_taps.len();
                    let kernel = if pooled(dim) { 1 } else { tile.pass.axes[dim].extent() };
                    list(listed_taps, planes, starts, kernel, &tile.windows[dim], &walk.loops[dim]);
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
        let listed = listed_taps.len();
        let mut left = first_lanes(planes);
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
    let listed = listed_taps.len();
    let mut next = 0;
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
