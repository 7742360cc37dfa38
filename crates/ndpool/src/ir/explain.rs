//! Programs as text, with a line for each pass.

use super::expr::{Array, Expr, Leaf, Table};
use super::pass::{Operation, Pass, Store, Sums};
use super::program::Program;
use crate::geometry::cell_shape;
use crate::op::{Function, Monoid};
use std::fmt::{self, Display, Formatter};

impl Display for Program {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.passes.iter().try_for_each(|pass| writeln!(f, "{pass}"))
    }
}

impl Display for Pass {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} -> {:?}: state = {}", cell_shape(&self.axes), self.stored_shape(), self.operation)?;
        let store = |Store { value, view, adds }: &Store| {
            write!(f, "; {} {}= {value}", view.array, if *adds { "+" } else { "" })
        };
        self.stores.iter().try_for_each(store)
    }
}

impl Display for Operation {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fold(fields) => {
                let fields: Vec<String> = fields.iter().map(|(values, monoid)| format!("{monoid}({values})")).collect();
                f.write_str(&fields.join(", "))
            }
            Self::Sample { cells, .. } => write!(f, "Sample({cells})"),
            Self::Rank { cells, rank, and_above, .. } => {
                write!(f, "{rank:?}({cells}){}", if *and_above { " and above" } else { "" })
            }
            Self::RunningMean { cells, .. } => write!(f, "RunningMean({cells})"),
            Self::WeighAreas { fields, .. }
            | Self::Weigh { sums: Sums { fields, .. }, .. }
            | Self::WeighAxes { sums: Sums { fields, .. }, .. } => {
                let fields: Vec<String> = fields.iter().map(|values| format!("{}({values})", variant(self))).collect();
                f.write_str(&fields.join(", "))
            }
            Self::Correlate { cells, upstream, .. } => write!(f, "Correlate({cells}, {upstream})"),
            Self::ScatterAdd { values, indices, .. } => write!(f, "ScatterAdd({values}, {})", indices.view.array),
            Self::Scatter { values, indices } => write!(f, "Scatter({values}, {})", indices.view.array),
            Self::Unpad { source, .. } => write!(f, "Unpad({})", source.array),
            Self::Gather { source, indices } => write!(f, "Gather({}, {})", source.array, indices.view.array),
        }
    }
}

impl Display for Expr {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Leaf(leaf) => leaf.fmt(f),
            Self::Apply(function, first, None) => write!(f, "{function}({first})"),
            Self::Apply(function, first, Some(second)) => write!(f, "{function}({first}, {second})"),
        }
    }
}

impl Display for Leaf {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Load(view) => view.array.fmt(f),
            Self::Padded(padded) => write!(f, "Padded({})", padded.view.array),
            Self::Table(Table::Positions(_), _) => f.write_str("position"),
            Self::Table(Table::Origins(_), _) => f.write_str("origin"),
            Self::Table(Table::Cells { .. }, _) => f.write_str("cells"),
            Self::Table(Table::Ones, _) => f.write_str("1"),
            Self::Integer(integer, _) => integer.fmt(f),
            Self::State(field, _) => write!(f, "state.{field}"),
        }
    }
}

impl Display for Array {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Operand(operand) => f.write_str(operand.name()),
            Self::StateIn(number) => write!(f, "state_in{number}"),
            Self::StateOut(number) => write!(f, "state_out{number}"),
            Self::Temporary(number) => write!(f, "temporary{number}"),
        }
    }
}

/// The name of an enum's variant, without its fields.
fn variant(value: &impl fmt::Debug) -> String {
    format!("{value:?}").chars().take_while(char::is_ascii_alphanumeric).collect()
}

impl Display for Monoid {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(&variant(self))
    }
}

impl Display for Function {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if let Self::Convert(to) = self { to.fmt(f) } else { f.write_str(&variant(self)) }
    }
}
