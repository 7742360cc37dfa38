//! The reductions. Each has one [`Definition`], in the file of its family.

mod definition;
mod extremes;
mod options;
mod powers;
mod ranks;
mod stochastic;
mod sums;
pub(crate) mod variance;

pub(crate) use definition::{Context, Definition, Field, Fold, Gradient, Method, Overflow, Ranks, Symbol, Term};
pub use definition::{Monoid, Precision, Rank};
pub(crate) use options::Options;

use std::fmt;

/// How the cells of a window become one result. Padding and masked cells take no part.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Reduction {
    /// The largest cell, or NaN if any cell is.
    Max,
    /// The smallest cell, or NaN if any cell is.
    Min,
    /// The sum: a `u64` for unsigned integers and an `i64` for other integers and `bool`. One that does not fit
    /// is an [`Error::Overflow`](crate::Error::Overflow).
    Sum,
    /// The sum over a divisor, by default the number of real cells. Integers round to nearest, halves to even. Of
    /// `bool`s it is the share that is true, as an `f64`. With [weights](crate::Operands::weights) of any kind, it is
    /// the weighted sum over the weight of the real cells.
    Mean,
    /// The norm `(sum of |x|^p)^(1/p)`, with [`p`](crate::Pool::p) 2 by default. For floats.
    Lp,
    /// The generalised mean `mean(max(x, eps)^p)^(1/p)`, with [`p`](crate::Pool::p) 3 and [`eps`](crate::Pool::eps)
    /// 1e-6 by default. For floats.
    Gem,
    /// The sum of the cells of a sliding window, each times its [weight](crate::Operands::weights). For integers and
    /// `bool` it is an `f64`.
    Weighted,
    /// In [training](crate::Pool::training), a positive cell drawn with a chance in proportion to its value. Otherwise
    /// the expectation of that. It is 0 where no cell is positive. For floats.
    Stochastic,
    /// The middle cell in sorted order, or NaN if any cell is. Of two, it is the [lower](crate::Pool::middle) by default.
    Median,
    /// The most frequent value, and the smallest of equally frequent ones. For integers and `bool`.
    Mode,
    /// The variance: the sum of squared distances from the mean, over the number of cells less
    /// [`ddof`](crate::Pool::ddof). It is NaN if that leaves none. For integers and `bool` it is an `f64`.
    Var,
    /// The standard deviation: the root of [`Var`](Self::Var).
    Std,
    /// The value at the share [`q`](crate::Pool::q) of the way through the sorted cells, as `numpy.quantile` gives it,
    /// or NaN if any cell is. For integers and `bool`, a [method](QuantileMethod) that mixes two cells gives an `f64`.
    Quantile,
    /// The number of real cells, as an `i64`. It is never empty, and has no gradient.
    Count,
}

/// Which value a quantile takes where it falls between two cells.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum QuantileMethod {
    /// A linear interpolation between them.
    Linear,
    /// The smaller.
    Lower,
    /// The larger.
    Higher,
    /// Their mean.
    Midpoint,
    /// The nearer, and halfway between them that of even rank.
    Nearest,
}

/// Which value a median takes from a window with an even number of cells, which has two in the middle.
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

macro_rules! definitions {
    ($($reduction:ident => $definition:path,)*) => {
        impl Reduction {
            /// Every reduction.
            #[doc(hidden)]
            pub const ALL: &[Self] = &[$(Self::$reduction),*];

            pub(crate) fn definition(self) -> &'static Definition {
                match self { $(Self::$reduction => &$definition,)* }
            }
        }
    };
}

definitions! {
    Max => extremes::MAX,
    Min => extremes::MIN,
    Sum => sums::SUM,
    Mean => sums::MEAN,
    Lp => powers::LP,
    Gem => powers::GEM,
    Weighted => sums::WEIGHTED,
    Stochastic => stochastic::STOCHASTIC,
    Median => ranks::MEDIAN,
    Mode => ranks::MODE,
    Var => variance::VAR,
    Std => variance::STD,
    Quantile => ranks::QUANTILE,
    Count => sums::COUNT,
}

/// Runs `$body` with `$state` naming the [`RecordState`](super::RecordState) that a formula belongs to.
macro_rules! with_state {
    ($formula:expr, $state:ident => $body:expr) => {
        $crate::op::with_state!($formula, $state => $body;
            $crate::op::reductions::variance::Moments,
            $crate::op::reductions::variance::PivotedMoments,
            $crate::op::reductions::variance::Slopes)
    };
    ($formula:expr, $state:ident => $body:expr; $($type:ty),*) => {
        match $formula.state {
            $(state if state == Some(std::any::TypeId::of::<$type>()) => { type $state = $type; $body })*
            _ => unreachable!("the formula is not that of a state in this list"),
        }
    };
}

pub(crate) use with_state;

impl Reduction {
    /// Its name in Python, as `Display` writes it.
    #[doc(hidden)]
    pub fn name(self) -> &'static str {
        self.definition().name
    }
}

impl fmt::Display for Reduction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
