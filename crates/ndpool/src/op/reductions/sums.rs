//! `sum`, `mean` and `weighted`.

use super::definition::{Context, Definition, Field, Fold, Gradient, Method, Monoid, Overflow, Symbol, Takes, Term};
use super::options::Options;
use crate::array::DType;
use crate::op::function::{Function, SHRINK};
use crate::op::operand::Goal;
use crate::op::types::Type;

pub(super) const SUM: Definition = Definition {
    result_type: |_, input| match input {
        _ if input.is_float() => input,
        _ if input.is_unsigned() => DType::U64,
        _ => DType::I64,
    },
    converts: true,
    empty: 0.0,
    gives_empty: true,
    mergeable: true,
    ..Definition::new("sum", sum)
};

pub(super) const MEAN: Definition = Definition {
    options: &["count_include_pad", "divisor_override"],
    converts: true,
    mergeable: true,
    ..Definition::new("mean", mean)
};

pub(super) const WEIGHTED: Definition =
    Definition { takes: Takes::Floats, ..Definition::new("weighted", |_, _| Method::Weighted) };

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
        bound if context.input.is_float() || bound < 2f64.powi(22) => Some(context.real()),
        bound if context.output.is_float() || bound < 2f64.powi(51) => Some(DType::F64),
        _ => None,
    }
}

fn sum(_: &Options, context: &Context) -> Method {
    let accumulator = float_accumulator(context).unwrap_or(context.output);
    let in_cells = |symbol| {
        Term::from(symbol).apply((context.cell_weight != 1.0).then(|| Function::Scale(context.cell_weight.recip())))
    };
    Method::Fold(Fold {
        state: vec![sum_of(Term::from(Symbol::Cell).convert(accumulator))],
        result: in_cells(Symbol::Field(0)).convert(context.output),
        gradient: Gradient::ToAll { terms: vec![in_cells(Symbol::Upstream)], of_cell: Symbol::Sum(0).into() },
        overflow: Overflow::Never,
    })
}

fn mean(_: &Options, context: &Context) -> Method {
    let cell = Term::from(Symbol::Cell);
    let divided = |symbol: Symbol, real: DType| Term::from(symbol).join(Function::Divide, Symbol::Divisor(real.into()));
    // A sum of `f16`s cannot overflow an `f32`, nor one of `f32`s an `f64`.
    let can_overflow =
        matches!((context.input, context.real()), (DType::BF16 | DType::F32, DType::F32) | (DType::F64, _));
    let (state, result) = match float_accumulator(context) {
        Some(real) if can_overflow && context.precision.unbounded => {
            // A second sum, of shrunken cells, serves the windows whose plain sum has overflowed.
            let shrunken = cell.clone().convert(real).apply(Function::Scale(SHRINK));
            let [plain, rescued] = [0, 1].map(|field| divided(Symbol::Field(field), real));
            let result = plain.join(Function::FiniteOr, rescued.apply(Function::Unshrink));
            (vec![sum_of(cell.convert(real)), sum_of(shrunken)], result)
        }
        Some(real) => (vec![sum_of(cell.convert(real))], divided(Symbol::Field(0), real)),
        None => {
            let accumulator = if integer_bound(context) < 2f64.powi(63) { DType::I64.into() } else { Type::I128 };
            let sum = Term::from(Symbol::Field(0)).convert(Type::I128);
            let result = sum.join(Function::DivideRounding(context.output), Symbol::Divisor(Type::I128));
            (vec![sum_of(cell.convert(accumulator))], result)
        }
    };
    Method::Fold(Fold {
        state,
        result: result.convert(context.output),
        gradient: Gradient::ToAll {
            terms: vec![divided(Symbol::Upstream, context.real())],
            of_cell: Symbol::Sum(0).into(),
        },
        overflow: if can_overflow && context.goal == Goal::Result { Overflow::InSum } else { Overflow::Never },
    })
}
