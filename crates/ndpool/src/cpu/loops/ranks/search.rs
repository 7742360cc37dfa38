//! Moves the pivots of a line of [tracked](super::tracking) windows until each holds its rank.
//!
//! The windows take turns to move, since a branch on whether one has arrived could not be predicted. Each part of a turn is a loop
//! of its own, so that no window waits for the one before.

use super::histogram::set_bit;
use super::shape::{Form, LONGEST_LINE};
use crate::cpu::simd::Vector;

pub(crate) const BUCKET: usize = 64;

/// Along each of `D` dims, where each cell of a bucket lies in the grid.
pub(crate) type Bucket<const D: usize> = [[u16; BUCKET]; D];

/// For each window of a line, a pivot and its cells below that.
pub(crate) struct Counts {
    pub pivots: [i16; LONGEST_LINE],
    pub below: [i32; LONGEST_LINE],
}

/// The windows of a line.
pub(crate) struct Line<'a, const D: usize> {
    pub len: usize,
    /// That of the first window in the grid. Its last entry is 0.
    pub corner: [u16; D],
    pub kernel: [u16; D],
    pub form: &'a Form,
}

impl<const D: usize> Line<'_, D> {
    /// A bit for each cell of a bucket that lies in the box of a window, or if that is `ROUND` in its disk or ball. `most` is as in
    /// [`Form::Round`], and `far` is beyond its radius.
    ///
    /// # Safety
    /// The processor has `V`.
    #[inline(always)]
    unsafe fn members<V: Vector, const ROUND: bool>(
        &self,
        bucket: &Bucket<D>,
        window: u16,
        [most, far]: [u16; 2],
    ) -> u64 {
        let mut inside = [0u8; BUCKET];
        for cell in 0..BUCKET {
            let (mut is_in_box, mut squared) = (true, 0u16);
            for dim in 0..D {
                let tap = self.tap(bucket, cell, window, dim);
                is_in_box &= tap < self.kernel[dim];
                let distance = tap.wrapping_sub(self.kernel[dim] / 2).cast_signed().unsigned_abs().min(far);
                squared = squared.wrapping_add(distance.wrapping_mul(distance));
            }
            inside[cell] = u8::from(if ROUND { squared <= most } else { is_in_box }).wrapping_neg();
        }
        let mut members = 0;
        for first in (0..BUCKET).step_by(V::BYTES) {
            // SAFETY: a bucket is a whole number of vectors.
            members |= unsafe { V::load(inside.as_ptr().add(first)) }.high_bits() << first;
        }
        members
    }

    #[inline(always)]
    fn tap(&self, bucket: &Bucket<D>, cell: usize, window: u16, dim: usize) -> u16 {
        bucket[dim][cell].wrapping_sub(if dim + 1 == D { window } else { self.corner[dim] })
    }
}

pub(crate) struct Search {
    /// For each window. It is -1 for one that has no cell.
    pub ranks: [i32; LONGEST_LINE],
    /// The cells of its pivot that it has.
    members: [u64; LONGEST_LINE],
    places: [u32; LONGEST_LINE],
    /// The windows whose pivots must still move, with the bucket that each tries next and whether it has arrived there.
    pending: [u16; LONGEST_LINE],
    tried: [i16; LONGEST_LINE],
    has_arrived: [bool; LONGEST_LINE],
}

impl Search {
    pub fn new() -> Self {
        Self { ranks: [0; _], members: [0; _], places: [0; _], pending: [0; _], tried: [0; _], has_arrived: [false; _] }
    }

    /// The place in the buckets of each window's rank, or `u32::MAX`.
    ///
    /// # Safety
    /// The processor has `V`.
    #[inline(always)]
    pub unsafe fn run<V: Vector, const D: usize>(
        &mut self,
        Counts { pivots, below }: &mut Counts,
        line: &Line<'_, D>,
        buckets: &[Bucket<D>],
    ) -> &[u32] {
        let Self { ranks, members, places, pending, tried, has_arrived } = self;
        let mut left = line.len.min(LONGEST_LINE);
        for window in 0..left {
            pending[window] = window as u16;
            tried[window] = pivots[window] - i16::from(ranks[window] < below[window]);
            has_arrived[window] = ranks[window] < 0;
        }
        let mut may_have_arrived = has_arrived[..left].iter().fold(false, |any, &own| any | own);
        loop {
            for turn in 0..if may_have_arrived { std::mem::take(&mut left).min(LONGEST_LINE) } else { 0 } {
                (pending[left % LONGEST_LINE], tried[left % LONGEST_LINE]) = (pending[turn], tried[turn]);
                left += usize::from(!has_arrived[turn]);
            }
            if left == 0 {
                break;
            }
            let turns = pending[..left].iter().zip(&tried[..left]);
            // SAFETY: the caller vouches for `V`.
            unsafe {
                if let Form::Round(most) = *line.form {
                    let limits = [most, most.isqrt() + 1];
                    for (&window, &bucket) in turns.clone() {
                        members[usize::from(window) % LONGEST_LINE] =
                            line.members::<V, true>(&buckets[bucket as usize], window, limits);
                    }
                } else {
                    for (&window, &bucket) in turns.clone() {
                        members[usize::from(window) % LONGEST_LINE] =
                            line.members::<V, false>(&buckets[bucket as usize], window, [0; 2]);
                    }
                }
            }
            if let Form::Other(footprint) = line.form {
                for (&window, &bucket) in turns {
                    let (members, bucket) = (&mut members[usize::from(window)], &buckets[bucket as usize]);
                    let (mut untested, mut kept) = (*members, 0);
                    while untested != 0 {
                        let cell = untested.trailing_zeros() as usize;
                        let tap = |dim| usize::from(line.tap(bucket, cell, window, dim));
                        let place = (0..D).fold(0, |outer, dim| outer * usize::from(line.kernel[dim]) + tap(dim));
                        kept |= u64::from(footprint.has(place)) << cell;
                        untested &= untested - 1;
                    }
                    *members = kept;
                }
            }
            for turn in 0..left.min(LONGEST_LINE) {
                let window = usize::from(pending[turn]) % LONGEST_LINE;
                let (rank, own) = (ranks[window], members[window].count_ones() as i32);
                let before = below[window] - (own & -i32::from(rank < below[window]));
                let (goes_down, goes_up) = (rank < before, rank >= before + own);
                (pivots[window], below[window]) =
                    (tried[turn] + i16::from(goes_up), before + (own & -i32::from(goes_up)));
                (tried[turn], has_arrived[turn]) = (pivots[window] - i16::from(goes_down), !(goes_down | goes_up));
            }
            may_have_arrived = true;
        }
        for window in 0..line.len.min(LONGEST_LINE) {
            let (members, within) = (members[window], ranks[window] - below[window]);
            if ranks[window] < 0 {
                places[window] = u32::MAX;
                continue;
            }
            places[window] = (pivots[window] as usize * BUCKET + set_bit(members, within as u64)) as u32;
            // From the nearer end of the bucket, the next rank is fewer moves away.
            let own = members.count_ones() as i32;
            let goes_up = 2 * within >= own;
            pivots[window] += i16::from(goes_up);
            below[window] += own & -i32::from(goes_up);
        }
        &places[..line.len]
    }
}
