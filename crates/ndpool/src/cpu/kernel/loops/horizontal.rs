//! A batched horizontal reduction: of one contiguous window in each of many planes, as global pooling needs.
//!
//! ```text
//! for each plane:
//!     dst[plane] = reduce(src[plane][0..len])
//! ```
//!
//! Each plane comes down to one vector. Reducing those one by one would take a shuffle for each halving, so a vector's
//! worth of planes is halved together, and each shuffle serves two of them.

use super::folding::Combine;
use super::total::Total;
use super::van_herk::ScanArgs;
use crate::cpu::simd::{Kernel, Lane, Vector};
use std::marker::PhantomData;

/// The most vectors in a short window. It also bounds a float sum's error, since they are added in one chain.
pub(crate) const MAX_VECTORS: usize = 32;
/// A long window settles after this many, which leaves room under that bound for the roundings of settling.
const CHAIN: usize = MAX_VECTORS - 4;

/// It takes a scan's arguments but for the windows. Both `len` and the planes must fill a vector, and the monoid must
/// be one of floats, or be [idempotent](Combine::IDEMPOTENT).
///
/// The `LONG` form takes windows of any length and any number of planes, but only lanes of four bytes or more.
pub(crate) struct Horizontal<M, const LONG: bool>(PhantomData<M>);

impl<M: Combine, const LONG: bool> Kernel for Horizontal<M, LONG> {
    type Lane = M::Lane;
    type Args = ScanArgs;

    #[inline(always)]
    unsafe fn run<V: Vector<Lane = M::Lane>>(args: &ScanArgs) {
        let ScanArgs { at, planes, len, .. } = *args;
        let (size, blocks, whole) = (size_of::<M::Lane>(), V::LANES / V::BLOCK, len / V::LANES);
        // SAFETY: each group is moved back until it fits in the planes, or else repeats the last one. The last vector
        // of each plane is moved back too.
        unsafe {
            let (identity, prefetcher) = (V::splat(M::IDENTITY), &mut *args.prefetcher);
            // Above the identity in the lanes of the last vector that no other has had.
            let mut fresh = [M::IDENTITY; 64];
            fresh[V::LANES - len % V::LANES..V::LANES].fill(M::Lane::HIGHEST);
            let fresh = V::load(fresh.as_ptr().cast());
            for first in (0..planes.len).step_by(V::LANES) {
                let count = if LONG { V::LANES.min(planes.len - first) } else { V::LANES };
                let group = at.advanced(&planes, first.min(planes.len - count));
                let mut partial = [identity; 4];
                for (block, partial) in partial[..count.div_ceil(V::BLOCK)].iter_mut().enumerate() {
                    let (mut rows, first) = ([identity; 16], group.advanced(&planes, block * V::BLOCK));
                    let left = count - block * V::BLOCK;
                    let line = |row: usize| first.advanced(&planes, if LONG { row.min(left - 1) } else { row }).src;
                    for row in 0..V::BLOCK {
                        let last = V::load(line(row).add((len - V::LANES) * size));
                        rows[row] = if M::IDEMPOTENT { last } else { last.select(fresh.exceeds(identity), identity) };
                    }
                    let (mut total, mut chain) = (Total::<M, V, 4>::new(), 0..0);
                    loop {
                        chain = chain.end..if LONG { whole.min(chain.end + CHAIN) } else { whole };
                        for index in chain.clone() {
                            for row in 0..V::BLOCK {
                                rows[row] = M::combine(rows[row], V::load(line(row).add(index * V::BYTES)));
                            }
                        }
                        prefetcher.tick(V::BLOCK * (chain.len() + 1));
                        if chain.end == whole {
                            break;
                        }
                        for row in 0..V::BLOCK {
                            total.add(row, std::mem::replace(&mut rows[row], identity));
                        }
                        total.settle();
                    }
                    if LONG {
                        for row in 0..V::BLOCK {
                            rows[row] = M::combine(total.value(row), rows[row]);
                        }
                    }
                    for round in (0..V::BLOCK.ilog2()).rev() {
                        for row in 0..1 << round {
                            let [low, high] = rows[row].zip(rows[row + (1 << round)]);
                            rows[row] = M::combine(low, high);
                        }
                    }
                    *partial = rows[0];
                }
                // Every block of a partial vector has a part of the same few planes.
                let mut results = V::load_blocks(partial.as_ptr().cast(), V::BYTES as isize);
                for block in 1..blocks {
                    results = M::combine(
                        results,
                        V::load_blocks(partial.as_ptr().cast::<u8>().add(16 * block), V::BYTES as isize),
                    );
                }
                if planes.dst == size as isize && count == V::LANES {
                    results.store(group.dst);
                } else {
                    let lanes = (&raw const results).cast::<M::Lane>();
                    (0..count)
                        .for_each(|lane| group.advanced(&planes, lane).dst.cast::<M::Lane>().write(*lanes.add(lane)));
                }
            }
        }
    }
}
