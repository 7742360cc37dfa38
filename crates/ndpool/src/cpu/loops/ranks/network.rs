//! Runs a sorting network that neighbouring windows share, with vectors that lie across them.
//!
//! ```text
//! for each vector of the run:
//!     slots = the cells of all the windows
//!     for each exchange: slots[low], slots[high] = min(slots[a], slots[b]), max(slots[a], slots[b])
//!     each window's result = its slot
//! ```

use crate::cpu::bounds::Reach;
use crate::cpu::numbers::order::Bits;
use crate::cpu::reducers::query::{RankQuery, unless_nan};
use crate::cpu::simd::{Kernel, Preconditions, Vector};
use crate::cpu::tile::cursor::Cursor;
use crate::cpu::tile::prefetch::Prefetcher;
use std::marker::PhantomData;

/// The bytes of a slot. It holds two or four vectors, which share the cost of reading an exchange.
pub(crate) const SLOT_BYTES: usize = 128;

/// Where a slot starts, in bytes.
pub(crate) type Slot = u32;

/// Valid if `len` fills a vector, and that many keys are contiguous at each input and at each result. The room is
/// aligned for any vector, and has every slot that is named. A slot is read only after it is written.
pub(crate) struct NetworkArgs {
    pub at: Cursor,
    pub len: usize,
    /// In bytes from the cursor. They go into the first slots.
    pub inputs: *const [isize],
    /// Two slots to read, and those for the lower and the higher key.
    pub exchanges: *const [[Slot; 4]],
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
        let (inputs, exchanges, results) = unsafe { (&*self.inputs, &*self.exchanges, &*self.results) };
        inputs.iter().for_each(|&offset| Reach::of(self.at.src).moved(offset).assert_granted("a network's input"));
        Reach::of(self.at.dst).along(results.len(), self.result_stride).assert_granted("a network's result");
        let last_slot =
            exchanges.iter().flatten().max().map_or(0, |&slot| slot as usize).max((inputs.len() - 1) * SLOT_BYTES);
        Reach::of(self.room).along(last_slot + SLOT_BYTES, 1).assert_granted("a network's slots");
    }
}

pub(crate) struct RunNetwork<K>(PhantomData<K>);

impl<K: Bits> Kernel for RunNetwork<K> {
    type Lane = K;
    type Args = NetworkArgs;

    #[inline(always)]
    unsafe fn run<V: Vector<Lane = K>>(args: &NetworkArgs) {
        let mut done = 0;
        while done < args.len {
            let takes_four = const { 4 * V::BYTES <= SLOT_BYTES } && args.len - done > 2 * V::LANES;
            // SAFETY: the caller vouches for the arguments.
            done += unsafe { if takes_four { apply::<K, V, 4>(args, done) } else { apply::<K, V, 2>(args, done) } };
        }
    }
}

/// Runs the network on `N` vectors from the key `first` on, and returns how many keys those are.
///
/// # Safety
/// As for [`Kernel::run`].
#[inline(always)]
unsafe fn apply<K: Bits, V: Vector<Lane = K>, const N: usize>(args: &NetworkArgs, first: usize) -> usize {
    assert!(N * V::BYTES <= SLOT_BYTES);
    let NetworkArgs { at, len, query, room, .. } = *args;
    let slot = |slot: Slot| room.wrapping_add(slot as usize).cast::<[V; N]>();
    // SAFETY: the last vectors are moved back until they fit in the run, and the rest is as the arguments state.
    unsafe {
        let inputs = &*args.inputs;
        let exchanges = &*args.exchanges;
        let sign = V::splat(query.sign());
        let offset = |vector: usize| (first + vector * V::LANES).min(len - V::LANES) * size_of::<K>();
        for input in 0..inputs.len() {
            for vector in 0..N {
                let key = V::load(at.src.offset(inputs[input]).add(offset(vector))).xor(sign);
                room.add(input * SLOT_BYTES).cast::<V>().add(vector).write(key);
            }
        }
        for &[a, b, low, high] in exchanges {
            let a = slot(a).read();
            let b = slot(b).read();
            let mut lower = a;
            let mut higher = b;
            for vector in 0..N {
                [lower[vector], higher[vector]] = a[vector].sorted(b[vector]);
            }
            slot(low).write(lower);
            slot(high).write(higher);
        }
        let mut dst = at.dst;
        for &[result, highest] in &*args.results {
            for vector in 0..N {
                let [result, highest] = [(*slot(result))[vector], (*slot(highest))[vector]];
                if query.nans { unless_nan(result, highest) } else { result.xor(sign) }.store(dst.add(offset(vector)));
            }
            dst = dst.wrapping_offset(args.result_stride);
        }
        (*args.prefetcher).tick(inputs.len() * N / 2);
    }
    N * V::LANES
}
