//! A stencil that sums and divides.

use super::{Fused, Overhead};
use crate::array::DType;
use crate::cpu::loops::stencil::step::Constant;
use crate::cpu::numbers::dispatch::with_real;
use crate::cpu::numbers::real::{Real, float_bits};
use crate::cpu::reducers::folding::{Folding, Setting};
use crate::cpu::reducers::monoids::Sum;
use crate::cpu::schedule::maps::{MapTree, dtype_of};
use crate::cpu::schedule::patterns::{deferred_quotient, is_state, only_reader, quotient, single_fold};
use crate::cpu::schedule::{Method, Scheduler};
use crate::cpu::simd::Vector;
use crate::cpu::tuning::Choice;
use crate::ir::{Expr, Leaf, Pass};
use crate::op::{Monoid, Type};
use std::marker::PhantomData;

const FUSED_MEAN: Choice = Choice("FusedMean");
const OVERHEAD: Overhead = Overhead { factor: 0.75, care: 1.0, finishing: 0.23 };

pub(crate) const METHOD: Method = Method { choices: &[FUSED_MEAN], write };

fn write(scheduler: &mut Scheduler<'_>, pass: &Pass) -> Option<()> {
    let (values, Monoid::Sum, stored) = single_fold(pass)? else { return None };
    let Type::Cell(real @ (DType::F32 | DType::F64)) = values.ty() else { return None };
    with_real!(real, R => write_in::<R>(scheduler, pass, values, &stored))
}

fn write_in<R: Real>(scheduler: &mut Scheduler<'_>, pass: &Pass, values: &Expr, stored: &Expr) -> Option<()> {
    let isa = scheduler.isa;
    let state = MapTree::from(Leaf::State(0, R::DTYPE.into()));
    let fused = |divisor: Option<i128>| {
        let constant =
            divisor.map_or(Constant::Cells, |divisor| Constant::Bits(float_bits(divisor as f64, size_of::<R>())));
        Fused::new::<Mean<R>, Sum<R>>(FUSED_MEAN, isa, constant, OVERHEAD)
    };
    if let Some((cells, divisor)) = deferred_quotient(pass, values) {
        return scheduler.fused(pass, cells, &fused(Some(divisor)), &|_| None);
    }
    // A sum of integers has maps on both sides anyway.
    let of_floats = dtype_of(values.leaves()[0].ty()).is_float();
    let mean = |expr: &Expr| quotient(expr, &pass.axes).filter(|(sum, _)| is_state(sum)).map(|(_, divisor)| divisor);
    let (divisor, mean) = only_reader(stored, &mean).filter(|_| of_floats)?;
    scheduler.fused(pass, values, &fused(divisor), &|expr| (*expr == mean).then(|| state.clone()))
}

/// The sum over the constant.
struct Mean<R>(PhantomData<R>);

impl<R: Real> Folding for Mean<R> {
    type Lane = R;
    const IDENTITY: R = R::ZERO;
    const IDEMPOTENT: bool = false;

    #[inline(always)]
    fn combine<V: Vector<Lane = R>>(so_far: V, next: V, _: bool) -> V {
        so_far.add(next)
    }

    #[inline(always)]
    fn finish<V: Vector<Lane = R>>(total: V, divisor: V, _: bool, _: &Setting) -> V {
        total.div(divisor)
    }
}
