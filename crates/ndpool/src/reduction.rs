//! What is made of each window, as users ask for it.

use crate::element::DType;
use crate::error::{Result, mismatch, require};
use crate::scalar::Scalar;
use crate::window::{Size, Window};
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
    /// The norm `(sum of |x|^p)^(1/p)`, with [`p`](crate::Pool::p) 2 by default. For floats.
    Lp,
    /// The generalised mean `mean(max(x, eps)^p)^(1/p)`, with [`p`](crate::Pool::p) 3 and [`eps`](crate::Pool::eps)
    /// 1e-6 by default. For floats.
    Gem,
    /// The sum of the cells of a sliding window, each times its [weight](crate::Operands::weights). For floats.
    Weighted,
    /// In [training](crate::Pool::training), a positive cell drawn with a chance in proportion to its value. Otherwise
    /// the expectation of that. It is 0 where no cell is positive. For floats.
    Stochastic,
    /// The middle cell in order, or NaN if there is one. Of two, it is the [lower](crate::Pool::middle) by default.
    Median,
    /// The most frequent value, and the smallest of equally frequent ones. For integers and `bool`.
    Mode,
}

/// What a median makes of the two middle cells of an even number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Middle {
    /// The smaller, as in PyTorch.
    Lower,
    /// The larger, as in SciPy's filter.
    Upper,
    /// Their mean, as in NumPy. Integers round to nearest, halves to even.
    Midpoint,
}

impl Reduction {
    pub(crate) fn is_extreme(self) -> bool {
        matches!(self, Self::Max | Self::Min)
    }

    /// Whether it takes every element type, and no operand or option but a divisor.
    fn is_basic(self) -> bool {
        match self {
            Self::Max | Self::Min | Self::Sum | Self::Mean => true,
            Self::Lp | Self::Gem | Self::Weighted | Self::Stochastic | Self::Median | Self::Mode => false,
        }
    }

    /// What can be read in place of a masked cell without changing a sum or an extreme.
    pub(crate) fn neutral_cell(self) -> f64 {
        match self {
            Self::Max => f64::NEG_INFINITY,
            Self::Min => f64::INFINITY,
            Self::Sum | Self::Mean | Self::Lp | Self::Weighted | Self::Stochastic => 0.0,
            // These have none, and take masked cells out at a later step.
            Self::Gem | Self::Median | Self::Mode => 0.0,
        }
    }
}

impl fmt::Display for Reduction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Max => "max",
            Self::Min => "min",
            Self::Sum => "sum",
            Self::Mean => "mean",
            Self::Lp => "lp",
            Self::Gem => "gem",
            Self::Weighted => "weighted",
            Self::Stochastic => "stochastic",
            Self::Median => "median",
            Self::Mode => "mode",
        })
    }
}

/// A reduction and its options.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Formula {
    pub reduction: Reduction,
    pub count_include_pad: Option<bool>,
    pub divisor_override: Option<i64>,
    pub p: Option<f64>,
    pub eps: Option<f64>,
    pub training: Option<bool>,
    pub middle: Option<Middle>,
    pub skip_nan: bool,
    pub min_count: Option<usize>,
    pub empty: Option<Scalar>,
}

/// Above this, a norm is its maximum to eleven digits, and powers would outgrow any accumulator.
const MAX_P: f64 = 1e12;

impl Formula {
    pub fn new(reduction: Reduction) -> Self {
        Self {
            reduction,
            count_include_pad: None,
            divisor_override: None,
            p: None,
            eps: None,
            training: None,
            middle: None,
            skip_nan: false,
            min_count: None,
            empty: None,
        }
    }

    pub fn p(&self) -> f64 {
        self.p.unwrap_or(if self.reduction == Reduction::Gem { 3.0 } else { 2.0 })
    }

    /// The least that a cell counts as, or `None` if it counts as its magnitude.
    pub fn floor(&self) -> Option<f64> {
        use Reduction::*;
        match self.reduction {
            Gem => Some(self.eps.unwrap_or(1e-6)),
            Stochastic => Some(0.0),
            Max | Min | Sum | Mean | Lp | Weighted | Median | Mode => None,
        }
    }

    pub fn min_count(&self) -> usize {
        self.min_count.unwrap_or(1)
    }

    /// The result of a window with too few real cells.
    pub fn empty(&self, result: DType) -> Scalar {
        let nan = result.is_float() && self.reduction != Reduction::Sum;
        self.empty.unwrap_or(Scalar::Real(if nan { f64::NAN } else { 0.0 }))
    }

    pub fn is_max_norm(&self) -> bool {
        self.reduction == Reduction::Lp && self.p() > MAX_P
    }

    /// Whether it is a mean of cells whose sum can overflow. Those of `f16` and of integers cannot.
    pub fn is_mean_of_huge_type(&self, input: DType) -> bool {
        self.reduction == Reduction::Mean && matches!(input, DType::BF16 | DType::F32 | DType::F64)
    }

    pub fn draws(&self) -> bool {
        self.training == Some(true)
    }

    /// Whether each result is one cell, which gets all its gradient.
    pub fn picks(&self) -> bool {
        self.reduction.is_extreme() || self.is_max_norm() || self.draws()
    }

    /// Whether some gradient depends on the input's cells.
    pub fn needs_input(&self) -> bool {
        if self.picks() { self.is_max_norm() } else { self.skip_nan || !self.reduction.is_basic() }
    }

    pub fn check(&self, window: &Window) -> Result<()> {
        use Reduction::*;
        let reduction = self.reduction;
        for (option, given, owners) in [
            ("count_include_pad", self.count_include_pad.is_some(), &[Mean][..]),
            ("divisor_override", self.divisor_override.is_some(), &[Mean]),
            ("p", self.p.is_some(), &[Lp, Gem]),
            ("eps", self.eps.is_some(), &[Gem]),
            ("training", self.training.is_some(), &[Stochastic]),
            ("median", self.middle.is_some(), &[Median]),
        ] {
            if given && !owners.contains(&reduction) {
                let owners: Vec<String> = owners.iter().map(ToString::to_string).collect();
                return Err(mismatch!("{option} is an option of {}, not of {reduction}", owners.join(" and ")));
            }
        }
        require!(self.divisor_override != Some(0), "divisor_override is 0, but may be any other integer");
        require!(self.min_count != Some(0), "min_count is 0, but must be at least 1");
        let (p, eps) = (self.p(), self.eps.unwrap_or(0.0));
        require!(p > 0.0, "p (norm_type) is {p}, but must be above 0");
        require!(p <= MAX_P || reduction == Lp, "p is {p}, but that of gem must be at most {MAX_P:e}");
        require!(eps >= 0.0 && eps.is_finite(), "eps is {eps}, but must be finite and not negative");
        match window.size {
            Size::Kernel(_) => {}
            Size::Output(_) => {
                require!(
                    reduction != Weighted,
                    "weighted pooling needs sliding windows: give kernel_size, not output_size"
                );
            }
            Size::Levels(_) => {
                require!(reduction.is_basic(), "a spatial pyramid takes max, min, sum or mean, not {reduction}");
                require!(!self.skip_nan && self.min_count() == 1, "a spatial pyramid takes no skip_nan or min_count");
            }
            _ => {
                require!(reduction.is_extreme(), "fractional windows take max or min, not {reduction}");
            }
        }
        Ok(())
    }

    /// The type of the result: `asked`, if that is allowed, or else the reduction's own.
    pub fn result_type(&self, input: DType, asked: Option<DType>) -> Result<DType> {
        use Reduction::*;
        let reduction = self.reduction;
        let own = match reduction {
            Mode if input.is_float() => {
                return Err(mismatch!("mode pooling is for integers and bool, but the input is {input}"));
            }
            Lp | Gem | Weighted | Stochastic if !input.is_float() => {
                return Err(mismatch!("{reduction} pooling is for floats, but the input is {input}"));
            }
            Sum if input.is_unsigned() => DType::U64,
            Sum if !input.is_float() => DType::I64,
            Max | Min | Sum | Mean | Lp | Gem | Weighted | Stochastic | Median | Mode => input,
        };
        let converts = matches!(reduction, Sum | Mean);
        let result = asked.unwrap_or(own);
        require!(
            self.empty(result).fits(result),
            "empty is {}, which the result's {result} cannot hold",
            self.empty(result)
        );
        match asked {
            Some(asked) if asked != own && !(converts && asked.is_float()) => {
                let or = if converts { " or a float" } else { "" };
                Err(mismatch!("the dtype of the {reduction} of {input} is {own}{or}, not {asked}"))
            }
            _ => Ok(result),
        }
    }
}
