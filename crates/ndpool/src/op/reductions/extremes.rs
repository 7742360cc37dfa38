//! `max` and `min`. Where the argmax is wanted, each cell carries its index along.

use super::definition::{Context, Definition, Field, Fold, Gradient, Method, Monoid, Overflow, Symbol, Term};
use crate::array::DType;
use crate::op::function::Function;
use crate::op::types::Indexed;

pub(super) const MAX: Definition = Definition {
    mergeable: true,
    has_indices: true,
    ..Definition::new("max", |_, context| of_cells(Monoid::Max, context))
};

pub(super) const MIN: Definition =
    Definition { name: "min", method: |_, context| of_cells(Monoid::Min, context), ..MAX };

fn of_cells(merge: Monoid, context: &Context) -> Method {
    let field = Field { of_cell: Symbol::Cell.into(), neutral_cell: Some(merge.identity()), merge };
    extreme(field, context.input, Symbol::Sum(0).into(), context)
}

/// The maximum or minimum of a field whose values have this type. `gradient` is as in [`Gradient::ToArgmax`].
pub(super) fn extreme(mut field: Field, dtype: DType, gradient: Term, context: &Context) -> Method {
    let mut result = Term::from(Symbol::Field(0));
    if let Some(last_index) = context.last_index {
        let indexed = Indexed::new(dtype, field.merge == Monoid::Min, last_index);
        // No cell is neutral: it would tie with a real cell of the same value, and might win by its index.
        let of_cell = field.of_cell.join(Function::WithIndex(indexed), Symbol::Index);
        field = Field { of_cell, merge: Monoid::Max, neutral_cell: None };
        result = result.apply(Function::CellOf);
    }
    let result = result.convert(context.output);
    let gradient = Gradient::ToArgmax(gradient);
    Method::Fold(Fold { state: vec![field], result, gradient, overflow: Overflow::Never })
}
