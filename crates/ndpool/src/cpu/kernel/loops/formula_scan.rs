//! [Van Herk's method](super::van_herk) for states that merge by a [`Formula`].

use super::formula::{Fields, Strip, no_fields};
use super::van_herk::{ScanArgs, group_len};
use crate::cpu::kernel::numbers::real::Real;
use crate::cpu::simd::{Kernel, Vector};
use crate::cpu::tuning::FORMULA_VECTORS;
use crate::op::{Formula, MAX_FIELDS};
use std::marker::PhantomData;
use std::ops::Range;

/// The states that merge in one chain. Its rounding errors grow with its length, so longer chains become trees.
const CHAIN: usize = 16;
/// The levels of such a tree: enough for 2^32 cells, after which the last chain grows.
const LEVELS: usize = 8;

/// It takes a scan's arguments, with the formulas and without a row mask. It reads cells if it has a formula for those,
/// and else states.
pub(crate) struct FormulaScan<R>(PhantomData<R>);

/// The merged state of the cells so far.
struct Running<'a, V> {
    strip: Strip<V>,
    merge: &'a Formula,
    /// Each level has merged `lens[level]` full chains of the one below.
    levels: [Fields<V>; LEVELS],
    lens: [usize; LEVELS],
}

impl<R: Real, V: Vector<Lane = R>> Running<'_, V> {
    /// Merges the state that `load` gives.
    ///
    /// # Safety
    /// The processor has `V`, and `load` sets every field.
    #[cfg_attr(not(unoptimized), inline(always))]
    unsafe fn push(&mut self, load: impl FnOnce(&mut Fields<V>)) {
        let (mut spare, levels) = (no_fields(), self.levels.as_mut_ptr());
        // SAFETY: a level is read only if its length says that it is set.
        unsafe {
            let mut next = if self.lens[0] == 0 { levels } else { &raw mut spare };
            load(&mut *next);
            for level in 0..LEVELS {
                match self.lens[level] {
                    0 if level == 0 => {}
                    0 => levels.add(level).copy_from_nonoverlapping(next, 1),
                    _ => self.strip.evaluate(self.merge, [levels.add(level), next], levels.add(level)),
                }
                self.lens[level] += 1;
                if self.lens[level] < CHAIN || level + 1 == LEVELS {
                    break;
                }
                (self.lens[level], next) = (0, levels.add(level));
            }
        }
    }

    /// Stores the state so far, merged with the one that is there already if it `continues` that.
    ///
    /// # Safety
    /// The processor has `V`, and `dst` has a state for each cell of the strip.
    #[cfg_attr(not(unoptimized), inline(always))]
    unsafe fn store(&self, dst: *mut u8, continues: bool) {
        let mut merged = no_fields();
        // SAFETY: a level is read only if its length says that it is set, and `merged` only once it has been written.
        unsafe {
            let mut so_far: Option<*const Fields<V>> = None;
            if continues {
                self.strip.load(dst, MAX_FIELDS, &mut merged);
                so_far = Some(&raw const merged);
            }
            for level in 0..LEVELS {
                if self.lens[level] > 0 {
                    let mut state = &raw const self.levels[level];
                    if let Some(so_far) = so_far {
                        self.strip.evaluate(self.merge, [so_far, state], &raw mut merged);
                        state = &raw const merged;
                    }
                    so_far = Some(state);
                }
            }
            if so_far.is_none() {
                merged = [[std::mem::MaybeUninit::zeroed(); FORMULA_VECTORS]; MAX_FIELDS];
            }
            self.strip.store(&*so_far.unwrap_or(&raw const merged), MAX_FIELDS, dst);
        }
    }
}

impl<R: Real> Kernel for FormulaScan<R> {
    type Lane = R;
    type Args = ScanArgs;

    #[inline(always)]
    unsafe fn run<V: Vector<Lane = R>>(args: &ScanArgs) {
        // SAFETY: the arguments' list, formulas and prefetcher outlive the call.
        let (all, merge, of_cell, prefetcher) =
            unsafe { (&*args.windows, &*args.formulas[0], args.formulas[1].as_ref(), &mut *args.prefetcher) };
        for strip in Strip::<V>::covering(args.len) {
            let mut running = Running { strip, merge, levels: [no_fields(); LEVELS], lens: [0; LEVELS] };
            for plane in 0..args.planes.len {
                let (at, mut first) = (args.at.advanced(&args.planes, plane), 0);
                while first < all.len() {
                    let (len, pivot) = (group_len(&all[first..]), all[first].end);
                    // The walk back from the pivot, and then the one forward from it.
                    for (continues, step) in (0..2 * len - 1).map(|step| (step >= len, step)) {
                        let window = first + if continues { step - len + 1 } else { len - 1 - step };
                        let starts = step == 0 || step == len;
                        let cells: Range<usize> = match (continues, starts) {
                            (false, true) => all[window].start..pivot,
                            (false, false) => all[window].start..all[window + 1].start,
                            (true, _) => all[window - 1].end..all[window].end,
                        };
                        if starts {
                            running.lens = [0; LEVELS];
                        }
                        prefetcher.tick(FORMULA_VECTORS * merge.instructions.len() * cells.len());
                        // SAFETY: these are cells of the group's windows, and that is the result of one.
                        unsafe {
                            for cell in cells {
                                let src = at.src.offset(cell as isize * args.cell_stride);
                                running.push(
                                    #[inline(always)]
                                    |state| {
                                        strip.load(src, if of_cell.is_some() { 1 } else { MAX_FIELDS }, state);
                                        if let Some(formula) = of_cell {
                                            let state = &raw mut *state;
                                            strip.evaluate(formula, [state; 2].map(<*mut _>::cast_const), state);
                                        }
                                    },
                                );
                            }
                            running.store(at.dst.offset(window as isize * args.result_stride), continues);
                        }
                    }
                    first += len;
                }
            }
        }
    }
}
