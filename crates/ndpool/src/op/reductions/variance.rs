//! `var` and `std`.
//!
//! The state is a count, a mean, and the sum of squared distances from that mean, which merge by the rule of Chan,
//! Golub and LeVeque (1979). Unlike a sum of squares, it loses no digits to a large offset. If a square overflows or
//! underflows, the run starts again, and measures both in a *unit*: the power of two below the largest cell.

use super::definition::{Context, Definition, Field, Fold, Gradient, Method, Monoid, Overflow, Symbol, Term};
use super::options::Options;
use crate::array::DType;
use crate::op::formula::{Arithmetic, Formula, Parameters, RecordState};
use crate::op::function::{Function, Power};
use crate::op::operand::Goal;

pub(super) const VAR: Definition = Definition {
    options: &["ddof"],
    result_type: |_, input| if input.is_float() { input } else { DType::F64 },
    converts: true,
    mergeable: true,
    gives_empty: true,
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
        let (count, distance) = (count_a + count_b, mean_b - mean_a);
        let shift = distance * (count_b / count.max(count.constant(1.0)));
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

/// Those in a unit, which is the fourth field.
pub(crate) struct ScaledMoments;

impl RecordState for ScaledMoments {
    #[inline(always)]
    fn of_cell<N: Arithmetic>(cell: N) -> [N; 4] {
        let unit = cell.power_of_two();
        let [count, mean, squares, _] = Moments::of_cell(cell * unit.inverse_power_of_two());
        [count, mean, squares, unit]
    }

    #[inline(always)]
    fn merge<N: Arithmetic>(a: [N; 4], b: [N; 4]) -> [N; 4] {
        let unit = a[3].max(b[3]);
        let [count, mean, squares, _] = Moments::merge(in_unit(a, unit), in_unit(b, unit));
        [count, mean, squares, unit]
    }

    #[inline(always)]
    fn result<N: Arithmetic>(state @ [.., unit]: [N; 4], parameters @ [_, root]: Parameters) -> N {
        let result = Moments::result(state, parameters) * unit;
        if root == 1.0 { result } else { result * unit }
    }
}

#[inline(always)]
fn in_unit<N: Arithmetic>([count, mean, squares, own]: [N; 4], unit: N) -> [N; 4] {
    let scale = own * unit.inverse_power_of_two();
    [count, mean * scale, squares * scale * scale, unit]
}

/// The variance, or with `root` the standard deviation.
fn variance(root: bool, options: &Options, context: &Context) -> Method {
    // An `f32` holds any integer of two bytes.
    let real = if context.input.is_float() || context.input.size() <= 2 { context.real() } else { DType::F64 };
    let (cell, ddof) = (Term::from(Symbol::Cell).convert(real), options.ddof.unwrap_or(0) as f64);
    let scaled = context.precision.unbounded || context.goal != Goal::Result;

    // A cell `x` gets `slope * (x - mean)` from each window. So it sums their slopes, and their slopes times their means.
    let term = |times_mean: bool| {
        let formula = Formula::new(real, |[count, mean, squares, unit], [upstream]| {
            let freedom = count - count.constant(ddof);
            let slope = if root {
                // Equal cells get 0. Where the squares are NaN, they are passed on.
                squares.if_positive(upstream / (squares * freedom).sqrt() * unit.inverse_power_of_two(), squares)
            } else {
                (upstream + upstream) / freedom
            };
            [freedom.if_positive(if times_mean { slope * (mean * unit) } else { slope }, count.constant(0.0))]
        });
        Term::from(Symbol::Field(0)).join(Function::Formula(formula), Symbol::Upstream)
    };
    let times_cell = Function::RaiseSlope(Power { exponent: 2.0, floor: None });
    let gradient = Term::from(Symbol::Sum(0)).join(times_cell, cell.clone()).join(Function::Subtract, Symbol::Sum(1));

    let of_state = if scaled { Formula::of_state::<ScaledMoments> } else { Formula::of_state::<Moments> };
    let [of_cell, merge, result] = of_state(real, [ddof, root.into()]);
    Method::Fold(Fold {
        state: vec![Field {
            of_cell: cell.apply(Function::Formula(of_cell)),
            merge: Monoid::Formula(merge),
            neutral_cell: None,
        }],
        result: Term::from(Symbol::Field(0)).apply(Function::Formula(result)).convert(context.output),
        gradient: Gradient::ToAll { terms: vec![term(false), term(true)], of_cell: gradient },
        overflow: if scaled { Overflow::Never } else { Overflow::InSquares },
    })
}
