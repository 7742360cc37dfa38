//! Stencils that find a quantile or the mode of their taps, with a window in each lane and no branch on the data.
//!
//! Their constant is the rank that the query wants of all taps. Few taps go through a sorting network, and more are bisected.

use super::compiled::{Order, merged, middle_and_highest, sorted, unrolled};
use crate::cpu::loops::stencil::kernel::{StencilArgs, Tap, TapReducer, load, store, walk};
use crate::cpu::numbers::order::Bits;
use crate::cpu::reducers::folding::Setting;
use crate::cpu::reducers::query::{Filler, MAX_COUNTED, at_least, choose, unless_nan};
use crate::cpu::simd::{Kernel, Vector};
use crate::cpu::tile::cursor::{Cursor, Loop};
use std::marker::PhantomData;
use std::mem::MaybeUninit;

/// The most taps of a sorting network. It must fit in registers to be worth having.
pub(crate) const MAX_SORTED: usize = 25;

pub(crate) struct Median<K>(PhantomData<K>);

impl<K: Bits> Kernel for Median<K> {
    type Lane = K;
    type Args = StencilArgs;

    #[inline(always)]
    unsafe fn run<V: Vector<Lane = K>>(args: &StencilArgs) {
        // SAFETY: `STRIDE` is the run's, and one lane takes any stride.
        unsafe {
            if V::LANES > 1 && args.run.src != size_of::<K>() as isize {
                by_taps::<K, V, 2>(args)
            } else {
                by_taps::<K, V, 1>(args)
            }
        }
    }
}

/// # Safety
/// As for [`Kernel::run`], and the run's cells are `STRIDE` apart unless `V` has one lane.
#[inline(always)]
unsafe fn by_taps<K: Bits, V: Vector<Lane = K>, const STRIDE: usize>(args: &StencilArgs) {
    let query = args.setting.query;
    let len = args.taps.len();
    let args = &StencilArgs { setting: Setting { constant: query.rank(len) as i64, ..args.setting }, ..*args };
    let keys = query.network_keys(len);
    // SAFETY: every arm walks the run of `args` at its stride, and reads only its taps.
    unsafe {
        match (query.mode, &*args.taps) {
            (true, &[a, b, c, d]) => walk::<Vote<K>, V, 1, STRIDE>(args, &[a, b, c, d]),
            (true, taps) => walk::<Vote<K>, V, 1, STRIDE>(args, taps),
            (_, taps) if keys > MAX_SORTED => walk::<Bisect<K>, V, 1, STRIDE>(args, taps),
            (_, taps) if V::LANES > 1 && keys == 9 && is_square(args, 3) => {
                let row = [taps[0], taps[1], taps[2]];
                if const { size_of::<K>() == 2 && STRIDE == 1 && V::UNROLLS } && query.other_signedness {
                    square_of_three::<K, V, STRIDE, true>(args, row)
                } else {
                    square_of_three::<K, V, STRIDE, false>(args, row)
                }
            }
            (_, taps) if V::LANES > 1 && STRIDE == 1 && keys == 25 && is_square(args, 5) => {
                square_of_five::<K, V>(args, [taps[0], taps[1], taps[2], taps[3], taps[4]])
            }
            (_, taps) if keys <= 5 => walk::<Sort<K, 5>, V, 1, STRIDE>(args, taps),
            (_, taps) if keys <= 9 => walk::<Sort<K, 9>, V, 1, STRIDE>(args, taps),
            (_, taps) if const { V::UNROLLS && STRIDE == 1 } && keys <= 17 => {
                walk::<Sort<K, 17>, V, 1, STRIDE>(args, taps)
            }
            (_, taps) => walk::<Sort<K, MAX_SORTED>, V, 1, STRIDE>(args, taps),
        }
    }
}

/// The middle of `N` keys, an odd number, by a sorting network.
///
/// Missing and masked taps become the lowest or the highest key, so that the wanted one is in the middle.
struct Sort<K, const N: usize>(PhantomData<K>);

impl<K: Bits, const N: usize> TapReducer for Sort<K, N> {
    type Lane = K;

    #[inline(always)]
    unsafe fn reduce<V: Vector<Lane = K>, const U: usize, const STRIDE: usize>(
        at: Cursor,
        _: &Loop,
        taps: &[Tap],
        setting: &Setting,
    ) -> bool {
        let query = setting.query;
        // SAFETY: the caller vouches for a vector at each tap and at the output.
        unsafe {
            // Bytes are never floats, and have no key to spare.
            let [masked, nans] = [query.masked, query.nans].map(|flag| flag && size_of::<K>() > 1);
            let lowest = V::splat(K::LOWEST);
            let sign = V::splat(query.sign());
            let mut keys = [lowest; N];
            unrolled!(TAP in [0 1 2] {
                if const { TAP < N } {
                    if let Some(tap) = taps.get(TAP) {
                        keys[TAP % N] = load::<V, STRIDE>(at.src.offset(tap.offset), 0).xor(sign);
                    } else if !masked {
                        let below = TAP + (setting.constant as usize) < N / 2 + taps.len();
                        keys[TAP % N] = V::splat(if below { K::LOWEST } else { query.top() });
                    }
                }
            });
            if masked {
                let mut filler = Filler::new(query, N);
                for key in &mut keys {
                    filler.fill(key);
                }
            }
            let [middle, highest] = middle_and_highest(keys);
            store::<V, STRIDE>(if nans { unless_nan(middle, highest) } else { middle.xor(sign) }, at.dst, 0);
        }
        true
    }
}

/// How many rows of windows [`square_of_three`] and [`square_of_five`] take at once.
pub(super) const SHARING: usize = 4;

/// Whether the taps are a square of this side, none masked, and each row of windows is one row further on.
///
/// # Safety
/// The list of taps is valid.
#[inline(always)]
pub(super) unsafe fn is_square(args: &StencilArgs, side: usize) -> bool {
    // SAFETY: the caller vouches for the pointer.
    let taps = unsafe { &*args.taps };
    let below = |(upper, lower): (&Tap, &Tap)| upper.offset.wrapping_add(args.rows.src) == lower.offset;
    let masked = args.setting.query.masked;
    taps.len() == side * side && args.rows.len >= SHARING && !masked && taps.iter().zip(&taps[side..]).all(below)
}

/// The 3x3 median filter. With its rows sorted, a window's median is that of the highest low, the middle middle and
/// the lowest high, and windows above each other share that sorting.
///
/// # Safety
/// As for [`by_taps`], and [`is_square`] holds. `row` is the first three taps.
#[inline(always)]
unsafe fn square_of_three<K: Bits, V: Vector<Lane = K>, const STRIDE: usize, const UNSIGNED: bool>(
    args: &StencilArgs,
    row: [Tap; 3],
) {
    let StencilArgs { at, planes, rows, run, .. } = *args;
    let nans = size_of::<K>() > 1 && args.setting.query.nans;
    let sign = args.setting.query.sign();
    let (nans, sign) = if UNSIGNED { (false, K::ZERO) } else { (nans, sign) };
    for plane in 0..planes.len {
        for first in (0..rows.len).step_by(SHARING) {
            let at = at.advanced(&planes, plane).advanced(&rows, first.min(rows.len - SHARING));
            for x in (0..run.len).step_by(V::LANES) {
                let at = at.advanced(&run, x.min(run.len - V::LANES));
                // SAFETY: the rows and the vector were moved back until they fit, and their taps reach two rows more.
                unsafe {
                    let sign = V::splat(sign);
                    let mut lines = [[sign; 3]; SHARING + 2];
                    for index in 0..SHARING + 2 {
                        for tap in 0..3 {
                            let src = at.advanced(&rows, index).src.wrapping_offset(row[tap].offset);
                            lines[index][tap] = load::<V, STRIDE>(src, 0).xor(sign);
                        }
                        lines[index] = Order::<UNSIGNED>::sorted(lines[index]);
                    }
                    for index in 0..SHARING {
                        // A pair of windows has two lines in common, so what is made of those is made once.
                        let [a, b, c] = [lines[index | 1], lines[(index | 1) + 1], lines[index + 2 * (index & 1)]];
                        let median = Order::<UNSIGNED>::median([a, b, c]);
                        let result = if nans { unless_nan(median, a[2].max(b[2]).max(c[2])) } else { median.xor(sign) };
                        store::<V, STRIDE>(result, at.advanced(&rows, index).dst, 0);
                    }
                    (*args.prefetcher).tick(4 * SHARING);
                }
            }
        }
    }
}

/// The 5x5 median filter. Its rows are sorted once and merged. Two windows above each other have four in common, and of
/// those 20 cells only the middle six can be the median of either.
///
/// # Safety
/// As for [`by_taps`] with a stride of 1, and [`is_square`] holds. `row` is the first five taps.
#[cfg_attr(not(unoptimized), inline(always))]
unsafe fn square_of_five<K: Bits, V: Vector<Lane = K>>(args: &StencilArgs, row: [Tap; 5]) {
    let StencilArgs { at, planes, rows, run, .. } = *args;
    let nans = size_of::<K>() > 1 && args.setting.query.nans;
    let sign = args.setting.query.sign();
    for plane in 0..planes.len {
        for first in (0..rows.len).step_by(SHARING) {
            let at = at.advanced(&planes, plane).advanced(&rows, first.min(rows.len - SHARING));
            for x in (0..run.len).step_by(V::LANES) {
                let at = at.advanced(&run, x.min(run.len - V::LANES));
                // SAFETY: the rows and the vector were moved back until they fit, and their taps reach four rows more.
                unsafe {
                    let sign = V::splat(sign);
                    let mut lines = [[sign; 5]; SHARING + 4];
                    for index in 0..SHARING + 4 {
                        for tap in 0..5 {
                            let src = at.advanced(&rows, index).src.wrapping_offset(row[tap].offset);
                            lines[index][tap] = V::load(src).xor(sign);
                        }
                        lines[index] = sorted(lines[index]);
                    }
                    let of_all: [V; 10] = merged(lines[3], lines[4]);
                    for pair in 0..2 {
                        let common: [V; 20] = merged(of_all, merged(lines[4 * pair + 1], lines[4 * pair + 2]));
                        for window in 0..2 {
                            let own = lines[2 * pair + 5 * window];
                            let mut median = common[12];
                            for tap in 0..5 {
                                median = median.min(common[11 - tap].max(own[tap]));
                            }
                            let result =
                                if nans { unless_nan(median, common[19].max(own[4])) } else { median.xor(sign) };
                            result.store(at.advanced(&rows, 2 * pair + window).dst);
                        }
                    }
                    (*args.prefetcher).tick(8 * SHARING);
                }
            }
        }
    }
}

/// A quantile bit by bit, from the highest, by counting the taps that reach a guess.
struct Bisect<K>(PhantomData<K>);

impl<K: Bits> TapReducer for Bisect<K> {
    type Lane = K;

    #[inline(always)]
    unsafe fn reduce<V: Vector<Lane = K>, const U: usize, const STRIDE: usize>(
        at: Cursor,
        _: &Loop,
        taps: &[Tap],
        setting: &Setting,
    ) -> bool {
        let query = setting.query;
        let mut room = [const { MaybeUninit::<V>::uninit() }; MAX_COUNTED];
        // SAFETY: the caller vouches for a vector at each tap and at the output, and each tap's is written to `room`.
        unsafe {
            // Each round reads them again, which is faster from here: aligned, and with no two in one set of the cache.
            let sign = V::splat(query.sign());
            for (key, tap) in room[..taps.len()].iter_mut().zip(taps) {
                key.write(load::<V, STRIDE>(at.src.offset(tap.offset), 0).xor(sign));
            }
            let keys = std::slice::from_raw_parts(room.as_ptr().cast::<V>(), taps.len());
            let lowest = V::splat(K::LOWEST);
            let splat = |number: usize| K::truncate(number as i128);
            // How many keys reach the wanted one.
            let mut needed = V::splat(splat(keys.len() - setting.constant as usize));
            let mut valid = V::splat(splat(keys.len()));
            let mut highest = lowest;
            for &key in keys.iter().take_while(|_| query.masked || query.nans) {
                (valid, highest) = (valid.sub(key.same(lowest).and(V::splat(splat(1)))), highest.max(key));
            }
            for count in (1..keys.len()).take_while(|_| query.masked) {
                needed = choose(valid.same(V::splat(splat(count))), V::splat(splat(count - query.rank(count))), needed);
            }
            let mut median = lowest;
            for bit in (0..8 * size_of::<K>()).rev() {
                let guess = median.xor(V::splat(K::truncate(1 << bit)));
                let mut count = V::splat(K::ZERO);
                for &key in keys {
                    count = count.sub(at_least(key, guess));
                }
                median = choose(at_least(count, needed), guess, median);
            }
            store::<V, STRIDE>(if query.nans { unless_nan(median, highest) } else { median.xor(sign) }, at.dst, 0);
        }
        true
    }
}

/// The mode: each tap counts its equals among those after it, so the first of a kind has them all.
struct Vote<K>(PhantomData<K>);

impl<K: Bits> TapReducer for Vote<K> {
    type Lane = K;

    #[inline(always)]
    unsafe fn reduce<V: Vector<Lane = K>, const U: usize, const STRIDE: usize>(
        at: Cursor,
        _: &Loop,
        taps: &[Tap],
        setting: &Setting,
    ) -> bool {
        // SAFETY: the caller vouches for a vector at each tap and at the output.
        unsafe {
            let lowest = V::splat(K::LOWEST);
            let zero = V::splat(K::ZERO);
            let one = V::splat(K::truncate(1));
            let query = setting.query;
            let sign = V::splat(query.sign());
            let mut mode = lowest;
            let mut most = zero;
            for (place, tap) in taps.iter().enumerate() {
                let key = load::<V, STRIDE>(at.src.offset(tap.offset), 0);
                let mut votes = one;
                for later in &taps[place + 1..] {
                    votes = votes.sub(key.same(load::<V, STRIDE>(at.src.offset(later.offset), 0)));
                }
                if query.masked {
                    votes = choose(key.same(lowest), zero, votes);
                }
                let key = key.xor(sign);
                let record = most.max(votes);
                mode = choose(record.same(most), choose(record.same(votes), mode.min(key), mode), key);
                most = record;
            }
            store::<V, STRIDE>(mode.xor(sign), at.dst, 0);
        }
        true
    }
}
