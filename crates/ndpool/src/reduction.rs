//! What is made of each window, as users ask for it.

use crate::element::DType;
use crate::error::{Result, mismatch, require};
use std::fmt;

/// What is made of each window's real cells.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Reduction {
    /// The largest cell, or NaN if there is one.
    Max,
    /// The smallest cell, or NaN if there is one.
    Min,
    /// The sum: a `u64` for unsigned integers and an `i64` for other integers and `bool`, which wraps if it must.
    Sum,
    /// The sum over a divisor, by default the number of real cells. Integers round to nearest, halves to even.
    Mean,
}

impl fmt::Display for Reduction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Max => "max",
            Self::Min => "min",
            Self::Sum => "sum",
            Self::Mean => "mean",
        })
    }
}

/// A reduction and its options.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Formula {
    pub reduction: Reduction,
    pub count_include_pad: Option<bool>,
    pub divisor_override: Option<i64>,
}

impl Formula {
    pub fn new(reduction: Reduction) -> Self {
        Self { reduction, count_include_pad: None, divisor_override: None }
    }

    pub fn check(&self) -> Result<()> {
        for (option, given, owner) in [
            ("count_include_pad", self.count_include_pad.is_some(), Reduction::Mean),
            ("divisor_override", self.divisor_override.is_some(), Reduction::Mean),
        ] {
            if given && self.reduction != owner {
                return Err(mismatch!("{option} is an option of {owner}, not of {}", self.reduction));
            }
        }
        require!(self.divisor_override != Some(0), "divisor_override is 0, but may be any other integer");
        Ok(())
    }

    /// The type of the result: `asked`, if that is allowed, or else the reduction's own.
    pub fn result_type(&self, input: DType, asked: Option<DType>) -> Result<DType> {
        let reduction = self.reduction;
        let own = match reduction {
            Reduction::Sum if input.is_unsigned() => DType::U64,
            Reduction::Sum if !input.is_float() => DType::I64,
            _ => input,
        };
        let converts = matches!(reduction, Reduction::Sum | Reduction::Mean);
        match asked {
            Some(asked) if asked != own && !(converts && asked.is_float()) => {
                let or = if converts { " or a float" } else { "" };
                Err(mismatch!("the dtype of the {reduction} of {input} is {own}{or}, not {asked}"))
            }
            _ => Ok(asked.unwrap_or(own)),
        }
    }
}
