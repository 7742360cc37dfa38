//! The quantiles of windows of stride 1 along one axis, with a window in each lane that is kept sorted.
//!
//! ```text
//! for each plane, for each vector, for each position, for each tap of the other axes:
//!     replace the key that leaves the sorted window by the one that enters
//! ```
//!
//! That takes one pass of minima and maxima over the window, with no branch on the data. Padding is the lowest key, as
//! masked cells are, so a rank counts on from those.

use super::median::Median;
use crate::cpu::loops::fold::search::Search;
use crate::cpu::loops::fold::stages::{AllTaps, AxisLoop, Offer, Stage, Traits};
use crate::cpu::loops::stencil::chain::Taps;
use crate::cpu::loops::stencil::plain::{indexed_cycles, tap_vectors};
use crate::cpu::loops::stencil::slide::{Slide, SlideArgs, Slider};
use crate::cpu::loops::stencil::step::Inner;
use crate::cpu::loops::stencil::{StencilLoop, Stencils};
use crate::cpu::numbers::order::Bits;
use crate::cpu::reducers::query::{MAX_COUNTED, RankQuery, unless_nan};
use crate::cpu::schedule::Scheduler;
use crate::cpu::schedule::writer::Writer;
use crate::cpu::simd::{Kernel, Lane, Vector, Widths};
use crate::cpu::tuning::{Choice, Cost};
use crate::geometry::{Axis, product};
use crate::ir::Pass;
use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::sync::Arc;

/// A quantile of up to 255 taps and stride 1, in windows that are kept sorted as they slide.
pub(crate) const INSERTION: Choice = Choice("Insertion");
/// How often it goes over a window's taps for each key that enters: if keys have up to four bytes, and if they have more.
const NARROW_ROUNDS: f32 = 1.4;
const WIDE_ROUNDS: f32 = 2.0;
/// A sorting network of so many keys is faster.
const FEW_KEYS: usize = 9;

impl Scheduler<'_> {
    /// Insertion along the longest kernel of stride 1, and its cost, if it can answer a query.
    pub fn insertion<K: Bits>(&self, pass: &Pass, query: RankQuery) -> Option<(Cost, Taps)> {
        let axes = &pass.axes;
        let kernels = (0..axes.len()).rev().filter_map(|dim| Some((dim, axes[dim].unit_kernel()?)));
        let (slide, kernel) = kernels.max_by_key(|&(_, kernel)| kernel).filter(|&(_, kernel)| kernel > 1)?;
        let others = || axes.iter().enumerate().filter(|&(dim, _)| dim != slide).map(|(_, axis)| axis);
        let entering = product(others().map(Axis::max_cells));
        let slides = others().all(|axis| axis.sliding().is_some());
        if query.mode || pass.footprint.is_some() || !slides || entering.saturating_mul(kernel) > MAX_COUNTED {
            return None;
        }
        if !self.tuning.takes(INSERTION, query.and_above || query.network_keys(entering * kernel) > FEW_KEYS) {
            return None;
        }
        // A window fills up before its first result.
        let filling = axes[slide].len.max(axes[slide].count) as f32 / axes[slide].count as f32;
        let stencils = Stencils {
            effort: entering as f32 * filling * if size_of::<K>() > 4 { WIDE_ROUNDS } else { NARROW_ROUNDS },
            query,
            loops: vec![Arc::new(InsertionLoop(Widths::new::<Insertion<K>>(self.isa)))],
            ..Stencils::across::<Median<K>>(self.isa)
        };
        let mut taps = Taps::by_index(stencils, axes, &vec![0; axes.len()]);
        taps.dims.sort_by_key(|&(dim, _)| dim == slide);
        Some((self.chain_stages(axes, std::slice::from_ref(&taps)).cost, taps))
    }
}

struct InsertionLoop(Widths<SlideArgs>);

impl AxisLoop for InsertionLoop {
    fn choice(&self) -> Choice {
        INSERTION
    }

    fn traits(&self) -> Traits {
        Traits { own_dims: 1, slides: true, ..Traits::default() }
    }

    fn all_taps(&self, search: &Search<'_>, taps: &AllTaps<'_>) -> Option<Offer> {
        // Its vectors lie along no dim but one of stride 1 that it does not slide along.
        let slides_along_line = taps.dims.last() == taps.dims.iter().max();
        let line_vectors = |axis: &Axis, inner| match axis.unit_kernel() {
            Some(_) if !slides_along_line => tap_vectors(search, axis, inner, 0.0),
            _ => axis.count as f32 * search.vectors(inner),
        };
        Some(indexed_cycles(search, taps, line_vectors).into())
    }
}

impl StencilLoop for InsertionLoop {
    fn inner(&self, _: &mut Writer<'_>, stage: &Stage, _: &Stencils, _: &dyn Fn(usize) -> i64) -> Box<dyn Inner> {
        Box::new(Slider::new(stage, &self.0))
    }
}

/// A window has from one to [`MAX_COUNTED`] taps, and `len` fills a vector. A second result is laid out like the first.
struct Insertion<K>(PhantomData<K>);

impl<K: Bits> Kernel for Insertion<K> {
    type Lane = K;
    type Args = SlideArgs;

    #[inline(always)]
    unsafe fn run<V: Vector<Lane = K>>(args: &SlideArgs) {
        let Slide { along, kernel, lead, cells } = args.slide;
        let query = args.setting.query;
        // SAFETY: the arguments' taps and prefetcher outlive the call.
        let (taps, prefetcher) = unsafe { (&*args.taps, &mut *args.prefetcher) };
        let keys = kernel * taps.len();
        let real = lead..lead + cells;
        // Where the wanted keys are, by how many are missing.
        let mut places = [[0u8; 2]; MAX_COUNTED + 1];
        for (missing, places) in places[..=keys].iter_mut().enumerate() {
            *places = query.ranks(keys - missing).map(|rank| (missing + rank).min(keys - 1) as u8);
        }
        let mut room = [const { MaybeUninit::<V>::uninit() }; MAX_COUNTED];
        // SAFETY: only real cells are loaded, and each vector is moved back until it fits in `len`. The window is
        // written before it is read. No more keys are missing than it has, and each place is one of its keys.
        unsafe {
            let lowest = V::splat(K::LOWEST);
            let sign = V::splat(query.sign());
            for plane in 0..args.planes.len {
                for x in (0..args.len).step_by(V::LANES) {
                    let at = args.at.advanced(&args.planes, plane);
                    let x = x.min(args.len - V::LANES) * size_of::<K>();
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
    let mut key = window[0];
    // SAFETY: there is a vector already.
    let mut before = unsafe { V::splat(Lane::LOWEST) };
    for place in 1..window.len() {
        let next = window[place];
        // The leaving key is not between two neighbours, so clamping it gives one of them. The other stays.
        let stays = key.xor(next).xor(leaving.max(key).min(next));
        window[place - 1] = before.max(stays.min(entering));
        (key, before) = (next, stays);
    }
    window[window.len() - 1] = before.max(entering);
}
