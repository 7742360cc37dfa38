//! The quantiles of large windows in 2-D and 3-D, in a time that barely depends on their size.
//!
//! A tile's cells are sorted once, and that order is cut into *buckets* of 64. Each window of a line has a bucket as its *pivot*,
//! and knows how many of its cells lie in the buckets below that.
//!
//! ```text
//! for each line of windows:
//!     below += the cells that enter under the pivot, less those that leave        with a window in each lane
//!     for each window, until its rank lies in the pivot:
//!         move the pivot by one, and find which of its cells are the window's     with a cell in each lane
//! ```
//!
//! Neighbouring windows have nearly the same quantile, so a pivot moves little. The idea is from Weiss, "Fast isotropic median
//! filtering" (2025).

use super::planes::{PlaneLoop, RanksArgs, Tiles, pooled_dims};
use super::search::{BUCKET, Bucket, Counts, Line, Search};
use super::shape::{Form, Grid, LANES, LONGEST_LINE, Shape};
use super::sides::Side;
use super::sorting::{Room, Sorted, sorting_cycles, sorting_room};
use crate::cpu::numbers::dispatch::with_bits;
use crate::cpu::numbers::order::Bits;
use crate::cpu::reducers::query::{RankQuery, at_least};
use crate::cpu::simd::{Compiled, Isa, Kernel, Vector};
use crate::cpu::tuning::{Choice, Linear};
use crate::geometry::{product, window_shape};
use crate::ir::Pass;

/// A quantile of large windows with a stride of 1.
pub(crate) const TRACKING: Choice = Choice("Tracking");
/// For putting a sorted cell in its bucket, and for a window.
const PLACING: f32 = 4.0;
const ANSWERING: f32 = 25.0;
/// By the vectors that they take: for counting a tap of [`LANES`] windows, and for a move of a pivot.
const COUNTING: Linear = Linear { each: 0.8, fixed: 0.5 };
const MOVING: Linear = Linear { each: 3.5, fixed: 12.0 };
/// For looking the cells of such a move up in a footprint.
const LOOKING_UP: f32 = 30.0;
/// For setting up a plane. The numbers above include that only for lines that fill their lanes.
const PLANE: f32 = 16_000.0;

/// The bucket of padding and of masked cells, which is below no pivot. Such a place of a bucket lies in no window.
const NO_BUCKET: i16 = i16::MAX;
const NOWHERE: u16 = 1 << 15;
/// The first pivots are guessed from about so many taps.
const SAMPLED_TAPS: usize = 128;

pub(crate) fn tracking<K: Bits>(isa: Isa, pass: &Pass, query: RankQuery) -> Option<PlaneLoop> {
    let dims = pooled_dims(&pass.axes);
    let kernel = match dims.len() {
        _ if query.mode => return None,
        2 => Compiled::widest::<Tracking<2>>(isa),
        3 => Compiled::widest::<Tracking<3>>(isa),
        _ => return None,
    };
    let shape = Shape::new(pass, &dims, Grid::new(&pass.axes, &dims)?);
    let Shape { grid, form, all, entering, .. } = &shape;
    let tile = |dim: usize| grid.extents[dim] as f32;
    let halo: f32 =
        dims.iter().map(|&dim| pass.axes[dim].max_cells_with_halo(grid.extents[dim]) as f32 / tile(dim)).product();
    let (line, vectors) = (tile(dims[dims.len() - 1]), (LANES / kernel.lanes) as f32);
    let taps = 2.0 * entering.len() as f32 + (all.len() + 12 * SAMPLED_TAPS) as f32 / tile(dims[0]);
    let counts = taps * if query.masked { 2.0 } else { 1.0 } * (line / LANES as f32).ceil() / line;
    // In a photograph, a rank moves by about a sixth of the cells that enter, and in noise by their root.
    let plane: f32 = dims.iter().map(|&dim| tile(dim)).product();
    let spread = halo * plane / all.len() as f32;
    let moves = (query.results() as f32 - 0.5)
        + (entering.len() as f32 / 6.0).max((entering.len() as f32).sqrt()) * spread / BUCKET as f32;
    let moving = MOVING.of(vectors * dims.len() as f32) + if matches!(form, Form::Other(_)) { LOOKING_UP } else { 0.0 };
    let size = size_of::<K>();
    let each = halo * (sorting_cycles(size) + PLACING) + counts * COUNTING.of(vectors) + moves * moving + ANSWERING;
    let setup = PLANE * (1.0 - line / LANES as f32).max(0.0) / plane;
    let cells = grid.cells();
    let own_room =
        Room::bytes(cells, size_of::<i16>()) + Room::bytes(cells + 2 * BUCKET, dims.len() * size_of::<u16>());
    Some(PlaneLoop {
        choice: TRACKING,
        cycles: (each + setup) * product(window_shape(&pass.axes)) as f32,
        kernel,
        dims,
        tiles: Tiles::Own(grid.extents.clone()),
        shape: Some(shape),
        room: Box::new(move |plane| sorting_room(plane, size) + own_room),
    })
}

/// A plane whose cells are in their buckets.
struct Plane<'a, const D: usize> {
    /// The bucket of each cell.
    grid: &'a [i16],
    buckets: &'a [Bucket<D>],
    /// The first bucket of NaNs, if there are any.
    nans: Option<i16>,
    /// Whether some window may have padding or a masked cell.
    has_gaps: bool,
    keys: *const u8,
    /// The position among those of each cell of the buckets, after the `lead` places that have none.
    order: &'a [u64],
    lead: usize,
}

impl<const D: usize> Plane<'_, D> {
    /// # Safety
    /// The conditions of [`RanksArgs`], whose room it holds on to.
    unsafe fn new<K: Bits>(args: &RanksArgs, shape: &Shape) -> Self {
        // SAFETY: the caller vouches for the pointers.
        let (sides, mut room) = unsafe { (&*args.sides, Room::of(args)) };
        // SAFETY: the same.
        let Sorted { keys, order, numbers } = unsafe { Sorted::<K>::new(args, &mut room) };
        let order = &order[numbers.start..];
        // The first bucket is cut short, so that the NaNs start one.
        let lead = numbers.len().wrapping_neg() % BUCKET;
        let buckets = room.take((lead + order.len()).div_ceil(BUCKET), [[NOWHERE; BUCKET]; D]);
        let grid = room.take(shape.grid.cells(), NO_BUCKET);
        let lens: [u64; D] = std::array::from_fn(|dim| sides[dim].cells.len() as u64);
        let corner: [u64; D] = std::array::from_fn(|dim| -sides[dim].origin(sides[dim].windows.start) as u64);
        let pitches: [usize; D] = std::array::from_fn(|dim| shape.grid.sides[dim + 1..].iter().product());
        // These give exact quotients for the positions that a grid can have.
        let reciprocals = lens.map(|len| (1u64 << 40).div_ceil(len.max(1)));
        let mut rest = order;
        for (number, bucket) in buckets.iter_mut().enumerate() {
            let first = if number == 0 { lead } else { 0 };
            let own = rest.split_off(..rest.len().min(BUCKET - first)).expect("there are so many");
            for (place, mut position) in (first..).zip(own.iter().copied()) {
                let mut cell = 0;
                for dim in (0..D).rev() {
                    let outer = if dim > 0 { (position * reciprocals[dim]) >> 40 } else { 0 };
                    let at = position - outer * lens[dim] + corner[dim];
                    (bucket[dim][place % BUCKET], position) = (at as u16, outer);
                    cell += at as usize * if dim + 1 < D { pitches[dim] } else { 1 };
                }
                grid[cell] = number as i16;
            }
        }
        let is_padded = |(side, kernel): (&Side, &usize)| side.cells.len() < side.windows.len() + kernel - 1;
        Self {
            grid,
            buckets,
            nans: (numbers.end < keys.len()).then_some(((lead + numbers.len()) / BUCKET) as i16),
            has_gaps: numbers.start > 0 || sides.iter().zip(&shape.grid.kernel).any(is_padded),
            keys: keys.as_ptr().cast(),
            order,
            lead,
        }
    }

    /// Stores the keys at some places in the buckets, so many apart. One that is past them all gives the lowest key.
    ///
    /// # Safety
    /// The plane was made of such keys, and the results are valid.
    unsafe fn store<K: Bits>(&self, places: &[u32], first: *mut K, step: isize) {
        for (window, &place) in (0..).zip(places) {
            let position = self.order.get((place as usize).wrapping_sub(self.lead));
            // SAFETY: each position is that of a key.
            unsafe {
                *first.offset(window * step) = position.map_or(K::LOWEST, |&at| *self.keys.cast::<K>().add(at as usize))
            };
        }
    }

    /// For neighbouring windows, the first of which has its corner at `corner`: how many of these taps are below each one's pivot.
    ///
    /// # Safety
    /// The processor has `V`.
    #[inline(always)]
    unsafe fn count<V: Vector<Lane = i16>>(
        &self,
        corner: usize,
        taps: &[u32],
        every: usize,
        pivots: &[i16; LANES],
    ) -> [i32; LANES] {
        let grid = &self.grid[corner..];
        assert!(taps.last().is_none_or(|&last| last as usize + LANES <= grid.len()));
        let mut counts = [0; LANES];
        for batch in taps.chunks(i16::MAX as usize) {
            let mut own = [0i16; LANES];
            // SAFETY: the taps are in order, and the last has just been checked. The lanes are a whole number of vectors.
            unsafe {
                let (mut sums, mut limits) =
                    ([V::splat(batch.len().div_ceil(every) as i16); LANES], [V::splat(0); LANES]);
                for vector in 0..LANES / V::LANES {
                    limits[vector] = V::load(pivots.as_ptr().add(vector * V::LANES).cast());
                }
                let mut tap = 0;
                while tap < batch.len() {
                    for vector in 0..LANES / V::LANES {
                        let cells = V::load(grid.as_ptr().add(batch[tap] as usize + vector * V::LANES).cast());
                        sums[vector] = sums[vector].add(at_least(cells, limits[vector]));
                    }
                    tap += every;
                }
                for vector in 0..LANES / V::LANES {
                    sums[vector].store(own.as_mut_ptr().add(vector * V::LANES).cast());
                }
            }
            for lane in 0..LANES {
                counts[lane] += i32::from(own[lane]);
            }
        }
        counts
    }

    /// Pivots that are near the quantiles of some windows, found by bisection among a few of their taps.
    ///
    /// # Safety
    /// The processor has `V`.
    #[inline(always)]
    unsafe fn guess<V: Vector<Lane = i16>>(&self, corner: usize, shape: &Shape, q: f32) -> [i16; LANES] {
        let every = (shape.all.len() / SAMPLED_TAPS) | 1;
        // SAFETY: the caller vouches for `V`.
        let valid = unsafe { self.count::<V>(corner, &shape.all, every, &[NO_BUCKET; LANES]) };
        let mut pivots = [0; LANES];
        for bit in (0..=(self.buckets.len() | 1).ilog2()).rev() {
            let mut guesses = pivots;
            for guess in &mut guesses {
                *guess = (*guess | 1 << bit).min(self.buckets.len() as i16);
            }
            // SAFETY: the same.
            let below = unsafe { self.count::<V>(corner, &shape.all, every, &guesses) };
            for lane in 0..LANES {
                let is_low = below[lane] as f32 <= q * (valid[lane] - 1) as f32;
                pivots[lane] = if is_low { guesses[lane] } else { pivots[lane] };
            }
        }
        pivots
    }
}

impl Counts {
    fn new(pivot: i16) -> Self {
        Self { pivots: [pivot; LONGEST_LINE], below: [0; LONGEST_LINE] }
    }

    /// Counts for a line of `len` windows: afresh, or else from the line that lies `back` cells before it.
    ///
    /// # Safety
    /// The processor has `V`.
    #[inline(always)]
    unsafe fn update<V: Vector<Lane = i16>, const D: usize>(
        &mut self,
        plane: &Plane<'_, D>,
        shape: &Shape,
        corner: usize,
        len: usize,
        back: Option<usize>,
    ) {
        let (pivots, below) = (self.pivots.as_chunks().0, self.below.as_chunks_mut::<LANES>().0);
        for group in 0..len.div_ceil(LANES) {
            let (corner, pivots, below) = (corner + group * LANES, &pivots[group], &mut below[group]);
            let (entering, leaving) =
                if back.is_some() { (&shape.entering, &shape.leaving[..]) } else { (&shape.all, &[][..]) };
            // SAFETY: the caller vouches for `V`.
            let [gained, lost] = unsafe {
                [
                    plane.count::<V>(corner, entering, 1, pivots),
                    plane.count::<V>(corner - back.unwrap_or(0), leaving, 1, pivots),
                ]
            };
            for lane in 0..LANES {
                below[lane] = if back.is_some() { below[lane] } else { 0 } + gained[lane] - lost[lane];
            }
        }
    }
}

/// The arguments have a shape, and `D` sides that its grid holds.
struct Tracking<const D: usize>;

impl<const D: usize> Kernel for Tracking<D> {
    type Lane = i16;
    type Args = RanksArgs;

    #[inline(always)]
    unsafe fn run<V: Vector<Lane = i16>>(args: &RanksArgs) {
        // SAFETY: the caller vouches for the pointers.
        let (sides, shape) = unsafe { (&*args.sides, &*args.shape.expect("this loop has one")) };
        // SAFETY: the same.
        let plane = with_bits!(args.size, K => unsafe { Plane::<D>::new::<K>(args, shape) });
        let (query, len, area) = (args.query, sides[D - 1].windows.len(), shape.all.len());
        let kernel: [u16; D] = std::array::from_fn(|dim| shape.grid.kernel[dim] as u16);
        let pitch: usize = shape.grid.sides[1..].iter().product();
        let [mut tracked, mut valid, mut numbers] = [0, NO_BUCKET, plane.nans.unwrap_or(0)].map(Counts::new);
        let mut search = Search::new();
        for middle in 0..if D == 3 { sides[1].windows.len() } else { 1 } {
            for line in 0..sides[0].windows.len() {
                // SAFETY: the caller vouches for the pointer.
                unsafe { &mut *args.checkpoint }
                    .pass(len * (BUCKET + if line == 0 { area } else { shape.entering.len() } / LANES));
                let (corner, back) = (line * pitch + middle * shape.grid.sides[D - 1], (line > 0).then_some(pitch));
                for first in (0..len).step_by(LANES).take_while(|_| line == 0) {
                    // SAFETY: the caller vouches for `V`.
                    let pivots = unsafe { plane.guess::<V>(corner + first, shape, query.quantile.q as f32) };
                    tracked.pivots[first..first + LANES].copy_from_slice(&pivots);
                }
                let mut all =
                    [(&mut tracked, true), (&mut valid, plane.has_gaps), (&mut numbers, plane.nans.is_some())];
                for (counts, _) in all.iter_mut().filter(|(_, is_needed)| *is_needed) {
                    // SAFETY: the same.
                    unsafe { counts.update::<V, D>(&plane, shape, corner, len, back) };
                }
                let corner = std::array::from_fn(|dim| if dim == 0 { line } else { middle } as u16);
                let offset = line as isize * sides[0].dst + middle as isize * sides[1].dst;
                for result in 0..query.results() {
                    // Most windows have as many cells as the one before, and so its rank.
                    let mut known = (area as i32, query.ranks(area)[result] as i32);
                    for window in 0..len {
                        let cells = if plane.has_gaps { valid.below[window] } else { area as i32 };
                        if query.masked || cells != known.0 {
                            known = (cells, query.ranks(cells as usize)[result] as i32);
                        }
                        // The highest key is a NaN if any is. An empty window has no rank.
                        let is_last = (cells == 0) | (plane.nans.is_some() & (numbers.below[window] < cells));
                        search.ranks[window] = if is_last { cells - 1 } else { known.1 };
                    }
                    // SAFETY: the caller vouches for `V` and for the results, and the plane has keys of this size.
                    unsafe {
                        let places = search.run::<V, D>(
                            &mut tracked,
                            &Line { len, corner, kernel, form: &shape.form },
                            plane.buckets,
                        );
                        with_bits!(args.size, K => plane.store(places, args.dst[result].cast::<K>().offset(offset), sides[D - 1].dst));
                    }
                }
            }
        }
    }
}
