//! Sorting networks that are compiled, so their keys stay in registers. The compiler drops what no result needs.

use crate::cpu::simd::{Lane, Vector};

/// The exchanges that sort `slots` keys by Batcher's method, and how many there are. Its last round is enough if
/// it `merges`: the even slots are in order already, and so are the odd ones.
const fn network(slots: usize, merges: bool) -> ([[usize; 2]; 140], usize) {
    let mut pairs = [[0; 2]; 140];
    let mut len = 0;
    let mut half = if merges { 1 } else { slots.next_power_of_two() / 2 };
    while half > 0 {
        let mut span = slots.next_power_of_two() / 2;
        let mut side = 0;
        let mut gap = half;
        while gap > 0 {
            let mut low = 0;
            while low + gap < slots {
                if low & half == side {
                    (pairs[len], len) = ([low, low + gap], len + 1);
                }
                low += 1;
            }
            (gap, span, side) = (span - half, span / 2, half);
        }
        half /= 2;
    }
    (pairs, len)
}

/// Repeats a statement with a constant that counts from 0, in tens. A loop would keep the keys in memory.
macro_rules! unrolled {
    ($index:ident in [$($tens:literal)*] $body:block) => {
        $(unrolled!($index in $tens [0 1 2 3 4 5 6 7 8 9] $body);)*
    };
    ($index:ident in $tens:literal [$($units:literal)*] $body:block) => {
        $({
            const $index: usize = 10 * $tens + $units;
            $body
        })*
    };
}
pub(super) use unrolled;

struct Batcher<const N: usize, const MERGES: bool>;

impl<const N: usize, const MERGES: bool> Batcher<N, MERGES> {
    const NETWORK: ([[usize; 2]; 140], usize) = network(N, MERGES);

    #[cfg_attr(not(unoptimized), inline(always))]
    fn apply<V: Vector>(mut keys: [V; N]) -> [V; N] {
        unrolled!(PAIR in [0 1 2 3 4 5 6 7 8 9 10 11 12 13] {
            if const { PAIR < Self::NETWORK.1 } {
                let [low, high] = const { Self::NETWORK.0[PAIR] };
                exchange(&mut keys, low, high);
            }
        });
        keys
    }
}

#[cfg_attr(not(unoptimized), inline(always))]
fn exchange<V: Vector, const N: usize>(keys: &mut [V; N], low: usize, high: usize) {
    [keys[low], keys[high]] = Order::<false>::pair(keys[low], keys[high]);
}

#[inline(always)]
pub(super) fn sorted<V: Vector, const N: usize>(keys: [V; N]) -> [V; N] {
    Batcher::<N, false>::apply(keys)
}

/// The keys of two sorted lists, in order.
#[inline(always)]
pub(super) fn merged<V: Vector, const N: usize, const BOTH: usize>(a: [V; N], b: [V; N]) -> [V; BOTH] {
    const { assert!(BOTH == 2 * N) };
    let mut keys = [a[0]; BOTH];
    for index in 0..N {
        (keys[2 * index], keys[2 * index + 1]) = (a[index], b[index]);
    }
    merged_alternating(keys)
}

/// The same, where the even keys are one list and the odd keys the other.
#[inline(always)]
pub(super) fn merged_alternating<V: Vector, const N: usize>(keys: [V; N]) -> [V; N] {
    Batcher::<N, true>::apply(keys)
}

/// Of an odd number of keys.
#[inline(always)]
pub(super) fn middle_and_highest<V: Vector, const N: usize>(keys: [V; N]) -> [V; 2] {
    type Signed = Order<false>;
    if const { N != 9 } {
        let keys = sorted(keys);
        return [keys[N / 2], keys[N - 1]];
    }
    // Three lines of three take fewer comparisons.
    let mut lines = [[keys[0]; 3]; 3];
    for line in 0..3 {
        lines[line] = Signed::sorted([keys[3 * line], keys[3 * line + 1], keys[3 * line + 2]]);
    }
    [Signed::median(lines), Signed::max(Signed::max(lines[0][2], lines[1][2]), lines[2][2])]
}

/// Compares keys. With `UNSIGNED` they are `u16`s, whose signs then need no flipping. Floats may lose a NaN.
pub(super) struct Order<const UNSIGNED: bool>;

impl<const UNSIGNED: bool> Order<UNSIGNED> {
    #[inline(always)]
    fn pair<V: Vector>(a: V, b: V) -> [V; 2] {
        match (V::Lane::IS_FLOAT, UNSIGNED) {
            // One lane would take care of NaNs, with branches that data fools.
            (true, _) if V::LANES == 1 => [b.select(a.exceeds(b), a), a.select(a.exceeds(b), b)],
            (true, _) => [a.min_ignoring_nan(b), a.max_ignoring_nan(b)],
            (_, true) => a.sorted_unsigned(b),
            _ => a.sorted(b),
        }
    }

    #[inline(always)]
    fn min<V: Vector>(a: V, b: V) -> V {
        if UNSIGNED || V::Lane::IS_FLOAT { Self::pair(a, b)[0] } else { a.min(b) }
    }

    #[inline(always)]
    fn max<V: Vector>(a: V, b: V) -> V {
        if UNSIGNED || V::Lane::IS_FLOAT { Self::pair(a, b)[1] } else { a.max(b) }
    }

    #[inline(always)]
    pub fn sorted<V: Vector>([a, b, c]: [V; 3]) -> [V; 3] {
        let [low, high] = Self::pair(a, b);
        let [low, middle] = Self::pair(low, c);
        let [middle, high] = Self::pair(middle, high);
        [low, middle, high]
    }

    #[inline(always)]
    fn middle<V: Vector>([a, b, c]: [V; 3]) -> V {
        let [low, high] = Self::pair(a, b);
        Self::min(Self::max(low, c), high)
    }

    /// The median of three sorted lines of three.
    #[inline(always)]
    pub fn median<V: Vector>([a, b, c]: [[V; 3]; 3]) -> V {
        let low = Self::max(Self::max(a[0], b[0]), c[0]);
        let high = Self::min(Self::min(a[2], b[2]), c[2]);
        Self::middle([low, Self::middle([a[1], b[1], c[1]]), high])
    }
}
