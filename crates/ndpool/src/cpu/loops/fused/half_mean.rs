//! Sums of half floats that convert them in registers. Through a buffer, that takes longer than the sum.

use crate::array::DType;
use crate::cpu::loops::stencil::Stencils;
use crate::cpu::loops::stencil::chain::{SecondOperand, Taps};
use crate::cpu::loops::stencil::kernel::{StencilArgs, Tap, TapReducer, walk};
use crate::cpu::loops::stencil::plain::can_list_taps;
use crate::cpu::numbers::dispatch::with_type;
use crate::cpu::numbers::stored::Stored;
use crate::cpu::reducers::folding::Setting;
use crate::cpu::reducers::unroll::each_vector;
use crate::cpu::schedule::patterns::{deferred_quotient, is_state, only_reader, quotient, single_fold};
use crate::cpu::schedule::{Method, Scheduler};
use crate::cpu::simd::{Kernel, Vector};
use crate::cpu::tile::cursor::{Cursor, Loop};
use crate::cpu::tuning::Choice;
use crate::geometry::{Axis, product};
use crate::ir::{Expr, Leaf, Pass};
use crate::op::{Function, Monoid, Tree, Type};
use half::{bf16, f16};
use std::marker::PhantomData;

const HALF_MEAN: Choice = Choice("HalfMean");
/// What a tap takes, beside one that has an index.
const EFFORT: f32 = 0.46;

pub(crate) const METHOD: Method = Method { choices: &[HALF_MEAN], write };

fn write(scheduler: &mut Scheduler<'_>, pass: &Pass) -> Option<()> {
    let (values, Monoid::Sum, stored) = single_fold(pass)? else { return None };
    let axes = &pass.axes;
    let (widened, before) = deferred_quotient(pass, values).unwrap_or((values, 1));
    let Tree::Apply(Function::Convert(Type::Cell(DType::F32)), cells, _) = widened else { return None };
    let Type::Cell(half @ (DType::F16 | DType::BF16)) = cells.ty() else { return None };
    // The stencil's constant is its divisor, or 0 for the number of its taps.
    let narrowed = |expr: &Expr| match expr {
        Tree::Apply(Function::Convert(to), mean, _) if *to == cells.ty() => match quotient(mean, axes) {
            Some((sum, divisor)) if is_state(sum) && before == 1 => i64::try_from(divisor.unwrap_or(0)).ok(),
            _ => i64::try_from(before).ok().filter(|_| is_state(mean)),
        },
        _ => None,
    };
    let (constant, narrowed) = only_reader(&stored, &narrowed)?;

    let stencils = with_type!(half, T => Stencils::across::<HalfMean<T>>(scheduler.isa); F16 f16, BF16 bf16);
    if product(axes.iter().map(Axis::max_cells)) > MAX_HALF_TAPS || !axes.iter().all(can_list_taps) {
        return None;
    }
    // Its vectors need contiguous cells. Along an innermost dim with a stride of 2, it takes a cell at a time.
    let is_contiguous = axes.last()?.sliding().is_none_or(|sliding| sliding.stride != 2);
    let effort = if is_contiguous { EFFORT } else { EFFORT * stencils.across.lanes() as f32 };
    let dims = (0..axes.len()).filter(|&dim| !axes[dim].is_identity()).map(|dim| (dim, 0)).collect();
    let taps = Taps { stencils: Stencils { size: half.size(), effort, ..stencils }, dims, constant, footprint: None };
    let sinks = scheduler.sinks(pass, &|expr| (*expr == narrowed).then(|| Leaf::State(0, half.into()).into()));
    let cells = scheduler.compile(cells);
    scheduler.rules.push(HALF_MEAN);
    scheduler.run_taps(axes, &cells, &[taps], SecondOperand::None, None, &sinks);
    Some(())
}

/// A stencil adds its taps in one chain, whose error this bounds.
const MAX_HALF_TAPS: usize = 36;

/// The sum of the taps over the constant, or over their number if that is 0.
struct HalfMean<C>(PhantomData<C>);

impl<C: Stored<f32>> Kernel for HalfMean<C> {
    type Lane = f32;
    type Args = StencilArgs;

    #[inline(always)]
    unsafe fn run<V: Vector<Lane = f32>>(args: &StencilArgs) {
        // SAFETY: `STRIDE` is the run's, and one lane takes any stride.
        unsafe {
            if V::LANES == 1 {
                walk::<Self, V, 1, 1>(args, &*args.taps)
            } else if args.run.src == size_of::<C>() as isize {
                walk::<Self, V, 4, 1>(args, &*args.taps)
            } else {
                Self::one_lane(args)
            }
        }
    }
}

impl<C: Stored<f32>> TapReducer for HalfMean<C> {
    type Lane = f32;
    const CELL: usize = size_of::<C>();

    #[inline(always)]
    unsafe fn reduce<V: Vector<Lane = f32>, const U: usize, const STRIDE: usize>(
        at: Cursor,
        _: &Loop,
        taps: &[Tap],
        setting: &Setting,
    ) -> bool {
        // SAFETY: the caller vouches for `U` vectors at each tap and at the output.
        unsafe {
            let mut sums = [V::splat(0.0); U];
            for tap in taps {
                each_vector!(index < U, {
                    sums[index] =
                        sums[index].add(C::load(at.src.offset(tap.offset).add(index * V::LANES * Self::CELL)));
                });
            }
            let divisor = V::splat(if setting.constant == 0 { taps.len() as f32 } else { setting.constant as f32 });
            each_vector!(index < U, {
                C::store(sums[index].div(divisor), at.dst.add(index * V::LANES * Self::CELL));
            });
        }
        true
    }
}
