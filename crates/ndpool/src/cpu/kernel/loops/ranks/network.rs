//! Runs a sorting network that neighbouring windows share, with vectors that lie across them.
//!
//! ```text
//! for each vector of the run:
//!     slots = the cells of all the windows
//!     for each exchange: slots[low], slots[high] = min(slots[a], slots[b]), max(slots[a], slots[b])
//!     each window's result = its slot
//! ```

use super::query::{RankQuery, unless_nan};
use crate::cpu::kernel::cursor::Cursor;
use crate::cpu::kernel::numbers::order::Bits;
use crate::cpu::kernel::prefetch::Prefetcher;
use crate::cpu::simd::{Kernel, Preconditions, Vector};
use std::marker::PhantomData;

/// The vectors that each exchange is applied to, which share the cost of reading it.
pub(crate) const NETWORK_VECTORS: usize = 2;
/// The bytes of a slot, which has room for that many of the widest.
pub(crate) const SLOT_BYTES: usize = 64 * NETWORK_VECTORS;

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
    }
}

pub(crate) struct RunNetwork<K>(PhantomData<K>);

impl<K: Bits> Kernel for RunNetwork<K> {
    type Lane = K;
    type Args = NetworkArgs;

    #[inline(always)]
    unsafe fn run<V: Vector<Lane = K>>(args: &NetworkArgs) {
        let NetworkArgs { at, len, query, room, .. } = *args;
        let slot = |slot: Slot| room.wrapping_add(slot as usize).cast::<[V; NETWORK_VECTORS]>();
        // SAFETY: the last vectors are moved back until they fit in the run, and the rest is as the arguments state.
        unsafe {
            let (inputs, exchanges, sign) = (&*args.inputs, &*args.exchanges, V::splat(query.sign()));
            for first in (0..len).step_by(NETWORK_VECTORS * V::LANES) {
                let offset = |vector: usize| (first + vector * V::LANES).min(len - V::LANES) * size_of::<K>();
                for input in 0..inputs.len() {
                    for vector in 0..NETWORK_VECTORS {
                        let key = V::load(at.src.offset(inputs[input]).add(offset(vector))).xor(sign);
                        room.add(input * SLOT_BYTES).cast::<V>().add(vector).write(key);
                    }
                }
                for &[a, b, low, high] in exchanges {
                    let (a, b) = (slot(a).read(), slot(b).read());
                    let (mut lower, mut higher) = (a, b);
                    for vector in 0..NETWORK_VECTORS {
                        [lower[vector], higher[vector]] = a[vector].sorted(b[vector]);
                    }
                    slot(low).write(lower);
                    slot(high).write(higher);
                }
                let mut dst = at.dst;
                for &[result, highest] in &*args.results {
                    for vector in 0..NETWORK_VECTORS {
                        let [result, highest] = [(*slot(result))[vector], (*slot(highest))[vector]];
                        if query.nans { unless_nan(result, highest) } else { result.xor(sign) }
                            .store(dst.add(offset(vector)));
                    }
                    dst = dst.wrapping_offset(args.result_stride);
                }
                (*args.prefetcher).tick(inputs.len());
            }
        }
    }
}
