//! What users ask for: windows, a reduction, and the operands of a run.
//!
//! Each reduction is defined once, in [`reductions`], as [`Tree`]s of [`Function`]s. Every back end computes those.

mod formula;
mod function;
mod operand;
mod operator;
mod quantile;
mod random;
pub(crate) mod reductions;
mod regions;
mod tree;
mod types;
mod window;

pub(crate) use formula::{Arithmetic, MAX_VALUES, Parameters, RecordState};
pub use formula::{Formula, Instruction, MAX_FIELDS};
pub use function::{Function, Power, SHRINK};
pub use operand::{ByOperand, Goal, Operand};
pub use operator::Operator;
pub(crate) use operator::{OperatorKind, Part};
pub use quantile::{Quantile, Rounding};
pub(crate) use random::{fresh_seed, random_bits};
pub(crate) use reductions::with_state;
pub(crate) use reductions::{Context, Field, Fold, Gradient, Method, Options, Overflow, Ranks, Symbol, Term};
pub use reductions::{Middle, Monoid, Precision, QuantileMethod, Rank, Reduction};
pub use regions::Regions;
pub use tree::Tree;
pub use types::{Indexed, Type};
pub use window::{Bins, Padding, PaddingMode, Window};
pub(crate) use window::{Size, bits};
