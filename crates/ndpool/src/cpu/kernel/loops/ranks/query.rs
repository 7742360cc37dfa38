//! What a search for ranks is asked. It searches among *keys*: integers in the order of their cells.

use crate::cpu::kernel::numbers::order::Bits;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct RankQuery {
    /// Whether it wants the most frequent key, and not the median.
    pub mode: bool,
    /// Whether it wants the upper of two middle keys.
    pub upper: bool,
    /// Whether the lowest key stands for a masked cell.
    pub masked: bool,
    /// Whether the [highest keys](least_nan) are NaNs. The median of a window that has any is its highest key.
    pub nans: bool,
    /// Whether keys are unsigned where their lane is signed, or the reverse. Only a vote allows that.
    pub other_signedness: bool,
    /// Whether a stencil bisects even where it has a sorting network.
    pub bisects: bool,
}

impl RankQuery {
    /// As a stencil's constant.
    pub fn to_bits(self) -> i64 {
        let flags = [self.mode, self.upper, self.masked, self.nans, self.other_signedness, self.bisects];
        flags.iter().rev().fold(0, |bits, &flag| 2 * bits + i64::from(flag))
    }

    #[inline(always)]
    pub fn from_bits(bits: i64) -> Self {
        Self {
            mode: bits & 1 != 0,
            upper: bits & 2 != 0,
            masked: bits & 4 != 0,
            nans: bits & 8 != 0,
            other_signedness: bits & 16 != 0,
            bisects: bits & 32 != 0,
        }
    }

    /// How many of this many keys come before their median.
    #[inline(always)]
    pub fn rank(self, keys: usize) -> usize {
        (keys + usize::from(self.upper)).saturating_sub(1) / 2
    }
}

/// The lowest key that is a NaN. A key that holds an index has its cell in its high half, so only that half counts.
#[inline(always)]
pub(crate) fn least_nan<K: Bits>() -> K {
    let (bits, position) = (8 * size_of::<K>(), if size_of::<K>() > 2 { 4 * size_of::<K>() } else { 0 });
    K::truncate(i128::MAX >> (128 - bits) >> position << position)
}
