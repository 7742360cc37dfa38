//! Running totals in registers.

use super::folding::Combine;
use super::unroll::each_vector;
use crate::cpu::numbers::stored::Stored;
use crate::cpu::simd::{Lane, Vector};
use std::marker::PhantomData;

/// The most that are added between two settlements.
pub(crate) const TERMS: usize = 8;

/// The sum of a total and of some recent terms, and what rounding has taken from that.
#[inline(always)]
pub(crate) fn settled_sum<V: Vector>(settled: V, recent: V) -> [V; 2] {
    let total = settled.add(recent);
    let lost = recent.sub(total.sub(settled));
    // SAFETY: there is a vector already.
    let zero = unsafe { V::splat(Lane::ZERO) };
    // An infinite total has no error to carry, and its `lost` is not finite.
    [total, zero.select(lost.sub(lost).is_nan(), lost)]
}

/// `U` vectors of running totals. A float sum settles every few terms and carries its rounding error forward, as in
/// Kahan's method, so that its error does not grow with its length.
pub(crate) struct Total<M, V, const U: usize> {
    recent: [V; U],
    settled: [V; U],
    room: usize,
    monoid: PhantomData<M>,
}

impl<M: Combine, V: Vector<Lane = M::Lane>, const U: usize> Total<M, V, U> {
    /// # Safety
    /// The processor has `V`.
    #[inline(always)]
    pub unsafe fn new() -> Self {
        // SAFETY: the caller's processor has `V`.
        let identity = [unsafe { V::splat(M::IDENTITY) }; U];
        Self { recent: identity, settled: identity, room: TERMS, monoid: PhantomData }
    }

    /// Makes room for one more term in each total.
    #[inline(always)]
    pub fn open(&mut self) {
        if M::ROUNDS {
            if self.room == 0 {
                self.settle();
            }
            self.room -= 1;
        }
    }

    #[inline(always)]
    pub fn add(&mut self, index: usize, term: V) {
        self.recent[index] = M::combine(self.recent[index], term);
    }

    /// # Safety
    /// `src` has the cells of `U` vectors.
    #[inline(always)]
    pub unsafe fn push<C: Stored<M::Lane>>(&mut self, src: *const u8) {
        self.open();
        each_vector!(index < U, {
            // SAFETY: the caller vouches for `U` vectors.
            self.add(index, unsafe { C::load(src.add(index * V::LANES * size_of::<C>())) });
        });
    }

    #[inline(always)]
    pub fn settle(&mut self) {
        if !M::ROUNDS {
            return;
        }
        each_vector!(index < U, {
            [self.settled[index], self.recent[index]] = settled_sum(self.settled[index], self.recent[index]);
        });
        self.room = TERMS;
    }

    #[inline(always)]
    pub fn value(&self, index: usize) -> V {
        if M::ROUNDS { self.settled[index].add(self.recent[index]) } else { self.recent[index] }
    }

    /// # Safety
    /// `dst` has room for `U` vectors.
    #[inline(always)]
    pub unsafe fn store(&self, dst: *mut u8) {
        each_vector!(index < U, {
            // SAFETY: the caller vouches for `U` vectors.
            unsafe { self.value(index).store(dst.add(index * V::BYTES)) };
        });
    }

    /// # Safety
    /// `dst` holds `U` vectors.
    #[inline(always)]
    pub unsafe fn combine_into(&self, dst: *mut u8) {
        each_vector!(index < U, {
            // SAFETY: the caller vouches for `U` vectors, which it has written.
            unsafe {
                let dst = dst.add(index * V::BYTES);
                M::combine(V::load(dst), self.value(index)).store(dst);
            }
        });
    }
}
