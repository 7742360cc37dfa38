//! The stencil of a quantile of few floats. It compares them as they are, since making keys would take as long as the network does.

use super::compiled::{Order, middle_and_highest};
use super::median::{SHARING, is_square};
use crate::cpu::loops::stencil::kernel::{StencilArgs, Tap, TapReducer, load, store, walk};
use crate::cpu::reducers::folding::Setting;
use crate::cpu::simd::{Kernel, Lane, Vector};
use crate::cpu::tile::cursor::{Cursor, Loop};
use std::marker::PhantomData;
use std::mem::MaybeUninit;

/// The slots of its largest network.
pub(crate) const MAX_FLOATS: usize = 9;

/// How many windows [`line_of_nine`] takes at once. Of too few, it would wait for its own stores.
const LONGEST_LINE: usize = 256;
const SHORTEST_LINE: usize = 64;

/// No cell is masked, and the query fits the network.
pub(crate) struct FloatMedian<F>(PhantomData<F>);

impl<F: Lane> Kernel for FloatMedian<F> {
    type Lane = F;
    type Args = StencilArgs;

    #[inline(always)]
    unsafe fn run<V: Vector<Lane = F>>(args: &StencilArgs) {
        // SAFETY: the caller vouches for the pointer.
        let (query, taps) = (args.setting.query, unsafe { &*args.taps });
        assert!(query.network_keys(taps.len()) <= MAX_FLOATS);
        let args =
            &StencilArgs { setting: Setting { constant: query.rank(taps.len()) as i64, ..args.setting }, ..*args };
        let is_strided = V::LANES > 1 && args.run.src != size_of::<F>() as isize;
        let are_few = query.network_keys(taps.len()) <= 5;
        // SAFETY: every arm walks the run of `args` at its stride, and one lane takes any.
        unsafe {
            if are_few && is_strided {
                walk::<Sort<F, 5>, V, 1, 2>(args, taps)
            } else if are_few {
                walk::<Sort<F, 5>, V, 1, 1>(args, taps)
            } else if is_strided {
                walk::<Sort<F, MAX_FLOATS>, V, 1, 2>(args, taps)
            } else if V::LANES > 1 && is_square(args, 3) {
                square_of_three::<F, V>(args, taps)
            } else if const { V::UNROLLS && V::BYTES <= 32 } && args.run.len >= SHORTEST_LINE && is_line::<F>(taps) {
                line_of_nine::<F, V>(args, taps)
            } else if let (true, Ok(all)) = (V::UNROLLS, <[Tap; MAX_FLOATS]>::try_from(taps)) {
                walk::<Sort<F, MAX_FLOATS>, V, 1, 1>(args, &all)
            } else {
                walk::<Sort<F, MAX_FLOATS>, V, 1, 1>(args, taps)
            }
        }
    }
}

/// The middle of `N` floats, an odd number.
struct Sort<F, const N: usize>(PhantomData<F>);

impl<F: Lane, const N: usize> TapReducer for Sort<F, N> {
    type Lane = F;

    #[inline(always)]
    unsafe fn reduce<V: Vector<Lane = F>, const U: usize, const STRIDE: usize>(
        at: Cursor,
        _: &Loop,
        taps: &[Tap],
        setting: &Setting,
    ) -> bool {
        // SAFETY: the caller vouches for a vector at each tap and at the output.
        unsafe {
            let (mut cells, mut sum) = ([V::splat(F::ZERO); N], V::splat(F::ZERO));
            for slot in 0..N {
                cells[slot] = if let Some(tap) = taps.get(slot) {
                    let cell = load::<V, STRIDE>(at.src.offset(tap.offset), 0);
                    sum = sum.add(cell);
                    cell
                } else {
                    // Infinities put the wanted cell in the middle.
                    let below = slot + (setting.constant as usize) < N / 2 + taps.len();
                    V::splat(if below { F::LOWEST } else { F::HIGHEST })
                };
            }
            let [mut result, _] = middle_and_highest(cells);
            if V::any(sum.is_nan()) {
                result = with_nans::<V, STRIDE>(result, at, taps);
            }
            store::<V, STRIDE>(result, at.dst, 0);
        }
        true
    }
}

/// A result, unless some tap is a NaN. A sum of the taps tells more cheaply when none is.
///
/// # Safety
/// There is a vector at each tap.
#[inline(always)]
unsafe fn with_nans<V: Vector, const STRIDE: usize>(mut result: V, at: Cursor, taps: &[Tap]) -> V {
    for tap in taps {
        // SAFETY: the caller vouches for it.
        let cell = unsafe { load::<V, STRIDE>(at.src.offset(tap.offset), 0) };
        result = cell.select(cell.is_nan(), result);
    }
    result
}

/// As [that of keys](super::median).
///
/// # Safety
/// As for [`Kernel::run`] with a stride of 1, and [`is_square`] holds.
#[inline(always)]
unsafe fn square_of_three<F: Lane, V: Vector<Lane = F>>(args: &StencilArgs, taps: &[Tap]) {
    let StencilArgs { at, planes, rows, run, .. } = *args;
    let offsets = [taps[0].offset, taps[1].offset, taps[2].offset];
    for plane in 0..planes.len {
        for first in (0..rows.len).step_by(SHARING) {
            let at = at.advanced(&planes, plane).advanced(&rows, first.min(rows.len - SHARING));
            for x in (0..run.len).step_by(V::LANES) {
                let at = at.advanced(&run, x.min(run.len - V::LANES));
                // SAFETY: the rows and the vector were moved back until they fit, and their taps reach two rows more.
                unsafe {
                    let mut sum = V::splat(F::ZERO);
                    let mut lines = [[sum; 3]; SHARING + 2];
                    for index in 0..SHARING + 2 {
                        let line = &mut lines[index];
                        for tap in 0..3 {
                            line[tap] = V::load(at.advanced(&rows, index).src.wrapping_offset(offsets[tap]));
                        }
                        sum = sum.add(line[0].add(line[1]).add(line[2]));
                        *line = Order::<false>::sorted(*line);
                    }
                    for index in 0..SHARING {
                        let own = [lines[index | 1], lines[(index | 1) + 1], lines[index + 2 * (index & 1)]];
                        Order::<false>::median(own).store(at.advanced(&rows, index).dst);
                    }
                    for index in 0..if V::any(sum.is_nan()) { SHARING } else { 0 } {
                        let at = at.advanced(&rows, index);
                        with_nans::<V, 1>(V::load(at.dst), at, taps).store(at.dst);
                    }
                    (*args.prefetcher).tick(4 * SHARING);
                }
            }
        }
    }
}

/// Whether the taps are nine cells in a row.
#[inline(always)]
fn is_line<F>(taps: &[Tap]) -> bool {
    taps.len() == 9 && taps.windows(2).all(|pair| pair[0].offset + size_of::<F>() as isize == pair[1].offset)
}

/// The rolling median of nine. Each three neighbours are sorted once, and serve three windows as a line of a square would.
/// Vectors of 64 bytes gain nothing, since nearly each load of a sorted line would cross a cache line.
///
/// # Safety
/// As for [`Kernel::run`] with a stride of 1, and [`is_line`] holds.
#[inline(always)]
unsafe fn line_of_nine<F: Lane, V: Vector<Lane = F>>(args: &StencilArgs, taps: &[Tap]) {
    let StencilArgs { at, planes, rows, run, .. } = *args;
    let mut room = MaybeUninit::<[[F; LONGEST_LINE + 8]; 3]>::uninit();
    let room = room.as_mut_ptr().cast::<F>();
    let sorted = |rank: usize, x: usize| room.wrapping_add(rank * (LONGEST_LINE + 8) + x).cast::<u8>();
    for (plane, row) in (0..planes.len).flat_map(|plane| (0..rows.len).map(move |row| (plane, row))) {
        for first in (0..run.len).step_by(LONGEST_LINE) {
            let first = first.min(run.len - V::LANES);
            let len = LONGEST_LINE.min(run.len - first);
            let at = at.advanced(&planes, plane).advanced(&rows, row).advanced(&run, first);
            let vectors = |len: usize| (0..len).step_by(V::LANES).map(move |x| x.min(len - V::LANES));
            // SAFETY: each last vector is moved back until it fits. The windows reach six more triples, which are all written.
            unsafe {
                let cells = at.src.offset(taps[0].offset).cast::<F>();
                let mut sum = V::splat(F::ZERO);
                for x in vectors(len + 6) {
                    let mut line = [sum; 3];
                    for tap in 0..3 {
                        line[tap] = V::load(cells.add(x + tap).cast());
                    }
                    sum = sum.add(line[0].add(line[2]));
                    let line = Order::<false>::sorted(line);
                    for rank in 0..3 {
                        line[rank].store(sorted(rank, x));
                    }
                }
                for x in vectors(len) {
                    let mut lines = [[sum; 3]; 3];
                    for tap in 0..9 {
                        lines[tap / 3][tap % 3] = V::load(sorted(tap % 3, x + tap / 3 * 3));
                    }
                    Order::<false>::median(lines).store(at.dst.add(x * size_of::<F>()));
                    (*args.prefetcher).tick(4);
                }
                for x in vectors(len).take(if V::any(sum.is_nan()) { len } else { 0 }) {
                    let at = at.advanced(&run, x);
                    with_nans::<V, 1>(V::load(at.dst), at, taps).store(at.dst);
                }
            }
        }
    }
}
