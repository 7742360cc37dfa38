//! A stencil that squares, sums and takes the root.

use super::{Fused, Overhead};
use crate::array::DType;
use crate::cpu::floats::HAS_FLAGS;
use crate::cpu::loops::stencil::step::Constant;
use crate::cpu::maps::powers::ShareOf;
use crate::cpu::numbers::dispatch::with_real;
use crate::cpu::numbers::real::Real;
use crate::cpu::reducers::folding::{Folding, Setting};
use crate::cpu::reducers::monoids::Sum;
use crate::cpu::schedule::maps::MapTree;
use crate::cpu::schedule::patterns::{is_state, only_reader, single_fold};
use crate::cpu::schedule::{Method, Scheduler};
use crate::cpu::simd::Vector;
use crate::cpu::tile::map::Map;
use crate::cpu::tuning::Choice;
use crate::ir::{Expr, Leaf, Pass};
use crate::op::{Function, Monoid, Power, Tree, Type};
use std::marker::PhantomData;
use std::sync::atomic::Ordering::Relaxed;

const FUSED_NORM: Choice = Choice("FusedNorm");
const OVERHEAD: Overhead = Overhead { factor: 1.1, care: 1.8, finishing: 0.74 };

pub(crate) const METHOD: Method = Method { choices: &[FUSED_NORM], write };

fn write(scheduler: &mut Scheduler<'_>, pass: &Pass) -> Option<()> {
    let (values, Monoid::Sum, stored) = single_fold(pass)? else { return None };
    let Type::Cell(real @ (DType::F32 | DType::F64)) = values.ty() else { return None };
    with_real!(real, R => write_in::<R>(scheduler, pass, values, &stored))
}

fn write_in<R: Real>(scheduler: &mut Scheduler<'_>, pass: &Pass, values: &Expr, stored: &Expr) -> Option<()> {
    let Tree::Apply(Function::Raise(Power { exponent: 2.0, floor: None }, _), cells, _) = values else {
        return None;
    };
    let isa = scheduler.isa;
    let norm = MapTree::from(Leaf::State(0, R::DTYPE.into()));
    // The root itself, or its slope times a gradient, which is that gradient over the root.
    let root = |expr: &Expr| match expr {
        Tree::Apply(Function::Root(2.0, _), sum, _) if is_state(sum) => Some(None),
        Tree::Apply(Function::Multiply, slope, Some(upstream)) => match &**slope {
            Tree::Apply(Function::RootSlope(2.0), sum, _) if is_state(sum) => Some(Some((**upstream).clone())),
            _ => None,
        },
        _ => None,
    };
    let (upstream, root) = only_reader(stored, &root)?;
    let value = match upstream {
        Some(upstream) => norm.join(Map::new::<ShareOf<R>>(isa), scheduler.compile(&upstream)),
        None => norm,
    };
    let fused = Fused::new::<Norm<R>, Sum<R>>(FUSED_NORM, isa, Constant::Bits(0), OVERHEAD);
    scheduler.fused(pass, cells, &fused, &|expr| (*expr == root).then(|| value.clone()))
}

/// The root of the sum of squares, which reports sums near the limits of their type.
struct Norm<R>(PhantomData<R>);

impl<R: Real> Folding for Norm<R> {
    type Lane = R;
    const IDENTITY: R = R::ZERO;
    const IDEMPOTENT: bool = false;
    const ENTERS: bool = true;

    /// Off the fast path only 0 gives 0, so that a sum of 0 cannot have underflowed.
    #[inline(always)]
    fn enter<V: Vector<Lane = R>>(cell: V, _: V, fast: bool) -> V {
        if fast {
            return cell.mul(cell);
        }
        // SAFETY: there is a vector already.
        let (zero, tiny) = unsafe { (V::splat(R::ZERO), V::splat(R::ZERO.kept_positive())) };
        tiny.select(V::either(cell.exceeds(zero), zero.exceeds(cell)), zero).max(cell.mul(cell))
    }

    #[inline(always)]
    fn combine<V: Vector<Lane = R>>(so_far: V, next: V, _: bool) -> V {
        so_far.add(next)
    }

    #[inline(always)]
    fn needs_redo<V: Vector<Lane = R>>(totals: &[V]) -> bool {
        let mut outside = Self::outside(totals[0]);
        for &total in &totals[1..] {
            outside = V::either(outside, Self::outside(total));
        }
        V::any(outside)
    }

    #[inline(always)]
    fn finish<V: Vector<Lane = R>>(total: V, _: V, fast: bool, setting: &Setting) -> V {
        // SAFETY: there is a vector already, and the setting's flag outlives the call.
        unsafe {
            let one = V::splat(R::of(1u8));
            let finite = if HAS_FLAGS { total.select(V::splat(R::HIGHEST).exceeds(total), one) } else { total };
            if !fast && V::any(Self::outside(finite.select(total.exceeds(V::splat(R::ZERO)), one))) {
                (*setting.out_of_range).store(true, Relaxed);
            }
        }
        total.sqrt()
    }
}

impl<R: Real> Norm<R> {
    /// Where a total is outside the safe range, 0 included.
    #[inline(always)]
    fn outside<V: Vector<Lane = R>>(total: V) -> V::Mask {
        // SAFETY: there is a vector already.
        let (least, most) = unsafe { (V::splat(R::SAFE_RANGE.0), V::splat(R::SAFE_RANGE.1)) };
        V::either(least.exceeds(total), total.exceeds(most))
    }
}
