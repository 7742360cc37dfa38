//! Fetches the next tile while this one is computed.
//!
//! Most of a tile's steps work in cache, and memory would idle meanwhile. So the inner loops of all of them *tick*,
//! and each tick asks for a little more of the next tile's input and output.

use crate::simd::prefetch;

#[derive(Clone, Copy, Default)]
pub(crate) struct Ahead {
    /// Addresses in the input and the output.
    next: [usize; 2],
    /// The bytes that a tick moves them by.
    pace: [usize; 2],
    ticks: usize,
}

impl Ahead {
    /// Caches fetch lines in pairs, so a longer stride than this would leave holes.
    const FASTEST: usize = 128;

    /// Aims at two stretches of memory, as `(start, bytes)`, to be covered in as many ticks as the last tile took.
    pub fn aim(&mut self, stretches: [(usize, usize); 2]) {
        let pace = stretches.map(|(_, bytes)| bytes.div_ceil(self.ticks.max(1)).min(Self::FASTEST));
        *self = Self { next: stretches.map(|(start, _)| start), pace, ticks: 0 };
    }

    #[inline(always)]
    pub fn tick(&mut self, times: usize) {
        self.ticks += times;
        if self.pace[0] | self.pace[1] != 0 {
            for _ in 0..times {
                for side in 0..2 {
                    prefetch::<false>(std::ptr::without_provenance(self.next[side]));
                    self.next[side] = self.next[side].wrapping_add(self.pace[side]);
                }
            }
        }
    }
}
