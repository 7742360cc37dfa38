//! What the loops that take one plane of a tile at a time share.

use super::Keyed;
use super::columns::column_histograms;
use super::selection::selection;
use super::shape::Shape;
use super::sides::{Comb, Outline, Places, Side};
use super::sliding::sliding_histogram;
use super::tracking::tracking;
use crate::array::{PerAxis, Result, make_room};
use crate::cpu::bounds::Reach;
use crate::cpu::numbers::order::Bits;
use crate::cpu::reducers::query::RankQuery;
use crate::cpu::schedule::Scheduler;
use crate::cpu::schedule::tiling::Demands;
use crate::cpu::schedule::writer::Writer;
use crate::cpu::simd::{Compiled, Preconditions};
use crate::cpu::threads::Checkpoint;
use crate::cpu::tile::Tile;
use crate::cpu::tile::cursor::Cursor;
use crate::cpu::tile::location::Location;
use crate::cpu::tile::nest::Nest;
use crate::cpu::tile::pass::Tiling;
use crate::cpu::tile::scratch::{Lists, StepCache, Workspace, allocated};
use crate::cpu::tile::step::{Action, Walk};
use crate::cpu::tuning::{Choice, Cost, cheapest};
use crate::geometry::{Axis, cell_shape, product};
use crate::ir::Pass;
use std::ops::Range;

/// The offer of a loop that takes a plane at a time.
pub(crate) struct PlaneLoop {
    pub choice: Choice,
    pub cycles: f32,
    pub kernel: Compiled<RanksArgs>,
    /// The pooled dims, in the kernel's order.
    pub dims: Vec<usize>,
    pub tiles: Tiles,
    /// The windows as the [tracking](super::tracking) loop takes them.
    pub shape: Option<Shape>,
    /// The bytes of its room, for a plane of so many cells.
    pub room: Box<dyn Fn(usize) -> usize>,
}

pub(crate) enum Tiles {
    /// Those that suit the cache, with so many bytes for each cell.
    Holding(usize),
    /// The windows along each dim, for a loop whose halo costs more than the cache does.
    Own(Vec<usize>),
}

/// A tile of small planes has as many as make so many windows, and one of interleaved planes at least so many of those.
const FEWEST_WINDOWS: usize = 1 << 12;
const FEWEST_CHANNELS: usize = 8;

/// The extents of tiles that have about as many windows along each pooled dim as are `wanted`.
pub(crate) fn plane_extents(axes: &[Axis], dims: &[usize], wanted: &[usize]) -> Vec<usize> {
    let mut extents = vec![1; axes.len()];
    for (&dim, &wanted) in dims.iter().zip(wanted) {
        extents[dim] = axes[dim].count.div_ceil(axes[dim].count.div_ceil(wanted));
    }
    let mut channels = FEWEST_CHANNELS;
    for dim in (0..axes.len()).rev().filter(|dim| !dims.contains(dim)) {
        let interleaved = if dim > dims[dims.len() - 1] { channels } else { 1 };
        extents[dim] = interleaved.max(FEWEST_WINDOWS / product(extents.iter().copied())).clamp(1, axes[dim].count);
        channels /= extents[dim];
    }
    extents
}

pub(crate) fn pooled_dims(axes: &[Axis]) -> Vec<usize> {
    (0..axes.len()).filter(|&dim| !axes[dim].is_identity()).collect()
}

/// Whether the cells of a rank pass are bytes, whatever their keys are.
pub(crate) fn has_bytes(pass: &Pass) -> bool {
    pass.operation.state_types()[0].size() == 1
}

/// In how many windows a cell lies, on average.
pub(crate) fn overlap(axis: &Axis) -> f32 {
    axis.count as f32 * axis.usual_cells() / axis.len as f32
}

/// The outline of a pass's footprint, for windows that move along the last of these dims. A box has none.
pub(crate) fn outline(pass: &Pass, dims: &[usize]) -> Option<Outline> {
    let axes: Vec<&Axis> = dims.iter().map(|&dim| &pass.axes[dim]).collect();
    Some(Outline::new(pass.footprint.as_ref()?.arranged(dims.iter().copied().map(Some)), &axes))
}

/// The taps of all the windows of a pass.
pub(crate) fn all_taps(pass: &Pass) -> f32 {
    let share = pass.footprint.as_ref().map_or(1.0, |footprint| footprint.share());
    product(cell_shape(&pass.axes)) as f32 * pass.axes.iter().map(overlap).product::<f32>() * share
}

impl Scheduler<'_> {
    /// The cheapest loop that takes a plane at a time, if any dim is pooled.
    pub fn plane_loop<K: Bits>(&self, pass: &Pass, query: RankQuery) -> Option<(Cost, PlaneLoop)> {
        if pass.axes.iter().all(Axis::is_identity) {
            return None;
        }
        let offers = [
            selection::<K>(pass, query),
            sliding_histogram::<K>(pass, query),
            column_histograms(self.isa, pass, query),
            tracking::<K>(self.isa, pass, query),
        ];
        let costed = offers.into_iter().flatten().map(|offer| (self.tuning.cost(offer.choice, offer.cycles), offer));
        cheapest(costed, |&(cost, _)| cost)
    }

    /// Answers a query of each window, a plane at a time. Some dim must be pooled.
    pub fn rank_planes<K: Bits>(&mut self, keyed: &Keyed<'_>) {
        let &Keyed { pass, ref keys, query, .. } = keyed;
        let (_, PlaneLoop { choice, cycles, kernel, dims, tiles, shape, room }) =
            self.plane_loop::<K>(pass, query).expect("a dim is pooled");
        let sinks = self.rank_sinks(keyed, None);
        let axes = &pass.axes;
        let size = size_of::<K>();
        let mut writer = match tiles {
            Tiles::Holding(bytes) => self.writer(axes, &Demands::plain(bytes, cycles)),
            Tiles::Own(extents) => Writer::new(axes.clone(), Tiling::new(axes, extents), cycles, self),
        };
        let plane = product(dims.iter().map(|&dim| axes[dim].max_cells_with_halo(writer.pass.tiling.extents[dim])));
        let cells = writer.load(keys, Location::CELLS, size);
        let step = PlanesStep {
            choice,
            kernel,
            query,
            outline: outline(pass, &dims).filter(|_| shape.is_none()),
            shape,
            dims,
            room: writer.new_buffer(room(plane)),
        };
        let dst = writer.block(size, Location::WINDOWS, 0);
        let above = query.and_above.then(|| writer.block(size, Location::WINDOWS, 0));
        writer.push(Box::new(step), cells, None, &dst, above.as_ref());
        self.push(writer.finish([dst].into_iter().chain(above).collect(), &sinks));
    }
}

struct PlanesStep {
    choice: Choice,
    kernel: Compiled<RanksArgs>,
    query: RankQuery,
    /// The pooled dims, in the kernel's order.
    dims: Vec<usize>,
    /// As in [`RanksArgs`].
    outline: Option<Outline>,
    shape: Option<Shape>,
    /// The buffer in which the kernel works.
    room: usize,
}

impl Lists for [Places; 3] {
    fn bytes(&self) -> usize {
        self.iter().map(|places| allocated(&places.0)).sum()
    }
}

impl Action for PlanesStep {
    fn name(&self) -> Choice {
        self.choice
    }

    fn dims(&self) -> Vec<usize> {
        self.dims.clone()
    }

    fn bytes(&self) -> usize {
        self.shape.as_ref().map_or(0, Shape::bytes)
    }

    fn reserve(&self, cache: &mut StepCache) -> Result<()> {
        let most = self.outline.iter().flat_map(|outline| outline.most_places);
        cache.lists::<[Places; 3]>().iter_mut().zip(most).try_for_each(|(places, most)| make_room(&mut places.0, most))
    }

    unsafe fn run(&self, tile: &Tile<'_>, walk: &mut Walk<'_>, workspace: &mut Workspace) {
        let size = walk.step.dst.size;
        let &Self { ref kernel, query, ref dims, ref outline, room, .. } = self;
        let side = |&dim: &usize| Side {
            axis: tile.pass.axes[dim].clone(),
            windows: tile.windows[dim].clone(),
            cells: tile.cells[dim].clone(),
            src: walk.loops[dim].src / size as isize,
            dst: walk.loops[dim].dst / size as isize,
        };
        let sides = &dims.iter().map(side).collect::<PerAxis<_>>()[..];
        let room = workspace.room(room);
        let checkpoint = &raw mut workspace.checkpoint;
        let lists = std::ptr::from_mut(workspace.caches[walk.number].lists::<[Places; 3]>());
        let outline = outline.as_ref().map(|outline| (std::ptr::from_ref(outline), lists));
        let shape = self.shape.as_ref().map(std::ptr::from_ref);
        let mut planes = Nest::default();
        (0..walk.loops.len()).filter(|dim| !dims.contains(dim)).for_each(|dim| planes.push(walk.loops[dim]));
        // SAFETY: each plane is part of the block, and the room is a buffer, which is aligned.
        planes.for_each(walk.at, |Cursor { src, dst, dst2, .. }| unsafe {
            kernel.call(&RanksArgs { src, dst: [dst, dst2], sides, outline, shape, query, size, room, checkpoint });
        });
    }
}

/// Valid if the plane's cells and results are, and `room` is aligned to 16. A kernel checks for itself that it is enough.
pub(crate) struct RanksArgs {
    pub src: *const u8,
    /// The results, and laid out like those the second results, if the query has any.
    pub dst: [*mut u8; 2],
    /// There is at least one. A histogram slides along the last.
    pub sides: *const [Side],
    /// The footprint's outline, with room to list its places. A box has none.
    pub outline: Option<(*const Outline, *mut [Places; 3])>,
    pub shape: Option<*const Shape>,
    pub query: RankQuery,
    /// The bytes of a key.
    pub size: usize,
    pub room: *mut [u8],
    pub checkpoint: *mut Checkpoint,
}

impl RanksArgs {
    /// # Safety
    /// The outline and its lists outlive the result, and nothing else uses the lists meanwhile.
    pub(crate) unsafe fn outline<'a>(&self) -> Option<(&'a Outline, &'a mut [Places; 3])> {
        // SAFETY: the caller vouches for both pointers.
        self.outline.map(|(outline, lists)| unsafe { (&*outline, &mut *lists) })
    }

    /// Stores as many results of a window as the query has.
    ///
    /// # Safety
    /// `offset` is that of one of the plane's results.
    #[inline(always)]
    pub(crate) unsafe fn store<K: Bits>(&self, offset: isize, keys: [K; 2]) {
        // SAFETY: the caller vouches for the offset, and the second results are laid out like the first.
        (0..self.query.results())
            .for_each(|result| unsafe { *self.dst[result].cast::<K>().offset(offset) = keys[result] });
    }
}

/// Moves a range forward, and returns what it has lost and gained.
#[inline(always)]
pub(crate) fn advance(held: &mut Range<usize>, next: Range<usize>) -> (Range<usize>, Range<usize>) {
    let Range { start, end } = std::mem::replace(held, next.clone());
    (start..end.min(next.start), end.max(next.start)..next.end)
}

impl Preconditions for RanksArgs {
    fn check(&self, _: usize) {
        assert!(!self.sides.is_empty() && self.room.addr().is_multiple_of(16));
        // SAFETY: the sides outlive the call.
        let sides = unsafe { &*self.sides };
        let size = self.size as isize;
        let cells =
            sides.iter().fold(Reach::of(self.src), |reach, side| reach.along(side.cells.len(), side.src * size));
        cells.assert_granted("a plane's cells");
        let results =
            sides.iter().fold(Reach::of(self.dst[0]), |reach, side| reach.along(side.windows.len(), side.dst * size));
        results.assert_granted("a plane's results");
    }
}

/// From this many keys on, a sort or a selection takes long enough that it must stop when the call is interrupted.
const LONG_SORT: usize = 1 << 20;
/// About what it takes to compare, copy or count a key.
pub(crate) const KEY_CYCLES: usize = 8;

/// Visits every sum of one offset from each comb but the last, with a piece of that.
pub(crate) fn each_comb(combs: &[Comb], base: isize, checkpoint: &mut Checkpoint, visit: &mut impl FnMut(Comb)) {
    match *combs {
        [] => visit((base, 1, 0)),
        [(first, len, step)] => {
            for start in (0..len).step_by(LONG_SORT) {
                checkpoint.pass(LONG_SORT.min(len) * KEY_CYCLES);
                visit((base + first + start as isize * step, LONG_SORT.min(len - start), step));
            }
        }
        [(first, len, step), ref rest @ ..] => {
            (0..len as isize).for_each(|at| each_comb(rest, base + first + at * step, checkpoint, visit));
        }
    }
}

/// Visits every sum of one offset from each comb.
#[inline(always)]
pub(crate) fn each_offset(combs: &[Comb], checkpoint: &mut Checkpoint, mut visit: impl FnMut(isize)) {
    each_comb(combs, 0, checkpoint, &mut |(first, len, step)| {
        (0..len as isize).for_each(|at| visit(first + at * step))
    });
}

/// Sorts items by a key.
pub(crate) fn sort<T, K: Ord>(items: &mut [T], key: impl Fn(&T) -> K) {
    if items.len() < LONG_SORT { items.sort_unstable_by_key(key) } else { items.sort_unstable_by(checked_order(key)) }
}

/// The key that has `rank` others before it in order. Those after it end up behind it.
pub(crate) fn select<K: Bits>(keys: &mut [K], rank: usize) -> K {
    if keys.len() < LONG_SORT {
        *keys.select_nth_unstable(rank).1
    } else {
        *keys.select_nth_unstable_by(rank, checked_order(|&key: &K| key)).1
    }
}

/// Compares items by a key, and passes a checkpoint each time.
fn checked_order<T, K: Ord>(key: impl Fn(&T) -> K) -> impl FnMut(&T, &T) -> std::cmp::Ordering {
    let mut checkpoint = Checkpoint::default();
    move |a, b| {
        checkpoint.pass(KEY_CYCLES);
        key(a).cmp(&key(b))
    }
}
