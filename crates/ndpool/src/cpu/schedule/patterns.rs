//! Finds the parts of an expression that a loop can do in place of a map.

use crate::array::DType;
use crate::geometry::Axis;
use crate::ir::{Expr, Leaf, Operation, Pass, Table};
use crate::op::{Function, Monoid, Tree};

pub(crate) fn is_state(expr: &Expr) -> bool {
    matches!(expr, Tree::Leaf(Leaf::State(..)))
}

/// The first part of an expression for which `read` gives something, if no other part reads the state.
pub(crate) fn only_reader<T>(expr: &Expr, read: &impl Fn(&Expr) -> Option<T>) -> Option<(T, Expr)> {
    let reads_state = |expr: &Expr| expr.leaves().iter().any(|leaf| matches!(leaf, Leaf::State(..)));
    match (read(expr), expr) {
        (Some(found), _) => Some((found, expr.clone())),
        (None, Tree::Apply(_, first, second)) if !second.as_deref().is_some_and(reads_state) => {
            only_reader(first, read)
        }
        _ => None,
    }
}

/// What a quotient divides, and its divisor if that is the same for all windows or the number of their cells.
pub(crate) fn quotient<'a>(expr: &'a Expr, axes: &[Axis]) -> Option<(&'a Expr, Option<i128>)> {
    let Tree::Apply(Function::Divide, dividend, Some(divisor)) = expr else { return None };
    match &**divisor {
        Tree::Leaf(Leaf::Integer(divisor, _)) => Some((dividend, Some(*divisor))),
        Tree::Leaf(Leaf::Table(Table::Cells { axes: own, padding: false, footprint: None }, _)) if own == axes => {
            Some((dividend, None))
        }
        _ => None,
    }
}

/// What a gradient divides by a constant before it sums, and that constant, if the division can as well come after.
/// The sum may then overflow, so the pass must be one that is done again if it does.
pub(crate) fn deferred_quotient<'a>(pass: &Pass, values: &'a Expr) -> Option<(&'a Expr, i128)> {
    let (dividend, divisor) = quotient(values, &pass.axes)?;
    let is_small = dividend.leaves()[0].ty() == DType::F16.into();
    Some((dividend, divisor?)).filter(|_| is_small || pass.detects.is_some())
}

/// For a fold of one field that stores one thing: the values that it merges, how, and what it stores.
pub(crate) fn single_fold(pass: &Pass) -> Option<(&Expr, &Monoid, Expr)> {
    let (Operation::Fold(fields), [store]) = (&pass.operation, &pass.stores[..]) else { return None };
    let [(values, monoid)] = &fields[..] else { return None };
    pass.footprint.is_none().then(|| (values, monoid, store.written()))
}
