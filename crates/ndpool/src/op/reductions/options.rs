//! A reduction with its options, and their checks.

use super::definition::{Context, Definition, Method, Precision, Takes};
use super::{Middle, QuantileMethod, Reduction};
use crate::array::{DType, Result, Scalar, mismatch, require};
use crate::op::operand::{Goal, Operand};
use crate::op::window::{Bins, Size, Window};

/// A reduction and its options. One that is `None` was not given.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Options {
    pub reduction: Reduction,
    pub count_include_pad: Option<bool>,
    pub divisor_override: Option<i64>,
    pub p: Option<f64>,
    pub eps: Option<f64>,
    pub training: Option<bool>,
    pub middle: Option<Middle>,
    pub ddof: Option<usize>,
    pub q: Option<f64>,
    pub method: Option<QuantileMethod>,
    pub skip_nan: bool,
    pub min_count: Option<usize>,
    pub empty: Option<Scalar>,
    /// Whether its runs will have weights of cells, for a front end that leaves the result's type to the plan.
    pub weighs_cells: bool,
    /// Whether a weighted sum, a mean or a quantile is computed as `scipy.ndimage` does it, to the last bit.
    pub as_scipy: bool,
}

/// Above this, a norm is its maximum to eleven digits, and powers would outgrow any accumulator.
pub(super) const MAX_P: f64 = 1e12;

impl Options {
    pub fn new(reduction: Reduction) -> Self {
        Self {
            reduction,
            count_include_pad: None,
            divisor_override: None,
            p: None,
            eps: None,
            training: None,
            middle: None,
            ddof: None,
            q: None,
            method: None,
            skip_nan: false,
            min_count: None,
            empty: None,
            weighs_cells: false,
            as_scipy: false,
        }
    }

    pub fn definition(&self) -> &'static Definition {
        self.reduction.definition()
    }

    pub fn method(&self, context: &Context) -> Method {
        (self.definition().method)(self, context)
    }

    /// The method of a gradient, for its traits, which depend on no type or size.
    pub fn any_method(&self) -> Method {
        let input = DType::F64;
        let goal = Goal::InputGradient;
        let precision = Precision::default();
        self.method(&Context {
            input,
            output: input,
            goal,
            cells: 1.0,
            cell_weight: 1.0,
            is_weighted: false,
            last_index: None,
            precision,
        })
    }

    /// Whether some gradient of every run depends on the input's cells. That of any weights does.
    pub fn needs_input(&self) -> bool {
        let method = self.any_method();
        // An argmax names no NaN that was skipped.
        self.reduction == Reduction::Weighted
            || method.gradient_reads_cells()
            || (self.skip_nan && !method.has_argmax())
    }

    pub fn counts_padding(&self) -> bool {
        self.count_include_pad == Some(true)
    }

    /// The valid cells that a window needs in order not to be empty.
    pub fn least_cells(&self) -> usize {
        self.min_count.filter(|_| self.can_be_empty()).unwrap_or(1)
    }

    fn can_be_empty(&self) -> bool {
        self.reduction != Reduction::Count
    }

    /// The result of an empty window. Integers and bools have no NaN, so without one such a window is an error.
    pub fn empty(&self, result: DType) -> Option<Scalar> {
        if self.state_gives_empty() {
            return self.definition().of_no_cells.map(Scalar::Real);
        }
        self.empty.or(result.is_float().then_some(Scalar::Real(f64::NAN)))
    }

    /// Whether the state of an empty window gives its result by itself, so that nothing needs to count cells.
    pub fn state_gives_empty(&self) -> bool {
        let is_default = self.min_count.is_none() && self.empty.is_none();
        self.definition().of_no_cells.is_some() && (is_default || !self.can_be_empty())
    }

    /// Refuses an option that belongs to other reductions.
    fn check_option(&self, option: &str) -> Result<()> {
        let has = |reduction: &&Reduction| reduction.definition().options.contains(&option);
        if has(&&self.reduction) {
            return Ok(());
        }
        let owners: Vec<&str> = Reduction::ALL.iter().filter(has).map(|owner| owner.name()).collect();
        let (last, others) = owners.split_last().expect("some reduction has the option");
        let owners = if others.is_empty() { last.to_string() } else { format!("{} and {last}", others.join(", ")) };
        Err(mismatch!("{option} is an option of {owners}, not of {}", self.reduction))
    }

    /// Refuses a kind of [weights](Operand::WEIGHTS) that does not go with the reduction or its options.
    pub fn check_weights(&self, operand: Operand) -> Result<()> {
        let name = operand.name();
        self.check_option(name)?;
        if self.counts_padding() || self.divisor_override.is_some() {
            return Err(mismatch!(
                "a mean with {name} divides by their sum, so it takes no count_include_pad or divisor_override: \
                 padding counts if it has the padding_mode \"constant\""
            ));
        }
        let ddof = self.ddof.unwrap_or(0);
        require!(ddof == 0, "ddof is {ddof}, but must be 0 with {name}, which do not say how many samples there are");
        Ok(())
    }

    /// Refuses options that are out of range, or do not go with the reduction or these windows.
    pub fn check(&self, window: &Window) -> Result<()> {
        let reduction = self.reduction;
        let definition = self.definition();
        for (option, given) in [
            ("count_include_pad", self.count_include_pad.is_some()),
            ("divisor_override", self.divisor_override.is_some()),
            ("p", self.p.is_some()),
            ("eps", self.eps.is_some()),
            ("training", self.training.is_some()),
            ("median", self.middle.is_some()),
            ("ddof", self.ddof.is_some()),
            ("q", self.q.is_some()),
            ("method", self.method.is_some()),
        ] {
            if given {
                self.check_option(option)?;
            }
        }
        require!(self.divisor_override != Some(0), "divisor_override is 0, but may be any other integer");
        require!(self.min_count != Some(0), "min_count is 0, but must be at least 1");
        let p = self.p.unwrap_or(1.0);
        let eps = self.eps.unwrap_or(0.0);
        require!(p > 0.0, "p (norm_type) is {p}, but must be above 0");
        require!(p <= MAX_P || reduction == Reduction::Lp, "p is {p}, but that of gem must be at most {MAX_P:e}");
        require!(eps >= 0.0 && eps.is_finite(), "eps is {eps}, but must be finite and not negative");
        match self.q {
            Some(q) => {
                require!((0.0..=1.0).contains(&q), "q is {q}, but must be 0 to 1");
            }
            None if reduction == Reduction::Quantile => return Err(mismatch!("quantile pooling needs q")),
            None => {}
        }
        if reduction == Reduction::Weighted && window.footprint.is_some() {
            return Err(mismatch!("weighted pooling takes no footprint: give the taps outside it a weight of 0"));
        }
        if window.bins == Bins::Area {
            require!(
                matches!(reduction, Reduction::Sum | Reduction::Mean),
                "area bins take sum or mean, not {reduction}"
            );
            require!(!matches!(window.size, Size::Levels(_)), "a spatial pyramid takes no area bins");
        }
        match window.size {
            Size::Kernel(_) => {}
            Size::Output(_) | Size::Offsets(_) => {
                require!(
                    reduction != Reduction::Weighted,
                    "weighted pooling needs sliding windows: give kernel_size, not output_size or offsets"
                );
            }
            Size::Levels(_) => {
                let suits = definition.mergeable && !self.any_method().gradient_reads_cells();
                require!(suits, "a spatial pyramid takes max, min, sum, mean or count, not {reduction}");
                require!(!self.skip_nan && self.least_cells() == 1, "a spatial pyramid takes no skip_nan or min_count");
            }
            Size::FractionalOutput(..) | Size::FractionalRatio(..) => {
                require!(definition.has_indices, "fractional windows take max or min, not {reduction}");
            }
        }
        Ok(())
    }

    pub fn sums_as_scipy(&self) -> bool {
        self.as_scipy && self.reduction != Reduction::Quantile
    }

    /// The type of the result: `asked`, if that is allowed, or else the reduction's own.
    pub fn result_type(&self, input: DType, asked: Option<DType>) -> Result<DType> {
        let Definition { name, takes, result_type, converts, .. } = *self.definition();
        match (takes, input.is_float()) {
            (Takes::Integers, true) => {
                return Err(mismatch!("{name} pooling is for integers and bool, but the input is {input}"));
            }
            (Takes::Floats, false) => return Err(mismatch!("{name} pooling is for floats, but the input is {input}")),
            _ => {}
        }
        let own = result_type(self, input);
        let result = asked.unwrap_or(own);
        if let Some(empty) = self.empty {
            require!(empty.fits(result), "empty is {empty}, which the result's {result} cannot hold");
        }
        let is_cast = self.sums_as_scipy() && !matches!(result, DType::Bool | DType::F16 | DType::BF16);
        if result != own && !(converts && result.is_float()) && !is_cast {
            let or = match (converts, own.is_float()) {
                (false, _) => "",
                (true, false) => " or a float",
                (true, true) => " or another float",
            };
            return Err(mismatch!("the dtype of the {name} of {input} is {own}{or}, not {result}"));
        }
        Ok(result)
    }
}
