//! `sum`, `mean`, `weighted` and `count`.

use super::definition::{Context, Definition, Field, Fold, Gradient, Method, Monoid, Overflow, Symbol, Term};
use super::options::Options;
use crate::array::DType;
use crate::op::function::{Function, SHRINK};
use crate::op::operand::Goal;
use crate::op::types::Type;

pub(super) const SUM: Definition = Definition {
    options: &["cell_weights"],
    result_type: |options, input| match input {
        _ if input.is_float() => input,
        _ if options.weighs_cells => DType::F64,
        _ if input.is_unsigned() => DType::U64,
        _ => DType::I64,
    },
    converts: true,
    of_no_cells: Some(0.0),
    mergeable: true,
    ..Definition::new("sum", sum)
};

pub(super) const MEAN: Definition = Definition {
    options: &["count_include_pad", "divisor_override", "weights", "axis_weights", "cell_weights"],
    result_type: |_, input| if input == DType::Bool { DType::F64 } else { input },
    converts: true,
    mergeable: true,
    ..Definition::new("mean", mean)
};

pub(super) const WEIGHTED: Definition = Definition {
    options: &["weights", "axis_weights"],
    result_type: |_, input| if input.is_float() { input } else { DType::F64 },
    converts: true,
    ..Definition::new("weighted", |_, context| weighted_sum(context))
};

pub(super) const COUNT: Definition = Definition {
    result_type: |_, _| DType::I64,
    of_no_cells: Some(0.0),
    mergeable: true,
    ..Definition::new("count", count)
};

/// A field that sums a function of the cell, which is 0 at 0.
pub(super) fn sum_of(of_cell: Term) -> Field {
    Field { of_cell, merge: Monoid::Sum, neutral_cell: Some(0.0) }
}

/// A bound on the magnitude of a sum of integers.
fn integer_bound(context: &Context) -> f64 {
    context.cells * 2f64.powi(8 * context.input.size() as i32)
}

/// The float that a sum is kept in, unless the result is an integer that no float would get exactly.
///
/// Integers are summed in floats wherever they can be, since those have the fastest division. Below these bounds a
/// float holds every sum, and a quotient never rounds across a half.
fn float_accumulator(context: &Context) -> Option<DType> {
    match integer_bound(context) {
        // Weights are no integers, and an `f32` has digits enough only for the mean of bytes.
        _ if context.is_weighted && (context.output.is_float() || context.input.size() == 1) => Some(context.real()),
        _ if context.is_weighted => Some(DType::F64),
        bound if context.input.is_float() || bound < 2f64.powi(22) => Some(context.real()),
        bound if context.output.is_float() || bound < 2f64.powi(51) => Some(DType::F64),
        _ => None,
    }
}

/// Whether a sum of these cells can overflow its float. One of `f16`s cannot overflow an `f32`, nor one of `f32`s an `f64`.
fn can_overflow(context: &Context) -> bool {
    matches!((context.input, context.real()), (DType::BF16 | DType::F32, DType::F32) | (DType::F64, _))
}

/// A sum in floats, which `divided` makes smaller. So its result may be finite though the sum itself is not.
fn divided_sum(real: DType, divided: impl Fn(Symbol, DType) -> Term, context: &Context) -> Fold {
    let cell = Term::from(Symbol::Cell).convert(real);
    let mut state = vec![sum_of(cell.clone())];
    let mut result = divided(Symbol::Field(0), real);
    if can_overflow(context) && context.precision.unbounded {
        // A second sum, of shrunken cells, serves the windows whose plain sum has overflowed.
        state.push(sum_of(cell.apply(Function::Scale(SHRINK))));
        result = result.join(Function::FiniteOr, divided(Symbol::Field(1), real).apply(Function::Unshrink));
    }
    Fold {
        state,
        result: result.convert(context.output),
        gradient: spread(divided(Symbol::Upstream, context.real()), context),
        overflow: if can_overflow(context) { Overflow::InSum } else { Overflow::Never },
    }
}

/// The gradient in which each cell gets the sum of this over its windows.
fn spread(term: Term, context: &Context) -> Gradient {
    match context.goal {
        Goal::WeightsGradient(_) => Gradient::OfWeights(vec![(term, 1)]),
        _ => Gradient::ToAll { terms: vec![term], merge: Monoid::Sum, of_cell: Symbol::Sum(0).into() },
    }
}

/// A sum of `cells`, of which a function gives the result.
fn plain_sum(cells: Term, result: impl FnOnce(Term) -> Term, overflow: Overflow, context: &Context) -> Fold {
    let gradient = spread(Symbol::Upstream.into(), context);
    Fold { state: vec![sum_of(cells)], result: result(Symbol::Field(0).into()), gradient, overflow }
}

fn sum(_: &Options, context: &Context) -> Method {
    let cell = Term::from(Symbol::Cell);
    let to_output = |sum: Term| sum.convert(context.output);
    Method::Fold(match float_accumulator(context) {
        Some(real) if context.cell_weight != 1.0 => divided_sum(
            real,
            |symbol, _| Term::from(symbol).apply(Function::Scale(context.cell_weight.recip())),
            context,
        ),
        Some(real) => plain_sum(cell.convert(real), to_output, Overflow::Never, context),
        None if integer_bound(context) < 2f64.powi(63) => {
            plain_sum(to_output(cell), to_output, Overflow::Never, context)
        }
        None => checked_sum(context),
    })
}

/// A sum of integers that might not fit in 64 bits. It is made in those unless some cell is huge, and then in 128.
fn checked_sum(context: &Context) -> Fold {
    let cell = Term::from(Symbol::Cell);
    let (least, most): (i128, i128) =
        if context.output == DType::U64 { (0, u64::MAX.into()) } else { (i64::MIN.into(), i64::MAX.into()) };
    if context.precision.unbounded {
        let narrowed = |sum: Term| sum.apply(Function::Within(least, most)).convert(context.output);
        return plain_sum(cell.convert(Type::I128), narrowed, Overflow::InIntegers, context);
    }
    // Twice the cells, since their number has been rounded.
    let cells = (2.0 * context.cells) as i128;
    let small = cell.convert(context.output).apply(Function::Within(least / cells, most / cells));
    plain_sum(small, |sum| sum.convert(context.output), Overflow::InIntegers, context)
}

fn mean(_: &Options, context: &Context) -> Method {
    let divided = |symbol: Symbol, real: DType| Term::from(symbol).join(Function::Divide, Symbol::Divisor(real.into()));
    if let Some(real) = float_accumulator(context) {
        let mut fold = divided_sum(real, divided, context);
        if let Gradient::OfWeights(terms) = &mut fold.gradient {
            // A weight draws the mean towards its cell, so its gradient goes with `cell - mean`.
            let less_mean = divided(Symbol::Field(0), real).apply(Function::Scale(-1.0));
            terms.push((less_mean.join(Function::Multiply, divided(Symbol::Upstream, real)), 0));
        }
        return Method::Fold(fold);
    }
    // Few arrays of 64 bits have cells that need them all. It is tried in floats first, within the bound of `float_accumulator`.
    let most = (2f64.powi(50) / context.cells) as i128;
    if context.input.size() == 8 && most >= 1 << 30 && !context.precision.unbounded {
        let small =
            Term::from(Symbol::Cell).apply(Function::Within(if context.input.is_unsigned() { 0 } else { -most }, most));
        let rounded =
            |sum: Term| sum.join(Function::Divide, Symbol::Divisor(DType::F64.into())).convert(context.output);
        return Method::Fold(plain_sum(small.convert(DType::F64), rounded, Overflow::InIntegers, context));
    }
    let accumulator = if integer_bound(context) < 2f64.powi(63) { DType::I64.into() } else { Type::I128 };
    let rounded =
        |sum: Term| sum.convert(Type::I128).join(Function::DivideRounding(context.output), Symbol::Divisor(Type::I128));
    Method::Fold(plain_sum(Term::from(Symbol::Cell).convert(accumulator), rounded, Overflow::Never, context))
}

fn weighted_sum(context: &Context) -> Method {
    Method::Fold(plain_sum(context.real_cell(), |sum| sum.convert(context.output), Overflow::Never, context))
}

fn count(_: &Options, context: &Context) -> Method {
    Method::Fold(Fold {
        state: vec![sum_of(Symbol::Weight(context.count_type()).into())],
        // Only an `f64` converts exactly at any count.
        result: Term::from(Symbol::Field(0)).convert(DType::F64).convert(context.output),
        gradient: Gradient::None,
        overflow: Overflow::Never,
    })
}
