//! [Van Herk's method](super::van_herk) for a [`RecordState`], and a stencil for the same.

use super::formula::{Record, Records, Strip, load_record, no_records, store_record};
use super::stencil::StencilArgs;
use super::van_herk::{ScanArgs, group_len};
use crate::cpu::kernel::numbers::lanes::Lanes;
use crate::cpu::kernel::numbers::real::Real;
use crate::cpu::simd::{Kernel, Vector};
use crate::op::{MAX_FIELDS, RecordState};
use std::marker::PhantomData;

/// The states that merge in one chain. Its rounding errors grow with its length, so longer chains become trees.
const CHAIN: usize = 64;
/// The levels of such a tree: enough for 2^36 cells, after which the last chain grows.
const LEVELS: usize = 6;

/// For each vector of a strip, the merged state of the cells so far.
struct Running<S, V> {
    strip: Strip<V>,
    /// Each level has merged `lens[level]` full chains of the one below. Those from `height` on have none.
    levels: [Records<V>; LEVELS],
    lens: [usize; LEVELS],
    height: usize,
    state: PhantomData<S>,
}

impl<S: RecordState, R: Real, V: Vector<Lane = R>> Running<S, V> {
    #[inline(always)]
    fn new(strip: Strip<V>) -> Self {
        Self { strip, levels: [no_records(); LEVELS], lens: [0; LEVELS], height: 0, state: PhantomData }
    }

    #[inline(always)]
    fn clear(&mut self) {
        (self.lens, self.height) = ([0; LEVELS], 0);
    }

    /// Merges a state for each vector into one level.
    #[inline(always)]
    fn add(&mut self, level: usize, next: impl Fn(&Self, usize) -> Record<V>) {
        for vector in 0..self.strip.vectors {
            let mut state = next(self, vector);
            if self.lens[level] > 0 {
                // SAFETY: a level that has a length has been written.
                state = S::merge(unsafe { self.levels[level][vector].assume_init() }, state);
            }
            self.levels[level][vector].write(state);
        }
        (self.lens[level], self.height) = (self.lens[level] + 1, self.height.max(level + 1));
    }

    /// Merges the state that `load` gives for each vector.
    #[cfg_attr(not(unoptimized), inline(always))]
    fn push(&mut self, load: impl Fn(usize) -> Record<V>) {
        self.add(
            0,
            #[inline(always)]
            |_, vector| load(vector),
        );
        let mut level = 0;
        while self.lens[level] == CHAIN && level + 1 < LEVELS {
            // SAFETY: a level that has a length has been written.
            self.add(
                level + 1,
                #[inline(always)]
                |all, vector| unsafe { all.levels[level][vector].assume_init() },
            );
            (self.lens[level], level) = (0, level + 1);
        }
    }

    /// The state of one vector so far, merged with an `earlier` one.
    ///
    /// # Safety
    /// The processor has `V`, and the strip has that vector.
    #[cfg_attr(not(unoptimized), inline(always))]
    unsafe fn total(&self, vector: usize, earlier: Option<&Record<V>>) -> Record<V> {
        // SAFETY: a level that has a length has been written.
        unsafe {
            let (mut total, mut is_set) =
                (earlier.copied().unwrap_or([Lanes(V::splat(R::ZERO)); MAX_FIELDS]), earlier.is_some());
            for level in 0..self.height {
                if self.lens[level] > 0 {
                    let state = self.levels[level][vector].assume_init();
                    (total, is_set) = (if is_set { S::merge(total, state) } else { state }, true);
                }
            }
            total
        }
    }
}

/// It takes a scan's arguments, without a row mask. Their room has a [`Record`] for each vector of a strip and each
/// window that shares a cell with others.
pub(crate) struct FormulaScan<S, R>(PhantomData<(S, R)>);

impl<S: RecordState, R: Real> Kernel for FormulaScan<S, R> {
    type Lane = R;
    type Args = ScanArgs;

    #[inline(always)]
    unsafe fn run<V: Vector<Lane = R>>(args: &ScanArgs) {
        // SAFETY: the arguments' list, ends and prefetcher outlive the call.
        let (all, ends, prefetcher) = unsafe { (&*args.windows, &*args.ends, &mut *args.prefetcher) };
        let (reads_cells, skips_nan, room) = (ends.reads_cells, ends.skips_nan, args.room.cast::<Record<V>>());
        for strip in Strip::<V>::covering(args.len) {
            let (mut running, mut totals) = (Running::<S, V>::new(strip), no_records());
            for plane in 0..args.planes.len {
                let (at, mut first) = (args.at.advanced(&args.planes, plane), 0);
                while first < all.len() {
                    let (len, pivot) = (group_len(&all[first..]), all[first].end);
                    assert!(
                        (len - 1) * strip.vectors * size_of::<Record<V>>() <= args.room.len(),
                        "a group outgrew its room"
                    );
                    // The walk back from the pivot, and then the one forward from it.
                    for step in 0..2 * len - 1 {
                        let (forward, starts) = (step >= len, step == 0 || step == len);
                        let place = if forward { step - len + 1 } else { len - 1 - step };
                        let window = first + place;
                        let cells = match (forward, starts) {
                            (false, true) => all[window].start..pivot,
                            (false, false) => all[window].start..all[window + 1].start,
                            (true, _) => all[window - 1].end..all[window].end,
                        };
                        if starts {
                            running.clear();
                        }
                        prefetcher.tick(MAX_FIELDS * strip.vectors * cells.len());
                        // SAFETY: these are cells of the group's windows, and that is the result of one. The walk back
                        // has written the room of each window but the first, as the assertion allows.
                        unsafe {
                            for cell in cells {
                                let src = at.src.offset(cell as isize * args.cell_stride);
                                if !reads_cells {
                                    running.push(
                                        #[inline(always)]
                                        |vector| load_record(src.add(strip.offset(vector, true)), true),
                                    );
                                    continue;
                                }
                                running.push(
                                    #[inline(always)]
                                    |vector| {
                                        let (cell, zero) =
                                            (V::load(src.add(strip.offset(vector, false))), V::splat(R::ZERO));
                                        let mut state = S::of_cell(Lanes(cell));
                                        for field in 0..if skips_nan { MAX_FIELDS } else { 0 } {
                                            state[field].0 = zero.select(cell.is_nan(), state[field].0);
                                        }
                                        state
                                    },
                                );
                            }
                            let waits = !forward && place > 0;
                            let (waiting, dst) = (
                                room.wrapping_add(place.saturating_sub(1) * strip.vectors),
                                at.dst.offset(window as isize * args.result_stride),
                            );
                            for vector in 0..strip.vectors {
                                let total = running.total(vector, forward.then(|| &*waiting.add(vector)));
                                match ends.finish {
                                    _ if waits => waiting.add(vector).write(total),
                                    Some(_) => _ = totals[vector].write(total),
                                    None => store_record(total, true, dst.add(strip.offset(vector, true))),
                                }
                            }
                            if let Some(finish) = ends.finish.as_ref().filter(|_| !waits) {
                                strip.evaluate(finish, [&totals; 2], dst);
                            }
                        }
                    }
                    first += len;
                }
            }
        }
    }
}

/// A stencil that merges records. Unless vectors have one lane, its run is contiguous on both sides.
pub(crate) struct FormulaStencil<S, R>(PhantomData<(S, R)>);

impl<S: RecordState, R: Real> Kernel for FormulaStencil<S, R> {
    type Lane = R;
    type Args = StencilArgs;

    #[inline(always)]
    unsafe fn run<V: Vector<Lane = R>>(args: &StencilArgs) {
        let StencilArgs { planes, rows, run, .. } = *args;
        for row in 0..planes.len * rows.len {
            let at = args.at.advanced(&planes, row / rows.len).advanced(&rows, row % rows.len);
            for strip in Strip::<V>::covering(run.len) {
                let mut running = Running::<S, V>::new(strip);
                let cell = |vector: usize| at.advanced(&run, strip.offset(vector, false) / size_of::<R>());
                // SAFETY: each vector lies inside the run, whose cells are valid at each tap and at the output.
                unsafe {
                    for tap in &*args.taps {
                        running.push(
                            #[inline(always)]
                            |vector| load_record(cell(vector).src.offset(tap.offset), true),
                        );
                    }
                    for vector in 0..strip.vectors {
                        store_record(running.total(vector, None), true, cell(vector).dst);
                    }
                }
            }
        }
    }
}
