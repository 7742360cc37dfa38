//! Reduces any windows of one axis, with vectors that lie across it.
//!
//! ```text
//! for each plane, for each window, for x in 0..len:
//!     dst[window][x] = reduce(src[cell][x] for cell in window)
//! ```
//!
//! Windows that overlap share their work by [van Herk's method](super::van_herk).

use super::van_herk::{Totals, group_len, walk_group};
use crate::cpu::bounds::Reach;
use crate::cpu::numbers::stored::Stored;
use crate::cpu::reducers::folding::Combine;
use crate::cpu::reducers::total::{TERMS, Total};
use crate::cpu::reducers::unroll::each_vector;
use crate::cpu::simd::{Kernel, Preconditions, Vector, prefetch_range};
use crate::cpu::tile::cursor::{Cursor, Loop};
use crate::cpu::tile::prefetch::Prefetcher;
use crate::cpu::tuning::{BAND_ROWS, FOLLOWED_ROWS, WIDE_ROW_VECTORS};
use crate::op::Parameters;
use std::marker::PhantomData;
use std::ops::Range;

/// Wide rows that are this many bytes apart are read in bands.
const WIDE_ROW_PITCH: isize = 1024;
/// Each row is prefetched if there are more than the hardware follows, this many bytes apart.
const DISTANT_ROW_PITCH: isize = 2048;

/// Valid if every cell that the loop above names is, and `len` fills a vector.
///
/// If the cursor has a second operand, that is a row mask: a byte for each cell, which is 0 if its row is not to be read.
pub(crate) struct ScanArgs {
    pub at: Cursor,
    pub planes: Loop,
    pub windows: *const [Range<usize>],
    /// The bytes from one cell to the next.
    pub cell_stride: isize,
    pub mask_stride: isize,
    /// The bytes from one window's result to the next.
    pub result_stride: isize,
    pub len: usize,
    /// The bytes from one lane to the next: a cell's, unless a [scan of records](super::records) reads those.
    pub lane_stride: isize,
    pub ends: Ends,
    /// Memory for a scan of records to work in, which is aligned for any vector.
    pub room: *mut [u8],
    pub prefetcher: *mut Prefetcher,
}

/// What a scan of formulas does at its two ends, in place of maps before and after it.
#[derive(Clone, Copy, Default)]
pub(crate) struct Ends {
    /// Whether it reads floats and makes their states, and whether a NaN then stands for no cell.
    pub reads_cells: bool,
    pub skips_nan: bool,
    /// Whether it stores each state's result in place of the state, and the parameters of that. They are no `Option`, whose
    /// unset bytes the compiler might convert ahead of time, and so set the overflow flag.
    pub finishes: bool,
    pub parameters: Parameters,
}

impl Preconditions for ScanArgs {
    fn check(&self, lanes: usize) {
        assert!(self.len >= lanes, "{} cells do not fill {lanes} lanes", self.len);
        let Self { at, planes, .. } = *self;
        // SAFETY: the list outlives the call.
        let windows = unsafe { &*self.windows };
        let rows = Reach::of(at.src).along(planes.len, planes.src).along(self.len, self.lane_stride);
        for window in windows {
            let first = rows.moved((window.start as isize).wrapping_mul(self.cell_stride));
            first.along(window.len(), self.cell_stride).assert_granted("a scan's window");
        }
        let results = Reach::of(at.dst).along(planes.len, planes.dst).along(windows.len(), self.result_stride);
        results.assert_granted("a scan's result");
    }
}

/// The most bands of rows that a window is read in. Their results are added in one chain, whose error this bounds.
const BANDS: usize = 8;

/// Van Herk's loop for `M`. It reads cells of type `C`, and writes lanes.
pub(crate) struct VanHerk<M, C>(PhantomData<(M, C)>);

impl<M: Combine, C: Stored<M::Lane>> Kernel for VanHerk<M, C> {
    type Lane = M::Lane;
    type Args = ScanArgs;

    #[inline(always)]
    unsafe fn run<V: Vector<Lane = M::Lane>>(args: &ScanArgs) {
        let ScanArgs { at, planes, cell_stride, mask_stride, result_stride, len, .. } = *args;
        let across = Loop::new(len, size_of::<C>() as isize, size_of::<M::Lane>() as isize);
        // SAFETY: the caller vouches for the pointer.
        let prefetcher = unsafe { &mut *args.prefetcher };
        let wide = len >= WIDE_ROW_VECTORS * V::LANES && cell_stride.abs() >= WIDE_ROW_PITCH && at.src2.is_null();
        // SAFETY: the caller vouches for the list.
        let all = unsafe { &*args.windows };
        let narrow = len <= 8 * V::LANES && at.src2.is_null();
        let tiny = narrow && all.iter().fold(true, |tiny, window| tiny & (1..=TINY).contains(&window.len()));
        for plane in 0..planes.len {
            let mut at = at.advanced(&planes, plane);
            let mut windows = all;
            if tiny {
                // SAFETY: the caller vouches for this plane, and `tiny` has checked the sizes.
                unsafe { reduce_tiny::<M, C, V>(args, at, windows, prefetcher) };
                continue;
            }
            while !windows.is_empty() {
                let group;
                (group, windows) = windows.split_at(if at.src2.is_null() { group_len(windows) } else { 1 });
                let strip = |x| Strip::<M, C, V> {
                    at: at.advanced(&across, x),
                    group,
                    cell_stride,
                    mask_stride,
                    result_stride,
                    types: PhantomData,
                };
                let mut x = 0;
                // SAFETY: each strip ends at or before `len`, by its loop's condition.
                unsafe {
                    if let [window] = group {
                        let mut cells = window.clone();
                        if wide && (BAND_ROWS + 1..=BAND_ROWS * BANDS).contains(&window.len()) {
                            cells.end = window.start + window.len().div_ceil(window.len().div_ceil(BAND_ROWS));
                        }
                        loop {
                            strip(0).reduce_band(cells.clone(), len, prefetcher);
                            if cells.end >= window.end {
                                break;
                            }
                            cells = cells.end..window.end.min(cells.end + cells.len());
                        }
                        x = len;
                    }
                    while const { V::UNROLLS } && x + 4 * V::LANES <= len {
                        strip(x).reduce::<4>(prefetcher);
                        x += 4 * V::LANES;
                    }
                    while x + V::LANES < len && 2 * V::LANES <= len {
                        strip(x.min(len - 2 * V::LANES)).reduce::<2>(prefetcher);
                        x += 2 * V::LANES;
                    }
                    while x < len {
                        strip(x.min(len - V::LANES)).reduce::<1>(prefetcher);
                        x += V::LANES;
                    }
                }
                at.dst = at.dst.wrapping_offset(result_stride.wrapping_mul(group.len() as isize));
            }
        }
    }
}

/// The most cells of a tiny window.
const TINY: usize = 5;

/// Reduces tiny windows, whose groups and strips would take longer to set up than to run.
///
/// # Safety
/// The conditions of [`ScanArgs`], for the plane `at`. It has no second operand.
#[cfg_attr(not(unoptimized), inline(always))]
unsafe fn reduce_tiny<M: Combine, C: Stored<M::Lane>, V: Vector<Lane = M::Lane>>(
    args: &ScanArgs,
    at: Cursor,
    windows: &[Range<usize>],
    prefetcher: &mut Prefetcher,
) {
    let ScanArgs { cell_stride, result_stride, len, .. } = *args;
    let mut dst = at.dst;
    for window in windows {
        let src = at.src.wrapping_offset(window.start as isize * cell_stride);
        macro_rules! reduce {
            ($($cell:literal),*) => {
                for x in (0..len.div_ceil(V::LANES)).map(|vector| (vector * V::LANES).min(len - V::LANES)) {
                    let mut total = V::splat(M::IDENTITY);
                    $(total = M::combine(total, C::load(src.offset($cell * cell_stride).add(x * size_of::<C>())));)*
                    total.store(dst.add(x * size_of::<M::Lane>()));
                }
            };
        }
        // SAFETY: these are the window's cells, and the last vector is moved back until it fits.
        unsafe {
            match window.len() {
                1 => reduce!(0),
                2 => reduce!(0, 1),
                3 => reduce!(0, 1, 2),
                4 => reduce!(0, 1, 2, 3),
                _ => reduce!(0, 1, 2, 3, 4),
            }
        }
        dst = dst.wrapping_offset(result_stride);
        prefetcher.tick(if V::LANES > 1 { 3 * len / V::LANES } else { 0 });
    }
}

/// A group of windows, a few vectors wide.
struct Strip<'a, M, C, V> {
    at: Cursor,
    group: &'a [Range<usize>],
    cell_stride: isize,
    mask_stride: isize,
    result_stride: isize,
    types: PhantomData<(M, C, V)>,
}

impl<M: Combine, C: Stored<M::Lane>, V: Vector<Lane = M::Lane>> Strip<'_, M, C, V> {
    /// The bytes of the cells that fill a vector.
    const READ: usize = V::LANES * size_of::<C>();

    /// How many bytes along its row each load fetches ahead, or 0. Hardware follows only so many distant rows.
    #[inline(always)]
    fn lead<const U: usize>(&self, rows: usize) -> usize {
        if U == 4 && rows > FOLLOWED_ROWS && self.cell_stride.abs() >= DISTANT_ROW_PITCH { U * Self::READ } else { 0 }
    }

    #[inline(always)]
    fn cell<const U: usize>(&self, cell: usize, lead: usize) -> *const u8 {
        let cell = self.at.src.wrapping_offset(cell as isize * self.cell_stride);
        if lead > 0 {
            prefetch_range::<false>(cell.wrapping_add(lead), U * Self::READ);
        }
        cell
    }

    #[inline(always)]
    fn result(&self, window: usize) -> *mut u8 {
        self.at.dst.wrapping_offset(window as isize * self.result_stride)
    }

    /// Reduces some cells of the only window, `len` wide, into what its earlier cells have left in its result.
    ///
    /// # Safety
    /// `len` cells, which fill a vector, are valid at each of those and at the result.
    #[inline(always)]
    unsafe fn reduce_band(mut self, cells: Range<usize>, mut len: usize, prefetcher: &mut Prefetcher) {
        while len > 0 {
            // A narrow strip would cost nearly as much as a wide one, so the last takes all that is left.
            let most = if V::UNROLLS { 6 } else { 4 };
            let strip = if len > most * V::LANES { (most - 2) * V::LANES } else { len };
            // SAFETY: the strips make up `len`, and each fills a vector.
            unsafe {
                match strip.div_ceil(V::LANES) {
                    1 => self.reduce_alone::<1>(cells.clone(), strip, prefetcher),
                    2 => self.reduce_alone::<2>(cells.clone(), strip, prefetcher),
                    3 => self.reduce_alone::<3>(cells.clone(), strip, prefetcher),
                    5 if const { V::UNROLLS } => self.reduce_alone::<5>(cells.clone(), strip, prefetcher),
                    6 if const { V::UNROLLS } => self.reduce_alone::<6>(cells.clone(), strip, prefetcher),
                    _ => self.reduce_alone::<4>(cells.clone(), strip, prefetcher),
                }
            }
            self.at.src = self.at.src.wrapping_add(strip * size_of::<C>());
            self.at.dst = self.at.dst.wrapping_add(strip * size_of::<M::Lane>());
            len -= strip;
        }
    }

    /// Reduces one strip of a band forward, the way that memory streams best.
    ///
    /// # Safety
    /// `len` cells, which take `U` vectors and fill one, are valid at each of `cells` and at the result.
    #[cfg_attr(not(unoptimized), inline(always))]
    unsafe fn reduce_alone<const U: usize>(&self, cells: Range<usize>, len: usize, prefetcher: &mut Prefetcher) {
        let Range { mut start, end } = cells.clone();
        let lead = self.lead::<U>(cells.len());
        let continues = start > self.group[0].start;
        let first = |index: usize| if index + 1 < U { index * V::LANES } else { len - V::LANES };
        let result = |index: usize| self.at.dst.wrapping_add(first(index) * size_of::<M::Lane>());
        // SAFETY: the last vector is moved back until it fits.
        unsafe {
            let mut total = Total::<M, V, U>::new();
            // Most of a long window needs none of the tests below.
            while const { U >= 4 && V::UNROLLS } && start + TERMS < end && self.at.src2.is_null() && lead == 0 {
                for at in start..start + TERMS {
                    each_vector!(index < U, {
                        total.add(index, C::load(self.cell::<U>(at, 0).add(first(index) * size_of::<C>())));
                    });
                }
                total.settle();
                prefetcher.tick(U * TERMS);
                start += TERMS;
            }
            loop {
                let cells = start..end.min(start + TERMS);
                prefetcher.tick(if V::LANES > 1 { U * (cells.len() + 1) } else { 0 });
                for at in cells {
                    if self.at.src2.is_null() || *self.at.src2.offset(at as isize * self.mask_stride) != 0 {
                        let src = self.cell::<U>(at, lead);
                        each_vector!(index < U, {
                            total.add(index, C::load(src.add(first(index) * size_of::<C>())));
                        });
                    }
                }
                start += TERMS;
                if start >= end {
                    break;
                }
                total.settle();
            }
            // All are read before any is written, since the last overlaps the one before.
            let mut results = [total.value(0); U];
            each_vector!(index < U, {
                results[index] = total.value(index);
                if continues {
                    results[index] = M::combine(V::load(result(index)), results[index]);
                }
            });
            each_vector!(index < U, {
                results[index].store(result(index));
            });
        }
    }

    /// # Safety
    /// `U` vectors are valid at each cell of the group's windows, and at each of their results.
    #[cfg_attr(not(unoptimized), inline(always))]
    unsafe fn reduce<const U: usize>(&self, prefetcher: &mut Prefetcher) {
        let lead = self.lead::<U>(self.group[0].len().max(self.group.len()));
        // SAFETY: the caller vouches for `V`, and for the group's cells and results.
        unsafe {
            walk_group(self.group, &mut InResults::<M, C, V, U> { strip: self, lead, total: Total::new() }, prefetcher)
        }
    }
}

/// The totals of a strip of `U` vectors, which wait in its results.
struct InResults<'a, M, C, V, const U: usize> {
    strip: &'a Strip<'a, M, C, V>,
    /// As [`Strip::lead`].
    lead: usize,
    total: Total<M, V, U>,
}

impl<M: Combine, C: Stored<M::Lane>, V: Vector<Lane = M::Lane>, const U: usize> Totals for InResults<'_, M, C, V, U> {
    const TICKS: usize = if V::LANES > 1 { U } else { 0 };

    #[inline(always)]
    unsafe fn restart(&mut self) {
        // SAFETY: there is a vector already.
        self.total = unsafe { Total::new() };
    }

    #[inline(always)]
    unsafe fn take(&mut self, cells: Range<usize>) {
        // SAFETY: the strip has `U` vectors at each cell of its group.
        unsafe {
            // Nearly always a window adds one cell, so the first is taken apart from the loop for any more.
            self.total.push::<C>(self.strip.cell::<U>(cells.start, self.lead));
            if cells.start + 1 < cells.end {
                cold();
                for cell in cells.start + 1..cells.end {
                    self.total.push::<C>(self.strip.cell::<U>(cell, self.lead));
                }
            }
        }
    }

    #[inline(always)]
    unsafe fn set(&mut self, window: usize) {
        // SAFETY: the strip has `U` vectors at each result of its group.
        unsafe { self.total.store(self.strip.result(window)) }
    }

    #[inline(always)]
    unsafe fn merge_into(&mut self, window: usize) {
        // SAFETY: the strip has `U` vectors at each result of its group, and this one has been set.
        unsafe { self.total.combine_into(self.strip.result(window)) }
    }
}

/// Tells the compiler to spend no registers on the branch that calls it.
#[cold]
#[inline(always)]
fn cold() {}
