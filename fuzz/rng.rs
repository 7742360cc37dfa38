//! The part of `fastrand::Rng` that the tests use, on the fuzzer's bytes.

use std::ops::{Bound, RangeBounds};

/// Each draw takes as few bytes as it can, so that a mutation changes one choice. Once they run out, draws are seeded.
#[derive(Clone)]
pub struct Rng {
    bytes: std::vec::IntoIter<u8>,
    rest: seeded::Rng,
}

macro_rules! integers {
    ($($type:ident)*) => {$(
        pub fn $type(&mut self, range: impl RangeBounds<$type>) -> $type {
            let least = if let Bound::Included(&least) = range.start_bound() { least } else { $type::MIN } as i128;
            let end = match range.end_bound() {
                Bound::Included(&last) => last as i128 + 1,
                Bound::Excluded(&end) => end as i128,
                Bound::Unbounded => $type::MAX as i128 + 1,
            };
            (least + self.below(end - least)) as $type
        }
    )*};
}

impl Rng {
    pub fn of(bytes: &[u8]) -> Self {
        Self { bytes: Vec::from(bytes).into_iter(), ..Self::with_seed(bytes.len() as u64) }
    }

    pub fn with_seed(seed: u64) -> Self {
        Self { bytes: Default::default(), rest: seeded::Rng::with_seed(seed) }
    }

    fn below(&mut self, end: i128) -> i128 {
        let byte = |_| i128::from(self.bytes.next().unwrap_or_else(|| self.rest.u8(..)));
        (0..=(end - 1).max(1).ilog(256)).map(byte).fold(0, |number, byte| number << 8 | byte) % end
    }

    integers!(u8 u16 u32 u64 usize i8 i16 i32 i64);

    pub fn bool(&mut self) -> bool {
        self.below(2) == 1
    }

    pub fn f32(&mut self) -> f32 {
        self.u32(..1 << 24) as f32 / (1 << 24) as f32
    }

    pub fn f64(&mut self) -> f64 {
        f64::from(self.u32(..)) / 2f64.powi(32)
    }

    pub fn shuffle<T>(&mut self, items: &mut [T]) {
        (1..items.len()).for_each(|last| items.swap(last, self.usize(..=last)));
    }
}
