//! The exact mean of a few bytes, without a division.

/// The most bytes whose sum fits an `i16`.
pub(crate) const NARROW_CELLS: usize = 128;

/// Divides a sum of bytes by a count from 2 to [`NARROW_CELLS`], in lanes of two bytes.
#[derive(Clone, Copy)]
pub(crate) struct ByteDivisor {
    count: u16,
    reciprocal: u16,
}

impl ByteDivisor {
    #[inline(always)]
    pub fn new(count: usize) -> Self {
        Self { count: count as u16, reciprocal: ((1 << 16) / count) as u16 }
    }

    pub fn bits(self) -> i128 {
        i128::from(self.count) | i128::from(self.reciprocal) << 16
    }

    #[inline(always)]
    pub fn from_bits(bits: i128) -> Self {
        Self { count: bits as u16, reciprocal: (bits >> 16) as u16 }
    }

    /// Halves go to even.
    #[inline(always)]
    pub fn mean(self, sum: u16) -> u16 {
        // The sum's top bit is 0. It keeps the compiler from widening the factor outside the loop, and missing the
        // instruction for a product's high half.
        let reciprocal = self.reciprocal | (sum & 0x8000);
        // It is less than one and a half below the mean.
        let low = ((u32::from(sum) * u32::from(reciprocal)) >> 16) as u16;
        let twice_rest = sum.wrapping_sub(low.wrapping_mul(self.count)) << 1;
        low.wrapping_add(((twice_rest | (low & 1)) as i16 > self.count as i16).into())
    }
}
