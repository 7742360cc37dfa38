//! The quantiles of windows of stride 1 along one axis, with a window in each lane that is kept sorted.
//!
//! ```text
//! for each plane, for each vector, for each position, for each tap of the other axes:
//!     replace the key that leaves the sorted window by the one that enters
//! ```
//!
//! That takes one pass of minima and maxima over the window, with no branch on the data. Padding is the lowest key, as
//! masked cells are, so a rank counts on from those.

use super::query::{MAX_COUNTED, unless_nan};
use crate::cpu::kernel::loops::slide::{Slide, SlideArgs};
use crate::cpu::kernel::numbers::order::Bits;
use crate::cpu::simd::{Kernel, Lane, Vector};
use std::marker::PhantomData;
use std::mem::MaybeUninit;

/// A window has from one to [`MAX_COUNTED`] taps, and `len` fills a vector. A second result is laid out like the first.
pub(crate) struct Insertion<K>(PhantomData<K>);

impl<K: Bits> Kernel for Insertion<K> {
    type Lane = K;
    type Args = SlideArgs;

    #[inline(always)]
    unsafe fn run<V: Vector<Lane = K>>(args: &SlideArgs) {
        let (Slide { along, kernel, lead, cells }, query) = (args.slide, args.setting.query);
        // SAFETY: the arguments' taps and prefetcher outlive the call.
        let (taps, prefetcher) = unsafe { (&*args.taps, &mut *args.prefetcher) };
        let (keys, real) = (kernel * taps.len(), lead..lead + cells);
        // Where the wanted keys are, by how many are missing.
        let mut places = [[0u8; 2]; MAX_COUNTED + 1];
        for (missing, places) in places[..=keys].iter_mut().enumerate() {
            *places = query.ranks(keys - missing).map(|rank| (missing + rank).min(keys - 1) as u8);
        }
        let mut room = [const { MaybeUninit::<V>::uninit() }; MAX_COUNTED];
        // SAFETY: only real cells are loaded, and each vector is moved back until it fits in `len`. The window is
        // written before it is read. No more keys are missing than it has, and each place is one of its keys.
        unsafe {
            let (lowest, sign) = (V::splat(K::LOWEST), V::splat(query.sign()));
            for plane in 0..args.planes.len {
                for x in (0..args.len).step_by(V::LANES) {
                    let (at, x) = (args.at.advanced(&args.planes, plane), x.min(args.len - V::LANES) * size_of::<K>());
                    room[..keys].fill(MaybeUninit::new(lowest));
                    let window = std::slice::from_raw_parts_mut(room.as_mut_ptr().cast::<V>(), keys);
                    let mut missing = V::splat(K::truncate(keys as i128));
                    for position in lead..kernel - 1 + along.len {
                        for tap in taps {
                            let mut moving = [lowest; 2];
                            for (key, position) in moving.iter_mut().zip([position.wrapping_sub(kernel), position]) {
                                if real.contains(&position) {
                                    *key = V::load(at.advanced(&along, position - lead).src.offset(tap.offset).add(x))
                                        .xor(sign);
                                }
                            }
                            replace(window, moving);
                            missing = missing.sub(moving[1].same(lowest).sub(moving[0].same(lowest)));
                        }
                        prefetcher.tick(4);
                        let Some(first) = (position + 1).checked_sub(kernel) else { continue };
                        let padding = keys - taps.len() * (real.end.min(position + 1) - lead.max(first));
                        let results = at.advanced(&along, first);
                        for (result, dst) in [results.dst, results.dst2].into_iter().enumerate().take(query.results()) {
                            let mut wanted = window[usize::from(places[padding][result])];
                            for lane in 0..if size_of::<K>() > 1 && query.masked { V::LANES } else { 0 } {
                                let missing = (&raw const missing).cast::<K>().add(lane).read().into() as u8;
                                let keys = window.as_ptr().add(places[usize::from(missing)][result].into());
                                (&raw mut wanted).cast::<K>().add(lane).write(*keys.cast::<K>().add(lane));
                            }
                            if query.nans { unless_nan(wanted, window[keys - 1]) } else { wanted.xor(sign) }
                                .store(dst.add(x));
                        }
                    }
                }
            }
        }
    }
}

/// Replaces a key of a sorted window, which must have it, by another.
#[inline(always)]
fn replace<V: Vector>(window: &mut [V], [leaving, entering]: [V; 2]) {
    // SAFETY: there is a vector already.
    let (mut key, mut before) = (window[0], unsafe { V::splat(Lane::LOWEST) });
    for place in 1..window.len() {
        let next = window[place];
        // The leaving key is not between two neighbours, so clamping it gives one of them. The other stays.
        let stays = key.xor(next).xor(leaving.max(key).min(next));
        window[place - 1] = before.max(stays.min(entering));
        (key, before) = (next, stays);
    }
    window[window.len() - 1] = before.max(entering);
}
