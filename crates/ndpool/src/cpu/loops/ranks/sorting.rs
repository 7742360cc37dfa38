//! Sorts the keys of a plane once, for the loops whose windows overlap much.

use super::planes::{KEY_CYCLES, RanksArgs, each_comb, sort};
use super::sides::Comb;
use crate::array::PerAxis;
use crate::cpu::numbers::order::Bits;
use crate::cpu::reducers::query::least_nan;
use crate::cpu::threads::Checkpoint;
use std::mem::MaybeUninit;
use std::ops::Range;

/// For a cell, by the bytes of its key.
pub(crate) fn sorting_cycles(size: usize) -> f32 {
    6.0 + 4.0 * size.min(3) as f32
}

/// Fewer keys than this are compared, and more are counted a digit at a time.
const FEWEST_COUNTED: usize = 200;
/// The most bits of a digit, and the most digits. Keys that are alike in all of those are then compared.
const DIGIT_BITS: u32 = 11;
const DIGITS: u32 = 3;

/// A kernel's room, from which it takes lists.
pub(crate) struct Room<'a>(&'a mut [MaybeUninit<u8>]);

impl<'a> Room<'a> {
    /// # Safety
    /// The arguments' room outlives this, and nothing else uses it meanwhile.
    pub unsafe fn of(args: &RanksArgs) -> Self {
        // SAFETY: the caller vouches for it.
        Self(unsafe { &mut *(args.room as *mut [MaybeUninit<u8>]) })
    }

    /// What a list takes of it.
    pub const fn bytes(len: usize, size: usize) -> usize {
        len.saturating_mul(size).saturating_add(128)
    }

    /// A list that starts on a cache line.
    pub fn reserve<T>(&mut self, len: usize) -> &'a mut [MaybeUninit<T>] {
        let skipped = self.0.as_ptr().addr().wrapping_neg() % 64;
        let own = self.0.split_off_mut(..skipped + len * size_of::<T>()).expect("a plane would overrun its room");
        // SAFETY: those bytes are aligned, and need hold no value.
        unsafe { std::slice::from_raw_parts_mut(own[skipped..].as_mut_ptr().cast(), len) }
    }

    pub fn take<T: Copy>(&mut self, len: usize, value: T) -> &'a mut [T] {
        let list = self.reserve(len);
        list.fill(MaybeUninit::new(value));
        // SAFETY: each has just been written.
        unsafe { written(list) }
    }
}

/// # Safety
/// Each item has been written.
unsafe fn written<T>(list: &mut [MaybeUninit<T>]) -> &mut [T] {
    // SAFETY: the caller vouches for the items.
    unsafe { &mut *(std::ptr::from_mut(list) as *mut [T]) }
}

/// The keys of a plane, row-major, and their order.
pub(crate) struct Sorted<'a, K> {
    pub keys: &'a [K],
    /// Their positions. Of equal keys the first comes first.
    pub order: &'a mut [u64],
    /// The part of that between the masked cells and the NaNs.
    pub numbers: Range<usize>,
}

/// The bytes of room that sorting takes.
pub(crate) fn sorting_room(cells: usize, size: usize) -> usize {
    Room::bytes(cells, size).saturating_add(Room::bytes(cells, 2 * size_of::<u64>()))
}

impl<'a, K: Bits> Sorted<'a, K> {
    /// # Safety
    /// The conditions of [`RanksArgs`], and nothing else uses its checkpoint meanwhile.
    pub unsafe fn new(args: &RanksArgs, room: &mut Room<'a>) -> Self {
        // SAFETY: the caller vouches for the pointers.
        let (sides, checkpoint) = unsafe { (&*args.sides, &mut *args.checkpoint) };
        let whole: PerAxis<Comb> = sides.iter().map(|side| (0, side.cells.len(), side.src)).collect();
        let cells = sides.iter().map(|side| side.cells.len()).product();
        assert!(u32::try_from(cells).is_ok(), "a plane has too many cells to number");
        let keys = room.reserve::<K>(cells);
        let mut rest = &mut *keys;
        each_comb(&whole, 0, checkpoint, &mut |(first, len, step)| {
            let row = rest.split_off_mut(..len).expect("the combs have so many cells");
            // SAFETY: the combs name the plane's cells.
            unsafe {
                let src = args.src.cast::<K>().offset(first);
                match step {
                    1 => src.copy_to_nonoverlapping(row.as_mut_ptr().cast(), len),
                    _ => (0..).zip(row).for_each(|(at, key)| _ = key.write(*src.offset(at * step))),
                }
            }
        });
        assert!(rest.is_empty());
        // SAFETY: none is left.
        let keys = unsafe { written(keys) };
        let order = sort_positions(keys, room.reserve(2 * cells), checkpoint);
        let masked = order.partition_point(|&at| args.query.masked && keys[at as usize] == K::LOWEST);
        let numbers = order.partition_point(|&at| !args.query.nans || keys[at as usize] < least_nan());
        Self { keys, order, numbers: masked..numbers }
    }
}

/// The positions of the keys, in the order of those. `room` is twice as long.
///
/// Plain integers sort fastest, so each position goes below as many of its key's leading bits as fit.
fn sort_positions<'a, K: Bits>(
    keys: &[K],
    room: &'a mut [MaybeUninit<u64>],
    checkpoint: &mut Checkpoint,
) -> &'a mut [u64] {
    // The lowest key may stand for masked cells, and would make wide ones look close together.
    let least = match size_of::<K>() {
        1 => K::LOWEST,
        _ => keys.iter().map(|&key| key.minus(K::truncate(1))).fold(K::HIGHEST, K::min),
    };
    let highest = keys.iter().copied().fold(K::LOWEST, K::max);
    let least = least.min(highest);
    let distance = |key: K| (key.max(least).into() as u128).wrapping_sub(least.into() as u128);
    let bits = (distance(highest) | 1).ilog2() + 1;
    let low = (keys.len() | 1).ilog2() + 1;
    let kept = bits.min(u64::BITS - low).min(DIGITS * DIGIT_BITS);
    let (items, spare) = room.split_at_mut(keys.len());
    for ((item, &key), position) in items.iter_mut().zip(keys).zip(0..) {
        let leading = if size_of::<K>() > 4 { distance(key) >> (bits - kept) } else { distance(key) } as u64;
        item.write(leading << low | position);
    }
    // SAFETY: there is a key for each.
    let order = sort_items(unsafe { written(items) }, spare, low..low + kept, checkpoint);
    let position = |item: u64| item & ((1 << low) - 1);
    for alike in order.chunk_by_mut(|a, b| a >> low == b >> low).take_while(|_| kept < bits) {
        if alike.len() > 1 {
            sort(alike, |&item| (keys[position(item) as usize], item));
        }
    }
    order.iter_mut().for_each(|item| *item = position(*item));
    order
}

/// Sorts items by their highest `bits`, where they are or in `spare`, which is as long.
fn sort_items<'a>(
    mut items: &'a mut [u64],
    mut spare: &'a mut [MaybeUninit<u64>],
    bits: Range<u32>,
    checkpoint: &mut Checkpoint,
) -> &'a mut [u64] {
    assert_eq!(items.len(), spare.len());
    if items.len() < FEWEST_COUNTED {
        items.sort_unstable();
        return items;
    }
    let most = DIGIT_BITS.min(items.len().ilog2() + 1);
    let width = (bits.len() as u32).div_ceil((bits.len() as u32).div_ceil(most));
    let mut starts = [MaybeUninit::uninit(); 1 << DIGIT_BITS];
    for shift in bits.step_by(width as usize) {
        let starts = &mut starts[..1 << width];
        starts.fill(MaybeUninit::new(0u32));
        // SAFETY: each has just been written.
        let starts = unsafe { written(starts) };
        let digit = |item: u64| (item >> shift) as usize & ((1 << width) - 1);
        // SAFETY: a digit has a start. Those share out all the places, which are each written once.
        unsafe {
            items.iter().for_each(|&item| *starts.get_unchecked_mut(digit(item)) += 1);
            starts.iter_mut().fold(0, |before, own| before + std::mem::replace(own, before));
            for batch in items.chunks(1 << 16) {
                checkpoint.pass(batch.len() * KEY_CYCLES);
                for &item in batch {
                    let start = starts.get_unchecked_mut(digit(item));
                    spare.get_unchecked_mut(*start as usize).write(item);
                    *start += 1;
                }
            }
            (items, spare) = (written(spare), &mut *(std::ptr::from_mut(items) as *mut [MaybeUninit<u64>]));
        }
    }
    items
}
