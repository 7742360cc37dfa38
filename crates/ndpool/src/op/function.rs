//! The functions of one or two values that reductions are written in. Each back end has its own code for each.

use super::formula::Formula;
use super::quantile::Quantile;
use super::types::{Indexed, Type};
use crate::array::{DType, Scalar};
use std::sync::Arc;

/// A function that is applied to each cell or window. Below, `a` and `b` are its operands.
///
/// A *real* is an `f32` or an `f64`, and an *accumulator* is a real or [`Type::Unbounded`].
#[derive(Clone, Debug, PartialEq)]
pub enum Function {
    /// The nearest value of another type. A real saturates in an integer type, and an integer wraps.
    Convert(Type),
    /// `a` itself, which is an integer of 64 or 128 bits. One below the first bound or above the second stops the run.
    /// The bounds are less than 2^64 apart.
    Within(i128, i128),
    /// `a` itself, which is a real. One that is not above 0 stops the run.
    Positive,
    /// The `f64` that is left of another after C has cast it to this type: integers are truncated, and wrap.
    Cast(DType),
    /// `abs(a)`, of a real.
    Magnitude,
    /// `a + b`, of reals.
    Add,
    /// `a - b`, of reals.
    Subtract,
    /// An accumulator times a real.
    Multiply,
    /// The real `a` times the weight `b`, or 0 where that is, whatever `a` holds.
    Weigh,
    /// An accumulator over a real.
    Divide,
    /// An accumulator times this number.
    Scale(f64),
    /// `a / b` of `i128`s, as this integer type: to the nearest, halves to even, and saturated.
    DivideRounding(DType),
    /// The mean of two cells. Integers round to the nearest, halves to even.
    Midpoint,
    /// The weight of this quantile in a linear interpolation, for the `f64` count `a` of a window's cells.
    Weight(Quantile),
    /// A real over [`SHRINK`]. One that only rounding took past the largest float gives that float.
    Unshrink,
    /// `a` if that real is finite, and else `b`.
    FiniteOr,

    /// The power of a real, in an accumulator of this type.
    Raise(Power, Type),
    /// The derivative of [`Raise`](Self::Raise) by the exponent.
    RaiseByExponent(Power, Type),
    /// An accumulator times the derivative of [`Raise`](Self::Raise) at the real `b`, over the exponent. It is 0 where
    /// either operand is, whatever the other holds, and below the floor.
    RaiseSlope(Power),
    /// The root of an accumulator with this exponent, as a real of this type.
    Root(f64, DType),
    /// The root of an accumulator over the accumulator itself, or 0 if that is.
    RootSlope(f64),
    /// The derivative of a root by its exponent, from the means of `Raise` and of `RaiseByExponent`.
    RootByExponent(f64, DType),
    /// `a / b` of accumulators, as a real of this type. It is `b` where that is 0 or infinite.
    Ratio(DType),
    /// The real `a` over the accumulator `b`, or 0 where that is.
    Share,

    /// The cell `a` with the index `b`.
    WithIndex(Indexed),
    /// The cell of a value that [has an index](Type::Indexed).
    CellOf,
    /// Its index.
    IndexOf,
    /// Its index less `b`, which is that at which its window starts, as a byte.
    TapOf,
    /// The random real in `(0, 1]` that the run's seed gives the position `a` plus this offset.
    Uniform(DType, i64),

    /// `a` where the byte `b` is not 0, and else the nearest value to this. For an indexed value it is the lowest.
    Keep(Scalar),
    /// Like [`Keep`](Self::Keep), where the count `b` is at least this.
    KeepEnough(usize, Scalar),
    /// A float, with this in place of NaN.
    ReplaceNan(f64),
    /// 0 for NaN and 1 for any other float, as this type.
    IsNumber(DType),
    /// 0 for a byte or a real that is 0 and 1 for any other, as this type.
    IsKept(DType),

    /// Any other arithmetic on reals and records of them.
    Formula(Arc<Formula>),
}

/// Cells that are scaled by this cannot overflow in a sum. It is 2^-64, so the products are exact unless they are tiny.
pub const SHRINK: f64 = 1.0 / (1u128 << 64) as f64;

/// How a cell is raised to a power. NaN stays NaN.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Power {
    /// It is above 0.
    pub exponent: f64,
    /// The least that a cell counts as, or `None` if it counts as its magnitude.
    pub floor: Option<f64>,
}

impl Function {
    /// The type of the result, or `None` if the function does not take such operands.
    pub(crate) fn result_type(&self, a: Type, b: Option<Type>) -> Option<Type> {
        use DType::{F32, F64, I64, U8, U64};
        use Type::{Cell, I128, Unbounded};
        let is_accumulator = a.is_real() || a == Unbounded;
        // An unbounded accumulator meets reals of either type.
        let meets = |real: Type| real.is_real() && (a == real || a == Unbounded);
        let is_float = matches!(a, Cell(dtype) if dtype.is_float());
        let (fits, result) = match (self, a, b) {
            (Self::Convert(to), Cell(_), None) => (matches!(to, Cell(_) | I128), *to),
            (Self::Convert(to), I128, None) => (matches!(to, Cell(I64 | U64)), *to),
            (Self::Within(..), Cell(I64 | U64) | I128, None) => (true, a),
            (Self::Positive | Self::Magnitude | Self::Unshrink, _, None) => (a.is_real(), a),
            (Self::Cast(to), Cell(F64), None) => (!matches!(to, DType::Bool | DType::F16 | DType::BF16 | F64), a),
            (Self::Add | Self::Subtract | Self::Weigh | Self::FiniteOr, _, Some(b)) => (a.is_real() && a == b, a),
            (Self::Multiply | Self::Divide, _, Some(b)) => (meets(b), a),
            (Self::Scale(_) | Self::RootSlope(_), _, None) => (is_accumulator, a),
            (Self::DivideRounding(to), I128, Some(I128)) => (!to.is_float(), Cell(*to)),
            (Self::Midpoint, Cell(_), Some(b)) => (a == b, a),
            (Self::Weight(_), Cell(F64), None) => (true, a),
            (Self::Raise(_, to) | Self::RaiseByExponent(_, to), _, None) => {
                (a.is_real() && (*to == a || *to == Unbounded), *to)
            }
            (Self::RaiseSlope(_), _, Some(b)) => (meets(b), b),
            (Self::Root(_, to), _, None) => (meets(Cell(*to)), Cell(*to)),
            (Self::RootByExponent(_, to) | Self::Ratio(to), _, Some(b)) => (a == b && meets(Cell(*to)), Cell(*to)),
            (Self::Share, _, Some(b)) => (a.is_real() && (a == b || b == Unbounded), b),
            (Self::WithIndex(indexed), Cell(cell), Some(Cell(I64))) => (indexed.cell == cell, Type::Indexed(*indexed)),
            (Self::CellOf, Type::Indexed(indexed), None) => (true, Cell(indexed.cell)),
            (Self::IndexOf, Type::Indexed(_), None) => (true, Cell(I64)),
            (Self::TapOf, Type::Indexed(_), Some(Cell(I64))) => (true, Cell(U8)),
            (Self::Uniform(to, _), Cell(I64), None) => (Cell(*to).is_real(), Cell(*to)),
            (Self::Keep(_), _, Some(Cell(U8))) | (Self::KeepEnough(..), _, Some(Cell(U8 | F32 | F64))) => (true, a),
            (Self::ReplaceNan(_), _, None) => (is_float, a),
            (Self::IsNumber(to), _, None) => (is_float, Cell(*to)),
            (Self::IsKept(to), Cell(U8 | F32 | F64), None) => (true, Cell(*to)),
            (Self::Formula(formula), ..) => (formula.operand_types() == (a, b), formula.result_type()),
            _ => return None,
        };
        fits.then_some(result)
    }
}
