//! The stencil for states of several floats.

use super::kernel::StencilArgs;
use crate::cpu::numbers::real::Real;
use crate::cpu::reducers::records::{Levels, RecordTotal, strips};
use crate::cpu::simd::{Kernel, Vector};
use crate::cpu::tile::formula::{load_record, store_record};
use crate::op::RecordState;
use std::marker::PhantomData;

/// A stencil that merges records. Unless vectors have one lane, its run is contiguous on both sides.
pub(crate) struct FormulaStencil<S, R>(PhantomData<(S, R)>);

impl<S: RecordState, R: Real> Kernel for FormulaStencil<S, R> {
    type Lane = R;
    type Args = StencilArgs;

    #[inline(always)]
    unsafe fn run<V: Vector<Lane = R>>(args: &StencilArgs) {
        let &StencilArgs { planes, rows, run, .. } = args;
        // SAFETY: the processor has `V`.
        let mut levels = unsafe { Levels::<V>::new() };
        for row in 0..planes.len * rows.len {
            let at = args.at.advanced(&planes, row / rows.len).advanced(&rows, row % rows.len);
            for strip in strips::<V>(run.len) {
                let [a, b] = [at.advanced(&run, strip[0]), at.advanced(&run, strip[1])];
                // SAFETY: each vector lies inside the run, whose cells are valid at each tap and at the output.
                unsafe {
                    let mut total = RecordTotal::<S, V>::new();
                    for tap in &*args.taps {
                        let first = load_record(a.src.offset(tap.offset), Some(run.src));
                        total.push(&mut levels, [first, load_record(b.src.offset(tap.offset), Some(run.src))]);
                    }
                    let states = total.value(&levels);
                    store_record(states[0], true, a.dst);
                    store_record(states[1], true, b.dst);
                }
            }
        }
    }
}
