//! `var` and `std`.
//!
//! The state is a count, a mean, and the sum of squared distances from that mean, which merge by the rule of Chan,
//! Golub and LeVeque (1979). Unlike a sum of squares, it loses no digits to a large offset. If a square overflows or
//! underflows, the run starts again with [`PivotedMoments`]. Gradients always use those, since they need a cell's
//! distance from the mean to all its digits. Where cells have weights, the count is their sum.

use super::definition::{Context, Definition, Field, Fold, Gradient, Method, Monoid, Overflow, Symbol, Term};
use super::options::Options;
use crate::array::DType;
use crate::op::formula::{Arithmetic, Formula, Parameters, RecordState};
use crate::op::function::Function;
use crate::op::operand::Goal;

pub(super) const VAR: Definition = Definition {
    options: &["ddof", "cell_weights"],
    result_type: |_, input| if input.is_float() { input } else { DType::F64 },
    converts: true,
    mergeable: true,
    of_no_cells: Some(f64::NAN),
    ..Definition::new("var", |options, context| variance(false, options, context))
};

pub(super) const STD: Definition =
    Definition { name: "std", method: |options, context| variance(true, options, context), ..VAR };

/// The count, the mean and the sum of squared distances.
pub(crate) struct Moments;

impl RecordState for Moments {
    #[inline(always)]
    fn of_cell<N: Arithmetic>(cell: N) -> [N; 4] {
        // `cell - cell` is 0, or NaN for a cell that is not finite.
        #[allow(clippy::eq_op)]
        [cell.constant(1.0), cell, cell - cell, cell.constant(0.0)]
    }

    #[inline(always)]
    fn merge<N: Arithmetic>(
        [count_a, mean_a, squares_a, _]: [N; 4],
        [count_b, mean_b, squares_b, _]: [N; 4],
    ) -> [N; 4] {
        let count = count_a + count_b;
        let distance = mean_b - mean_a;
        let shift = distance * (count_b / count.if_positive(count, count.constant(1.0)));
        [count, mean_a + shift, squares_a + (squares_b + distance * shift * count_a), count.constant(0.0)]
    }

    /// The variance, or its root if the second parameter is 1.
    #[inline(always)]
    fn result<N: Arithmetic>([count, _, squares, _]: [N; 4], [ddof, root]: Parameters) -> N {
        let freedom = count - count.constant(ddof);
        let variance = squares / freedom;
        freedom.if_positive(if root == 1.0 { variance.sqrt() } else { variance }, count.constant(f64::NAN))
    }
}

/// The count, the mean, the sum of squared distances, and the *pivot*: the cell of the largest magnitude.
///
/// The mean is measured from the pivot, so it is accurate even where the cells differ only in their last bit. It and the
/// distances are in the pivot's *unit*, the power of two below it, so no square leaves its float's range.
pub(crate) struct PivotedMoments;

impl RecordState for PivotedMoments {
    #[inline(always)]
    fn of_cell<N: Arithmetic>(cell: N) -> [N; 4] {
        let [count, _, squares, zero] = Moments::of_cell(cell);
        [count, zero, squares, cell]
    }

    #[inline(always)]
    fn merge<N: Arithmetic>(a: [N; 4], b: [N; 4]) -> [N; 4] {
        let zero = a[0].constant(0.0);
        // The state that keeps its pivot goes first. So one of no cells never does, and changes nothing even on a GPU,
        // where `n / n` need not be 1.
        let b_keeps = b[3].max(zero - b[3]) - a[3].max(zero - a[3]);
        let (kept @ [.., pivot], [count, mean, squares, own]) = larger_first(b_keeps, a, b);
        let per_unit = pivot.power_of_two().inverse_power_of_two();
        let scale = own.power_of_two() * per_unit;
        let moved = [count, (own * per_unit - pivot * per_unit) + mean * scale, squares * scale * scale, pivot];
        let [count, mean, squares, _] = Moments::merge(kept, moved);
        [count, mean, squares, pivot]
    }

    #[inline(always)]
    fn result<N: Arithmetic>(state @ [.., pivot]: [N; 4], parameters @ [_, root]: Parameters) -> N {
        let unit = pivot.power_of_two();
        let result = Moments::result(state, parameters) * unit;
        if root == 1.0 { result } else { result * unit }
    }
}

/// `(b, a)` where `b_is_larger` is above 0, and `(a, b)` elsewhere.
#[inline(always)]
fn larger_first<N: Arithmetic>(b_is_larger: N, a: [N; 4], b: [N; 4]) -> ([N; 4], [N; 4]) {
    let mut first = a;
    let mut second = b;
    for field in 0..4 {
        first[field] = b_is_larger.if_positive(b[field], a[field]);
        second[field] = b_is_larger.if_positive(a[field], b[field]);
    }
    (first, second)
}

/// The gradient that some windows give a cell `x`, as a line: `slope * (x - pivot) * scale + height`.
///
/// The fields are in that order: slope, pivot, scale, height. The scale is a power of two, about one over the spread of
/// the pivot's window. Lines are added at the pivot of the narrowest window, which is near `x`, so no digits cancel.
pub(crate) struct Slopes;

impl RecordState for Slopes {
    #[inline(always)]
    fn merge<N: Arithmetic>(a: [N; 4], b: [N; 4]) -> [N; 4] {
        let ([slope, pivot, scale, height], other @ [other_slope, _, other_scale, _]) = larger_first(b[2] - a[2], a, b);
        let rescaled = other_slope * (other_scale * scale.inverse_power_of_two());
        [slope + rescaled, pivot, scale, height + Self::at(other, pivot)]
    }
}

impl Slopes {
    /// The line's value. Without a scale it is flat, whatever `x` is.
    #[inline(always)]
    fn at<N: Arithmetic>([slope, pivot, scale, height]: [N; 4], x: N) -> N {
        scale.if_positive(slope * (x * scale - pivot * scale) + height, height)
    }
}

/// A window hands its cells `slope * (x - mean)`, unless they are all equal or too few.
fn gradient(root: bool, options: &Options, context: &Context, real: DType) -> Gradient {
    let ddof = options.ddof.unwrap_or(0) as f64;
    let too_few = if context.is_weighted { 0.0 } else { ddof.max(options.least_cells() as f64 - 1.0) };
    let least_normal = if real == DType::F32 { f32::MIN_POSITIVE.into() } else { f64::MIN_POSITIVE };
    let line = Formula::new(real, |[count, mean, squares, pivot], [upstream]| {
        let zero = count.constant(0.0);
        let freedom = count - count.constant(ddof);
        let is_enough = count - count.constant(too_few);
        let squares = is_enough.if_positive(squares, zero);
        let unit = pivot.power_of_two();
        let norm = squares.sqrt();
        let spread = (norm * unit).max(count.constant(least_normal)).power_of_two();
        let scale = spread.inverse_power_of_two();
        let slope = if root {
            upstream / (norm * (unit * scale) * freedom.sqrt())
        } else {
            upstream / freedom * spread * count.constant(2.0)
        };
        let height = zero - slope * (mean * (unit * scale));
        // Where the squares are NaN, the height passes that on.
        let [slope, pivot, scale] = [slope, pivot, scale].map(|field| squares.if_positive(field, zero));
        [slope, pivot, scale, squares.if_positive(height, squares)]
    });
    let at_cell = Formula::new(real, |line, [cell]| [Slopes::at(line, cell)]);
    Gradient::ToAll {
        terms: vec![Term::from(Symbol::Field(0)).join(Function::Formula(line), Symbol::Upstream)],
        merge: Monoid::Formula(Formula::merging::<Slopes>(real)),
        of_cell: Term::from(Symbol::Sum(0)).join(Function::Formula(at_cell), Term::from(Symbol::Cell).convert(real)),
    }
}

/// A window hands the weights of its cells `factor * ((x - mean)^2 - variance)`, which is multiplied out here.
fn gradient_of_weights(root: bool, real: DType) -> Gradient {
    let coefficient = |power: usize| {
        let formula = Formula::new(real, |state @ [count, mean, _, pivot], [upstream]| {
            let zero = count.constant(0.0);
            let two = count.constant(2.0);
            let mean = pivot + mean * pivot.power_of_two();
            let variance = PivotedMoments::result(state, [0.0, 0.0]);
            let factor = if root {
                variance.if_positive(upstream / (two * variance.sqrt() * count), variance)
            } else {
                upstream / count
            };
            [factor * [mean * mean - variance, zero - two * mean, count.constant(1.0)][power]]
        });
        (Term::from(Symbol::Field(0)).join(Function::Formula(formula), Symbol::Upstream), power)
    };
    Gradient::OfWeights((0..3).map(coefficient).collect())
}

/// The variance, or with `root` the standard deviation.
fn variance(root: bool, options: &Options, context: &Context) -> Method {
    // An `f32` holds any integer of two bytes.
    let real = if context.input.is_float() || context.input.size() <= 2 { context.real() } else { DType::F64 };
    let is_pivoted = context.precision.unbounded || context.goal != Goal::Result;
    let of_state = if is_pivoted { Formula::of_state::<PivotedMoments> } else { Formula::of_state::<Moments> };
    let [of_cell, merge, result] = of_state(real, [options.ddof.unwrap_or(0) as f64, root.into()]);
    let mut of_cell = Term::from(Symbol::Cell).convert(real).apply(Function::Formula(of_cell));
    if context.is_weighted {
        let counted = Formula::new(real, |[_, mean, squares, pivot], [weight]| [weight, mean, squares, pivot]);
        of_cell = of_cell.join(Function::Formula(counted), Symbol::Weight(real));
    }
    Method::Fold(Fold {
        state: vec![Field { of_cell, merge: Monoid::Formula(merge), neutral_cell: None }],
        result: Term::from(Symbol::Field(0)).apply(Function::Formula(result)).convert(context.output),
        gradient: match context.goal {
            Goal::WeightsGradient(_) => gradient_of_weights(root, real),
            _ => gradient(root, options, context, real),
        },
        overflow: if is_pivoted { Overflow::Never } else { Overflow::InSquares },
    })
}
