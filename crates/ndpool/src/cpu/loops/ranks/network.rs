//! Runs a sorting network that neighbouring windows share, with vectors that lie across them.
//!
//! ```text
//! for each vector of the run:
//!     slots = the cells of all the windows
//!     for each merge: slots[its results] = sorted(slots[its keys])
//!     each window's result = its slot
//! ```

use super::compiled::merged_alternating;
use crate::cpu::bounds::Reach;
use crate::cpu::numbers::order::Bits;
use crate::cpu::reducers::query::{Filler, RankQuery, unless_nan};
use crate::cpu::simd::{Kernel, Preconditions, Vector};
use crate::cpu::tile::cursor::Cursor;
use crate::cpu::tile::prefetch::Prefetcher;
use std::marker::PhantomData;

/// The bytes of a slot. Its vectors share the cost of starting a merge.
pub(crate) const SLOT_BYTES: usize = 128;

/// How many vectors of so many bytes a slot holds.
pub(crate) const fn slot_vectors(bytes: usize) -> usize {
    if 4 * bytes <= SLOT_BYTES { 4 } else { SLOT_BYTES / bytes }
}

/// The most keys of a merge. They stay in registers meanwhile, since stores limit this loop.
pub(crate) const MOST_MERGED: usize = 16;

/// Where a slot starts, in bytes.
pub(crate) type Slot = u32;

/// Merges of so many keys each, which come from two sorted lists in turn.
pub(crate) struct Merges {
    pub keys: usize,
    /// For each merge the slots of its keys, and then those that take them in order.
    pub slots: Vec<Slot>,
}

/// Valid if `len` fills a vector, and that many keys are contiguous at each input and at each result. The room is
/// aligned for any vector, and has every slot that is named. A slot is read only after it is written.
pub(crate) struct NetworkArgs {
    pub at: Cursor,
    pub len: usize,
    /// In bytes from the cursor. They go into the first slots.
    pub inputs: *const [isize],
    pub merges: *const [Merges],
    /// For each window, the slots of its result and of its highest key.
    pub results: *const [[Slot; 2]],
    pub result_stride: isize,
    pub query: RankQuery,
    pub room: *mut u8,
    pub prefetcher: *mut Prefetcher,
}

impl Preconditions for NetworkArgs {
    fn check(&self, lanes: usize) {
        assert!(self.len >= lanes && self.room.addr().is_multiple_of(64));
        // SAFETY: the lists outlive the call.
        let (inputs, merges, results) = unsafe { (&*self.inputs, &*self.merges, &*self.results) };
        inputs.iter().for_each(|&offset| Reach::of(self.at.src).moved(offset).assert_granted("a network's input"));
        Reach::of(self.at.dst).along(results.len(), self.result_stride).assert_granted("a network's result");
        let named = merges.iter().flat_map(|own| &own.slots).map(|&slot| slot as usize);
        let last_slot = named.fold((inputs.len() - 1) * SLOT_BYTES, usize::max);
        Reach::of(self.room).along(last_slot + SLOT_BYTES, 1).assert_granted("a network's slots");
    }
}

pub(crate) struct RunNetwork<K>(PhantomData<K>);

impl<K: Bits> Kernel for RunNetwork<K> {
    type Lane = K;
    type Args = NetworkArgs;

    #[inline(always)]
    unsafe fn run<V: Vector<Lane = K>>(args: &NetworkArgs) {
        let most = const { slot_vectors(V::BYTES) };
        for first in (0..args.len).step_by(most * V::LANES) {
            // SAFETY: the caller vouches for the arguments, and that many vectors fit in a slot.
            unsafe { apply::<K, V>(args, first, most.min((args.len - first).div_ceil(V::LANES))) }
        }
    }
}

/// Runs the network on some vectors, from the key `first` on.
///
/// # Safety
/// As for [`Kernel::run`], and they fit in a slot.
#[inline(always)]
unsafe fn apply<K: Bits, V: Vector<Lane = K>>(args: &NetworkArgs, first: usize, vectors: usize) {
    let NetworkArgs { at, len, query, room, .. } = *args;
    let slot = |slot: Slot| room.wrapping_add(slot as usize).cast::<V>();
    // SAFETY: the last vectors are moved back until they fit in the run, and the rest is as the arguments state.
    unsafe {
        let inputs = &*args.inputs;
        let sign = V::splat(query.sign());
        let offset = |vector: usize| (first + vector * V::LANES).min(len - V::LANES) * size_of::<K>();
        for input in 0..inputs.len() {
            for vector in 0..vectors {
                let key = V::load(at.src.offset(inputs[input]).add(offset(vector))).xor(sign);
                room.add(input * SLOT_BYTES).cast::<V>().add(vector).write(key);
            }
        }
        for vector in (0..vectors).take_while(|_| query.masked) {
            let mut filler = Filler::new(query, inputs.len());
            for input in 0..inputs.len() {
                filler.fill(&mut *room.add(input * SLOT_BYTES).cast::<V>().add(vector));
            }
        }
        for &Merges { keys, ref slots } in &*args.merges {
            macro_rules! by_keys {
                ($($keys:literal)*) => {
                    match keys {
                        $($keys => merge::<V, $keys>(slots, room, vectors),)*
                        _ => unreachable!("no merge has {keys} keys"),
                    }
                };
            }
            by_keys!(2 3 4 5 6 7 8 9 10 11 12 13 14 15 16)
        }
        let mut dst = at.dst;
        for &[result, highest] in &*args.results {
            for vector in 0..vectors {
                let [result, highest] = [*slot(result).add(vector), *slot(highest).add(vector)];
                if query.nans { unless_nan(result, highest) } else { result.xor(sign) }.store(dst.add(offset(vector)));
            }
            dst = dst.wrapping_offset(args.result_stride);
        }
        (*args.prefetcher).tick(inputs.len() * vectors / 2);
    }
}

/// Makes some merges of `N` keys.
///
/// # Safety
/// The room has their slots, and so many vectors have been written to each that is read.
#[inline(always)]
unsafe fn merge<V: Vector, const N: usize>(slots: &[Slot], room: *mut u8, vectors: usize) {
    let (merges, _) = slots.as_chunks::<N>().0.as_chunks();
    for &[sources, results] in merges {
        for vector in 0..vectors {
            let slot = |slot: Slot| room.wrapping_add(slot as usize).cast::<V>().wrapping_add(vector);
            // SAFETY: the caller vouches for the slots.
            unsafe {
                let mut keys = [*slot(sources[0]); N];
                for index in 1..N {
                    keys[index] = *slot(sources[index]);
                }
                let keys = merged_alternating(keys);
                for index in 0..N {
                    *slot(results[index]) = keys[index];
                }
            }
        }
    }
}
