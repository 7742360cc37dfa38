//! [Van Herk's method](super::van_herk) along one line, without a branch on where a window starts or ends.
//!
//! ```text
//! for each group of windows:
//!     before[i] = reduce(cells[pivot - i..pivot]), after[j] = reduce(cells[pivot..pivot + j])        for all i and j
//!     for each window:
//!         dst[window] = merge(before[pivot - start], after[end - pivot])
//! ```
//!
//! A window that shares no cells is reduced by itself, with vectors along it if it is long.

use super::ScanLoop;
use super::pivot_sums::{PivotSums, Sums};
use super::step::{Lines, Scanner};
use super::van_herk::group_len;
use crate::cpu::bounds::Reach;
use crate::cpu::loops::fold::search::Search;
use crate::cpu::loops::fold::stages::{AxisLoop, Line, Needs, Traits};
use crate::cpu::numbers::dispatch::with_real;
use crate::cpu::reducers::folding::Combine;
use crate::cpu::reducers::total::Total;
use crate::cpu::simd::{Compiled, Isa, Kernel, Lane, One, Preconditions, Vector};
use crate::cpu::tile::cursor::{Cursor, Loop};
use crate::cpu::tuning::Choice;
use crate::geometry::Axis;
use crate::op::Formula;
use crate::op::reductions::variance::Moments;
use std::any::TypeId;
use std::hint::select_unpredictable;
use std::marker::PhantomData;
use std::ops::Range;

/// For each window, for each cell of a running total, and for each vector of a window that is reduced by itself.
const WINDOW: f32 = 6.0;
const RUNNING: f32 = 1.5;
const VECTOR: f32 = 1.5;
/// The same for moments, whose windows are never by themselves, and for each group of those.
const WINDOW_OF_MOMENTS: f32 = 11.0;
const RUNNING_MOMENTS: f32 = 5.0;
const GROUP_OF_MOMENTS: f32 = 600.0;
/// The factor on those where it reads or writes states, for another dim.
const OF_STATES: f32 = 1.2;

/// A window of up to so many cells is reduced by itself, whatever it shares.
const SHORT: usize = 8;
/// The cells of a running total that are merged in one chain, apart from those before.
pub(super) const CHAIN: usize = 16;

/// Irregular windows, or those of a variance, along a line that fills no vector across.
pub(crate) struct PrefixesLoop {
    kernel: Compiled<LineArgs>,
    /// The bytes of a running total.
    size: usize,
    is_of_moments: bool,
}

impl PrefixesLoop {
    pub const CHOICE: Choice = Choice("Prefixes");
    pub const OF_RECORDS: Option<Self> = None;

    pub fn compile<M: Combine>(isa: Isa) -> Option<Self> {
        let kernel = if const { M::Lane::HAS_VECTORS } {
            Compiled::widest::<Prefixes<M>>(isa)
        } else {
            Compiled::one_lane::<Prefixes<M>>()
        };
        Some(Self { kernel, size: size_of::<M::Lane>(), is_of_moments: false })
    }

    pub fn of_moments(isa: Isa, merge: &Formula) -> Option<Self> {
        let kernel = with_real!(merge.float, R => Compiled::widest::<PivotSums<R>>(isa));
        (merge.state == Some(TypeId::of::<Moments>())).then_some(Self {
            kernel,
            size: size_of::<Sums>(),
            is_of_moments: true,
        })
    }
}

impl AxisLoop for PrefixesLoop {
    fn choice(&self) -> Choice {
        Self::CHOICE
    }

    fn traits(&self) -> Traits {
        Traits { is_scan: true, needs: Needs::DenseLine, finishes: self.is_of_moments, ..Traits::default() }
    }

    fn along(&self, search: &Search<'_>, &Line { axis, inner, .. }: &Line<'_>) -> Option<f32> {
        if inner > 1 || axis.dilation() > 1 || axis.period() > 1 {
            return None;
        }
        let (windows, cells) = (axis.count as f32, axis.usual_cells());
        let read = (windows * cells).min(2.0 * axis.len as f32);
        if self.is_of_moments {
            let groups = windows.min(axis.len as f32 / cells.max(1.0));
            let cycles = WINDOW_OF_MOMENTS * windows + RUNNING_MOMENTS * read + GROUP_OF_MOMENTS * groups;
            let is_alone = search.axes.iter().filter(|axis| !axis.is_identity()).count() == 1;
            return Some(cycles / search.effort * if is_alone { 1.0 } else { OF_STATES });
        }
        let each_cell =
            if axis.overlaps_much() { RUNNING } else { VECTOR / cells.clamp(1.0, search.widths.widest() as f32) };
        axis.is_irregular().then_some(WINDOW * windows + each_cell * read)
    }
}

impl ScanLoop for PrefixesLoop {
    fn spare_bytes(&self, axis: &Axis, _: usize) -> usize {
        // No window of a group goes further from the pivot than it is long.
        (axis.max_cells() + 1).saturating_mul(self.size)
    }

    unsafe fn run(&self, scanner: &mut Scanner<'_>, lines: Lines) {
        if lines.across > 1 {
            // SAFETY: the lines start at the tile's first cell and first result.
            return unsafe { scanner.van_herk(lines, scanner.windows) };
        }
        let Lines { at, planes, along, .. } = lines;
        let at = at
            .advanced(&Loop { dst: 0, ..along }, scanner.axis.cells_with_halo(scanner.windows).start - scanner.origin);
        let rooms = scanner.step.spare.map(|spare| scanner.workspace.room(spare));
        scanner.with_windows(|scanner, windows| {
            let scanner = std::ptr::from_ref(scanner).cast();
            // SAFETY: the line is dense, and the list has the cells of the tile's windows.
            unsafe { self.kernel.call(&LineArgs { at, planes, along, windows, rooms, scanner }) }
        });
    }
}

/// Valid if each plane has the cells of the windows and a result for each, `along` a dense line, and the rooms are aligned.
pub(super) struct LineArgs {
    pub at: Cursor,
    pub planes: Loop,
    pub along: Loop,
    pub windows: *const [Range<usize>],
    /// For the running totals before a pivot, and after it. A kernel checks that they are enough.
    pub rooms: [*mut [u8]; 2],
    /// The one that makes the call.
    pub scanner: *const Scanner<'static>,
}

impl Preconditions for LineArgs {
    fn check(&self, _: usize) {
        let Self { at, planes, along, .. } = *self;
        // SAFETY: the list outlives the call.
        let windows = unsafe { &*self.windows };
        for window in windows {
            let first = Reach::of(at.src).along(planes.len, planes.src).moved(window.start as isize * along.src);
            first.along(window.len(), along.src).assert_granted("a line's window");
        }
        let results = Reach::of(at.dst).along(planes.len, planes.dst).along(windows.len(), along.dst);
        results.assert_granted("a line's result");
    }
}

impl LineArgs {
    /// The cells of a group that lie before its pivot and after it, and a room for their running totals.
    #[inline(always)]
    pub fn sides<T>(&self, group: &[Range<usize>]) -> [(usize, *mut T); 2] {
        let (before, after) = (group[0].len(), group[group.len() - 1].end - group[0].end);
        assert!((before.max(after) + 1) * size_of::<T>() <= self.rooms[0].len().min(self.rooms[1].len()));
        [(before, self.rooms[0].cast()), (after, self.rooms[1].cast())]
    }
}

struct Prefixes<M>(PhantomData<M>);

impl<M: Combine> Kernel for Prefixes<M> {
    type Lane = M::Lane;
    type Args = LineArgs;

    #[inline(always)]
    unsafe fn run<V: Vector<Lane = M::Lane>>(args: &LineArgs) {
        for plane in 0..args.planes.len {
            let at = args.at.advanced(&args.planes, plane);
            let (cells, mut result) = (at.src.cast::<One<M::Lane>>(), at.dst.cast::<One<M::Lane>>());
            // SAFETY: the list outlives the call. Each window has its cells and a result, and those of a group all reach its
            // pivot, so each has a running total on either side.
            unsafe {
                let mut windows = &*args.windows;
                while let [first, rest @ ..] = windows {
                    let len = if first.len() <= SHORT { 1 } else { group_len(windows) };
                    if len == 1 {
                        result.write(total::<M, V>(cells.add(first.start), first.len()));
                        (result, windows) = (result.add(1), rest);
                        continue;
                    }
                    let group;
                    (group, windows) = windows.split_at(len);
                    let (pivot, [(back, before), (ahead, after)]) = (first.end, args.sides(group));
                    running::<M>(cells.add(pivot - 1), -1, back, before);
                    running::<M>(cells.add(pivot), 1, ahead, after);
                    for window in group {
                        result.write(M::combine(*before.add(pivot - window.start), *after.add(window.end - pivot)));
                        result = result.add(1);
                    }
                }
            }
        }
    }
}

/// Writes the totals of none, one, two and so on of `len` cells.
///
/// # Safety
/// The cells lie `step` apart, and there is room for one more total than those.
#[inline(always)]
unsafe fn running<M: Combine>(cells: *const One<M::Lane>, step: isize, len: usize, totals: *mut One<M::Lane>) {
    // SAFETY: the chains make up the cells, and any processor has one lane.
    unsafe {
        let mut earlier = Total::<M, One<M::Lane>, 1>::new();
        totals.write(earlier.value(0));
        let mut done = 0;
        while done < len {
            let (before, mut chain) = (earlier.value(0), One::splat(M::IDENTITY));
            for at in done..len.min(done + CHAIN) {
                chain = M::combine(chain, *cells.offset(at as isize * step));
                totals.add(at + 1).write(M::combine(before, chain));
            }
            earlier.add(0, chain);
            earlier.settle();
            done += CHAIN;
        }
    }
}

/// # Safety
/// The processor has `V`, and the cells are valid.
#[inline(always)]
unsafe fn total<M: Combine, V: Vector<Lane = M::Lane>>(cells: *const One<M::Lane>, len: usize) -> One<M::Lane> {
    // SAFETY: each load ends within the cells, by its loop's condition, or else is of `nothing`.
    unsafe {
        let nothing = One::splat(M::IDENTITY);
        let (mut all, mut done) = (nothing, 0);
        if len >= SHORT.max(2 * V::LANES) {
            let mut totals = Total::<M, V, 4>::new();
            while done + 4 * V::LANES <= len {
                totals.push::<M::Lane>(cells.add(done).cast());
                done += 4 * V::LANES;
            }
            let halves = [M::combine(totals.value(0), totals.value(1)), M::combine(totals.value(2), totals.value(3))];
            let mut vector = M::combine(halves[0], halves[1]);
            while done + V::LANES <= len {
                vector = M::combine(vector, V::load(cells.add(done).cast()));
                done += V::LANES;
            }
            for lane in 0..V::LANES {
                all = M::combine(all, *(&raw const vector).cast::<One<M::Lane>>().add(lane));
            }
        }
        loop {
            let mut four = [nothing; 4];
            for (at, cell) in (done..).zip(&mut four) {
                *cell = *select_unpredictable(at < len, cells.wrapping_add(at), &raw const nothing);
            }
            all = M::combine(all, M::combine(M::combine(four[0], four[1]), M::combine(four[2], four[3])));
            done += 4;
            if done >= len {
                return all;
            }
        }
    }
}
