//! A stencil that takes the maximum of half floats as they are.

use super::{Fused, Overhead};
use crate::array::DType;
use crate::cpu::loops::stencil::step::Constant;
use crate::cpu::numbers::dispatch::with_type;
use crate::cpu::numbers::order::HalfFloat;
use crate::cpu::reducers::folding::{Folding, Setting};
use crate::cpu::reducers::monoids::Max;
use crate::cpu::schedule::patterns::single_fold;
use crate::cpu::schedule::{Method, Scheduler};
use crate::cpu::simd::Vector;
use crate::cpu::tuning::Choice;
use crate::ir::Pass;
use crate::op::{Monoid, Type};
use half::{bf16, f16};

const HALF_MAX: Choice = Choice("HalfMax");
const OVERHEAD: Overhead = Overhead { factor: 0.92, care: 1.0, finishing: 0.5 };

pub(crate) const METHOD: Method = Method { choices: &[HALF_MAX], write };

fn write(scheduler: &mut Scheduler<'_>, pass: &Pass) -> Option<()> {
    let (values, Monoid::Max, _) = single_fold(pass)? else { return None };
    let Type::Cell(half @ (DType::F16 | DType::BF16)) = values.ty() else { return None };
    let infinity = with_type!(half, T => <T as HalfFloat>::INFINITY; F16 f16, BF16 bf16);
    let nans = Constant::Bits((i16::MAX - infinity).into());
    scheduler.fused(pass, values, &Fused::new::<HalfMax, Max<i16>>(HALF_MAX, scheduler.isa, nans, OVERHEAD), &|_| None)
}

/// The maximum of half floats. The constant is the number of negative NaNs, which it wraps round to the top.
struct HalfMax;

impl Folding for HalfMax {
    type Lane = i16;
    const IDENTITY: i16 = i16::MIN;
    const IDEMPOTENT: bool = true;
    const ENTERS: bool = true;

    #[inline(always)]
    fn enter<V: Vector<Lane = i16>>(cell: V, nans: V, _: bool) -> V {
        cell.flip_negative().sub(nans)
    }

    #[inline(always)]
    fn combine<V: Vector<Lane = i16>>(so_far: V, next: V, _: bool) -> V {
        so_far.max(next)
    }

    #[inline(always)]
    fn finish<V: Vector<Lane = i16>>(rank: V, nans: V, _: bool, _: &Setting) -> V {
        rank.add(nans).flip_negative()
    }
}
