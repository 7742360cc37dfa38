//! What a search for ranks is asked. It searches among *keys*: integers in the order of their cells.

use crate::cpu::numbers::order::Bits;
use crate::cpu::simd::{Lane, Vector};
use crate::op::{Quantile, Rounding};

/// The most taps that the narrowest lane can count.
pub(crate) const MAX_COUNTED: usize = 255;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct RankQuery {
    /// Whether it wants the most frequent key, and not the quantile.
    pub mode: bool,
    pub quantile: Quantile,
    /// Whether it has a second result: the quantile rounded up. Sorting networks and bisection give only the first.
    pub and_above: bool,
    /// Whether the lowest key stands for a masked cell.
    pub masked: bool,
    /// Whether the [highest keys](least_nan) are NaNs. Any quantile of a window that has one is its highest key.
    pub nans: bool,
    /// Whether keys are unsigned where their lane is signed, or the reverse. Only loops with a window in each lane
    /// allow that.
    pub other_signedness: bool,
    /// Whether a stencil bisects even where it has a sorting network.
    pub bisects: bool,
}

impl RankQuery {
    /// How many of this many keys come before the one that it wants.
    #[inline(always)]
    pub fn rank(self, keys: usize) -> usize {
        self.quantile.rank(keys)
    }

    /// The [rank](Self::rank) of each of its results. The second is the first, unless it has two.
    #[inline(always)]
    pub fn ranks(self, keys: usize) -> [usize; 2] {
        let rank = self.rank(keys);
        [rank, if self.and_above { Quantile { rounding: Rounding::Up, ..self.quantile }.rank(keys) } else { rank }]
    }

    #[inline(always)]
    pub fn results(self) -> usize {
        1 + usize::from(self.and_above)
    }

    /// The bits to flip in a key as it is loaded, and again as it is stored.
    #[inline(always)]
    pub fn sign<K: Bits>(self) -> K {
        K::truncate(i128::from(self.other_signedness) << (8 * size_of::<K>() - 1))
    }

    /// Whether it wants the lower or the upper median.
    #[inline(always)]
    pub fn is_median(self) -> bool {
        self.quantile.q == 0.5 && matches!(self.quantile.rounding, Rounding::Down | Rounding::Up)
    }

    /// The highest key that does not look like a NaN.
    #[inline(always)]
    pub fn top<K: Bits>(self) -> K {
        if self.nans { least_nan::<K>().minus(K::truncate(1)) } else { K::HIGHEST }
    }

    /// The keys that a network needs if the wanted one of these many is to be its middle, once it is filled up with the
    /// lowest and the highest. With masked keys, that works only for a median.
    #[inline(always)]
    pub fn network_keys(self, keys: usize) -> usize {
        let rank = self.rank(keys);
        if self.bisects || (self.masked && !self.is_median()) {
            usize::MAX
        } else {
            2 * rank.max(keys.saturating_sub(rank + 1)) + 1
        }
    }
}

/// Gives masked keys the lowest and the top key in turn, which leaves the median of the others in the middle of them all.
pub(crate) struct Filler<V> {
    next: V,
    flip: V,
}

impl<V: Vector<Lane: Bits>> Filler<V> {
    /// For so many keys, whether masked or not.
    ///
    /// # Safety
    /// The processor has such vectors.
    #[inline(always)]
    pub unsafe fn new(query: RankQuery, keys: usize) -> Self {
        // SAFETY: the caller vouches for it.
        let (lowest, top) = unsafe { (V::splat(V::Lane::LOWEST), V::splat(query.top())) };
        let starts_high = (query.quantile.rounding == Rounding::Up) == (keys % 2 == 1);
        Self { next: if starts_high { top } else { lowest }, flip: lowest.xor(top) }
    }

    #[inline(always)]
    pub fn fill(&mut self, key: &mut V) {
        // SAFETY: there is a vector already.
        let is_masked = key.same(unsafe { V::splat(V::Lane::LOWEST) });
        (*key, self.next) = (choose(is_masked, self.next, *key), self.next.xor(is_masked.and(self.flip)));
    }
}

/// The lowest key that is a NaN. A key that holds an index has its cell in its high half, so only that half counts.
#[inline(always)]
pub(crate) fn least_nan<K: Bits>() -> K {
    let bits = 8 * size_of::<K>();
    let position = if size_of::<K>() > 2 { 4 * size_of::<K>() } else { 0 };
    K::truncate(i128::MAX >> (128 - bits) >> position << position)
}

/// `a` where the mask is all ones, and else `b`.
#[inline(always)]
pub(crate) fn choose<V: Vector>(mask: V, a: V, b: V) -> V {
    b.xor(a.xor(b).and(mask))
}

/// All ones where `a >= b`.
#[inline(always)]
pub(crate) fn at_least<V: Vector>(a: V, b: V) -> V {
    a.max(b).same(a)
}

/// A result, unless the highest key is a NaN.
#[inline(always)]
pub(crate) fn unless_nan<V: Vector<Lane: Bits>>(result: V, highest: V) -> V {
    // SAFETY: there is a vector already.
    choose(at_least(highest, unsafe { V::splat(least_nan()) }), highest, result)
}
