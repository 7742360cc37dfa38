//! Stencils that find the median or the mode of their taps, with a window in each lane and no branch on the data.
//!
//! Their constant is a [`Question`].

use super::keys::{Question, least_nan};
use super::order::Bits;
use super::stencil::{Setting, StencilArgs, Tap, TapReducer, load, store, walk};
use super::{Cursor, Loop};
use crate::simd::{Kernel, Vector};
use std::marker::PhantomData;

/// The most taps of a sorting network. It must fit in registers to be worth having.
pub(crate) const MAX_SORTED: usize = 27;
/// The most taps that the narrowest lane can count.
pub(crate) const MAX_COUNTED: usize = 255;

pub(crate) struct Middle<K>(PhantomData<K>);

impl<K: Bits> Kernel for Middle<K> {
    type Lane = K;
    type Args = StencilArgs;

    #[inline(always)]
    unsafe fn run<V: Vector<Lane = K>>(args: &StencilArgs) {
        // SAFETY: passed on.
        unsafe {
            if V::LANES > 1 && args.run.from != size_of::<K>() as isize {
                by_taps::<K, V, 2>(args)
            } else {
                by_taps::<K, V, 1>(args)
            }
        }
    }
}

#[inline(always)]
unsafe fn by_taps<K: Bits, V: Vector<Lane = K>, const STEP: usize>(args: &StencilArgs) {
    // SAFETY: passed on.
    unsafe {
        match (Question::from_bits(args.setting.constant).mode, &*args.taps) {
            (true, &[a, b, c, d]) => walk::<Vote<K>, V, 1, STEP>(args, &[a, b, c, d]),
            (true, taps) => walk::<Vote<K>, V, 1, STEP>(args, taps),
            (_, taps) if taps.len() <= 5 => walk::<Sort<K, 5>, V, 1, STEP>(args, taps),
            (_, taps) if taps.len() <= 9 => walk::<Sort<K, 9>, V, 1, STEP>(args, taps),
            (_, taps) if taps.len() <= MAX_SORTED => walk::<Sort<K, MAX_SORTED>, V, 1, STEP>(args, taps),
            (_, taps) if V::LANES == 1 => walk::<Bisect<K>, V, 1, STEP>(args, taps),
            (_, taps) => walk::<Bisect<K>, V, 4, STEP>(args, taps),
        }
    }
}

/// `a` where the mask is all ones, and else `b`.
#[inline(always)]
fn choose<V: Vector>(mask: V, a: V, b: V) -> V {
    b.xor(a.xor(b).and(mask))
}

/// All ones where `a >= b`.
#[inline(always)]
fn at_least<V: Vector>(a: V, b: V) -> V {
    a.max(b).same(a)
}

/// The median, unless the highest key is a NaN.
#[inline(always)]
fn unless_nan<V: Vector<Lane: Bits>>(median: V, highest: V) -> V {
    // SAFETY: there is a vector already.
    choose(at_least(highest, unsafe { V::splat(least_nan()) }), highest, median)
}

/// The exchanges that sort `slots` keys by Batcher's method, and how many there are.
const fn network(slots: usize) -> ([[usize; 2]; 160], usize) {
    let (mut pairs, mut len, mut half) = ([[0; 2]; 160], 0, slots.next_power_of_two() / 2);
    while half > 0 {
        let (mut reach, mut side, mut gap) = (slots.next_power_of_two() / 2, 0, half);
        while gap > 0 {
            let mut low = 0;
            while low + gap < slots {
                if low & half == side {
                    (pairs[len], len) = ([low, low + gap], len + 1);
                }
                low += 1;
            }
            (gap, reach, side) = (reach - half, reach / 2, half);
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

/// The median of up to `N` taps, an odd number, by a sorting network. The compiler drops what the middle does not need.
///
/// Missing taps and holes become the lowest and the highest key in turn, which leaves the median in the middle.
struct Sort<K, const N: usize>(PhantomData<K>);

impl<K, const N: usize> Sort<K, N> {
    const NETWORK: ([[usize; 2]; 160], usize) = network(N);
}

impl<K: Bits, const N: usize> TapReducer for Sort<K, N> {
    type Lane = K;

    #[inline(always)]
    unsafe fn reduce<V: Vector<Lane = K>, const U: usize, const STEP: usize>(
        at: Cursor,
        _: &Loop,
        taps: &[Tap],
        setting: &Setting,
    ) -> bool {
        let question = Question::from_bits(setting.constant);
        // SAFETY: the caller vouches for a vector at each tap and at the output.
        unsafe {
            // Bytes are never floats, and have no key to spare.
            let [holes, nans] = [question.holes, question.nans].map(|flag| flag && size_of::<K>() > 1);
            let end =
                |turn: usize| V::splat(if turn % 2 == usize::from(question.upper) { K::LOWEST } else { K::HIGHEST });
            let lowest = V::splat(K::LOWEST);
            let (mut keys, mut highest) = ([lowest; N], lowest);
            unrolled!(TAP in [0 1 2] {
                if const { TAP < N } {
                    if let Some(tap) = taps.get(TAP) {
                        keys[TAP % N] = load::<V, STEP>(at.from.offset(tap.offset), 0);
                        highest = highest.max(keys[TAP % N]);
                    } else if !holes {
                        keys[TAP % N] = end(N - 1 - TAP % N);
                    }
                }
            });
            if holes {
                let mut filler = end(0);
                for key in &mut keys {
                    let hole = key.same(lowest);
                    (*key, filler) = (choose(hole, filler, *key), filler.xor(hole));
                }
            }
            unrolled!(PAIR in [0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15] {
                if const { PAIR < Self::NETWORK.1 } {
                    let [low, high] = const { Self::NETWORK.0[PAIR] };
                    (keys[low], keys[high]) = (keys[low].min(keys[high]), keys[low].max(keys[high]));
                }
            });
            store::<V, STEP>(if nans { unless_nan(keys[N / 2], highest) } else { keys[N / 2] }, at.to, 0);
        }
        true
    }
}

/// The median bit by bit, from the highest, by counting the taps that reach a guess.
struct Bisect<K>(PhantomData<K>);

impl<K: Bits> TapReducer for Bisect<K> {
    type Lane = K;

    #[inline(always)]
    unsafe fn reduce<V: Vector<Lane = K>, const U: usize, const STEP: usize>(
        at: Cursor,
        _: &Loop,
        taps: &[Tap],
        setting: &Setting,
    ) -> bool {
        let question = Question::from_bits(setting.constant);
        // SAFETY: the caller vouches for `U` vectors at each tap and at the output.
        unsafe {
            let (lowest, zero) = (V::splat(K::LOWEST), V::splat(K::ZERO));
            // How many keys reach the median. Every other hole makes that one fewer.
            let mut needed = [V::splat(K::truncate((taps.len() - question.place(taps.len())) as i128)); U];
            let mut due = [V::splat(K::truncate((taps.len() % 2 == usize::from(question.upper)).into())); U];
            let mut highest = [lowest; U];
            for tap in taps.iter().take_while(|_| question.holes || question.nans) {
                for index in 0..U {
                    let key = load::<V, STEP>(at.from.offset(tap.offset), index);
                    let hole = key.same(lowest).and(V::splat(K::truncate(question.holes.into())));
                    (needed[index], due[index]) = (needed[index].sub(hole.and(due[index])), due[index].xor(hole));
                    highest[index] = highest[index].max(key);
                }
            }
            let mut medians = [lowest; U];
            for bit in (0..8 * size_of::<K>()).rev() {
                let (mut guesses, mut counts) = (medians, [zero; U]);
                for guess in &mut guesses {
                    *guess = guess.xor(V::splat(K::truncate(1 << bit)));
                }
                for tap in taps {
                    for index in 0..U {
                        let key = load::<V, STEP>(at.from.offset(tap.offset), index);
                        counts[index] = counts[index].sub(at_least(key, guesses[index]));
                    }
                }
                for index in 0..U {
                    medians[index] = choose(at_least(counts[index], needed[index]), guesses[index], medians[index]);
                }
            }
            for index in 0..U {
                let median = if question.nans { unless_nan(medians[index], highest[index]) } else { medians[index] };
                store::<V, STEP>(median, at.to, index);
            }
        }
        true
    }
}

/// The mode: each tap counts its equals among those after it, so the first of a kind has them all.
struct Vote<K>(PhantomData<K>);

impl<K: Bits> TapReducer for Vote<K> {
    type Lane = K;

    #[inline(always)]
    unsafe fn reduce<V: Vector<Lane = K>, const U: usize, const STEP: usize>(
        at: Cursor,
        _: &Loop,
        taps: &[Tap],
        setting: &Setting,
    ) -> bool {
        // SAFETY: the caller vouches for a vector at each tap and at the output.
        unsafe {
            let (lowest, zero, one) = (V::splat(K::LOWEST), V::splat(K::ZERO), V::splat(K::truncate(1)));
            let (mut mode, mut most) = (lowest, zero);
            for (place, tap) in taps.iter().enumerate() {
                let (key, mut votes) = (load::<V, STEP>(at.from.offset(tap.offset), 0), one);
                for later in &taps[place + 1..] {
                    votes = votes.sub(key.same(load::<V, STEP>(at.from.offset(later.offset), 0)));
                }
                if Question::from_bits(setting.constant).holes {
                    votes = choose(key.same(lowest), zero, votes);
                }
                let record = most.max(votes);
                mode = choose(record.same(most), choose(record.same(votes), mode.min(key), mode), key);
                most = record;
            }
            store::<V, STEP>(mode, at.to, 0);
        }
        true
    }
}
