//! Reduces any windows of one axis, with vectors that lie across it.
//!
//! ```text
//! for each plane, for each window, for x in 0..len:
//!     to[window][x] = reduce(from[cell][x] for cell in window)
//! ```
//!
//! Overlapping windows are taken in groups that all reach one *pivot*, the end of the group's first window. A walk
//! back from the pivot gives every window its part before it, and a walk forward its part after. So a cell is read
//! about twice however large the windows are, and nothing is ever subtracted. This is van Herk's method, freed from
//! equal windows.

use super::monoid::Monoid;
use super::{Cursor, Loop};
use crate::simd::{Kernel, Vector};
use std::marker::PhantomData;
use std::ops::Range;

/// Valid if every cell that the loop above names is, and `len` fills a vector.
pub(crate) struct ScanArgs {
    pub at: Cursor,
    pub planes: Loop,
    pub windows: *const [Range<usize>],
    /// The bytes from one cell to the next.
    pub cell_stride: isize,
    /// The bytes from one window's result to the next.
    pub result_stride: isize,
    pub len: usize,
}

pub(crate) struct Scan<M>(PhantomData<M>);

impl<M: Monoid> Kernel for Scan<M> {
    type Lane = M::Lane;
    type Args = ScanArgs;

    #[inline(always)]
    unsafe fn run<V: Vector<Lane = M::Lane>>(args: &ScanArgs) {
        let ScanArgs { at, planes, cell_stride, result_stride, len, .. } = *args;
        let size = size_of::<M::Lane>() as isize;
        let across = Loop { len, from: size, to: size, with: 0 };
        for plane in 0..planes.len {
            let mut at = at.advanced(&planes, plane);
            // SAFETY: the caller vouches for the list.
            let mut windows = unsafe { &*args.windows };
            while !windows.is_empty() {
                let group;
                (group, windows) = windows.split_at(group_len(windows));
                let strip = |x| Strip { at: at.advanced(&across, x), group, cell_stride, result_stride };
                let mut x = 0;
                // SAFETY: each strip ends at or before `len`, by its loop's condition.
                unsafe {
                    while x + 4 * V::LANES <= len {
                        strip(x).reduce::<M, V, 4>();
                        x += 4 * V::LANES;
                    }
                    while x + V::LANES < len && 2 * V::LANES <= len {
                        strip(x.min(len - 2 * V::LANES)).reduce::<M, V, 2>();
                        x += 2 * V::LANES;
                    }
                    while x < len {
                        strip(x.min(len - V::LANES)).reduce::<M, V, 1>();
                        x += V::LANES;
                    }
                }
                at.to = at.to.wrapping_offset(result_stride.wrapping_mul(group.len() as isize));
            }
        }
    }
}

/// How many windows, from the first, move only forward and start before the first one ends.
#[inline(always)]
fn group_len(windows: &[Range<usize>]) -> usize {
    let pivot = windows[0].end;
    let joins = |pair: &[Range<usize>]| (pair[0].start..pivot).contains(&pair[1].start) && pair[0].end <= pair[1].end;
    1 + windows.windows(2).take_while(|pair| joins(pair)).count()
}

/// A group of windows, a few vectors wide.
struct Strip<'a> {
    at: Cursor,
    group: &'a [Range<usize>],
    cell_stride: isize,
    result_stride: isize,
}

impl Strip<'_> {
    /// # Safety
    /// `U` vectors are valid at each cell of the group's windows, and at each of their results.
    #[inline(always)]
    unsafe fn reduce<M: Monoid, V: Vector<Lane = M::Lane>, const U: usize>(&self) {
        let cell = |cell: usize| self.at.from.wrapping_offset(cell as isize * self.cell_stride);
        let result = |window: usize| self.at.to.wrapping_offset(window as isize * self.result_stride);
        // SAFETY: both walks stay between the pivot and an end of one of the windows, which all reach the pivot.
        unsafe {
            if let [window] = self.group {
                // Forward, the way that memory streams best.
                let mut total = Total::<M, V, U>::new();
                for at in window.clone() {
                    total.push(cell(at));
                }
                return total.store(result(0));
            }
            let pivot = self.group[0].end;
            let (mut total, mut at) = (Total::<M, V, U>::new(), pivot);
            for (index, window) in self.group.iter().enumerate().rev() {
                while at > window.start {
                    at -= 1;
                    total.push(cell(at));
                }
                total.store(result(index));
            }
            let (mut total, mut at) = (Total::<M, V, U>::new(), pivot);
            for (index, window) in self.group.iter().enumerate().skip(1) {
                while at < window.end {
                    total.push(cell(at));
                    at += 1;
                }
                total.combine_into(result(index));
            }
        }
    }
}

/// `U` vectors of running totals. A float sum settles every few terms and carries its rounding error forward, as in
/// Kahan's method, so that its error does not grow with its length.
struct Total<M, V, const U: usize> {
    recent: [V; U],
    settled: [V; U],
    room: u32,
    monoid: PhantomData<M>,
}

impl<M: Monoid, V: Vector<Lane = M::Lane>, const U: usize> Total<M, V, U> {
    const TERMS: u32 = 8;

    #[inline(always)]
    unsafe fn new() -> Self {
        // SAFETY: the caller's processor has `V`.
        let identity = [unsafe { V::splat(M::IDENTITY) }; U];
        Self { recent: identity, settled: identity, room: Self::TERMS, monoid: PhantomData }
    }

    #[inline(always)]
    unsafe fn push(&mut self, from: *const u8) {
        if M::ROUNDS {
            if self.room == 0 {
                self.settle();
            }
            self.room -= 1;
        }
        for (index, recent) in self.recent.iter_mut().enumerate() {
            // SAFETY: the caller vouches for `U` vectors.
            *recent = M::combine(*recent, unsafe { V::load(from.add(index * V::BYTES)) });
        }
    }

    #[inline(always)]
    fn settle(&mut self) {
        for (recent, settled) in self.recent.iter_mut().zip(&mut self.settled) {
            let total = settled.add(*recent);
            let lost = recent.sub(total.sub(*settled));
            // SAFETY: there is a vector already.
            let zero = unsafe { V::splat(M::IDENTITY) };
            // An infinite total has no error to carry, and its `lost` is not finite.
            (*settled, *recent) = (total, zero.select(lost.sub(lost).is_nan(), lost));
        }
        self.room = Self::TERMS;
    }

    #[inline(always)]
    fn value(&self, index: usize) -> V {
        if M::ROUNDS { self.settled[index].add(self.recent[index]) } else { self.recent[index] }
    }

    #[inline(always)]
    unsafe fn store(&self, to: *mut u8) {
        for index in 0..U {
            // SAFETY: the caller vouches for `U` vectors.
            unsafe { self.value(index).store(to.add(index * V::BYTES)) };
        }
    }

    #[inline(always)]
    unsafe fn combine_into(&self, to: *mut u8) {
        for index in 0..U {
            // SAFETY: the caller vouches for `U` vectors, which it has written.
            unsafe {
                let to = to.add(index * V::BYTES);
                M::combine(V::load(to), self.value(index)).store(to);
            }
        }
    }
}
