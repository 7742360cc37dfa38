//! Writes the program of one run of a reduction. Its other methods are spread over this folder, by topic.

use super::problem::Problem;
use super::request::Request;
use super::weights::Taps;
use crate::array::{DType, Error, Scalar};
use crate::geometry::{
    AreaWeights, Axis, Dim, Extension, Footprint, Geometry, Numbering, Placement, merged_dims, row_major,
};
use crate::ir::{Detects, Expr, IndexFormat, Leaf, Operation, Pass, Program, Table, View};
use crate::op::{Context, Field, Fold, Function, Goal, Method, Monoid, Operand, Options, Overflow, Symbol, Term, Type};
use std::sync::Arc;

pub(super) struct Lowering<'a> {
    pub options: &'a Options,
    pub request: Request,
    pub context: Context,
    pub dims: Vec<Dim>,
    /// That of the result, in dims.
    pub output_shape: Vec<usize>,
    /// The valid cells of each window, if some window may have too few.
    pub counts: Option<Expr>,
    /// The count below which a window is empty.
    pub least: usize,
    /// The sum of their weights, if a mean divides by that.
    pub valid_weights: Option<Expr>,
    pub taps: Taps,
    /// These two have an entry for each dim.
    pub extensions: Vec<Option<Extension>>,
    pub footprint: Option<Arc<Footprint>>,
    pub padding_value: Scalar,
    /// Where the gradient of each cell goes, if not to the output: that of weights which many cells share.
    pub cell_gradient: Option<View>,
    /// The gradient of each padded cell, if the run has that on the way to those of their sources.
    pub padded_gradient: Option<View>,
    pub program: Program,
}

impl<'a> Lowering<'a> {
    pub fn of_problem(problem: &Problem, options: &'a Options, request: Request) -> Self {
        let dims = merged_dims(&problem.input, &problem.geometry.pooled, &numbering(problem, options, request));
        let context = Context { last_index: request.indices.map(|_| last_index(&dims)), ..problem.context(request) };
        let program = Program { arrays: problem.declare(request), passes: Vec::new() };
        let Geometry { extensions, footprint, padding_value, .. } = &problem.geometry;
        let mut lowering = Self {
            output_shape: problem.output_shape(&dims),
            extensions: dims.iter().map(|dim| extensions[dim.pooled?]).collect(),
            taps: Taps::new(problem, request, &dims),
            footprint: footprint.as_ref().map(|footprint| footprint.arranged(dims.iter().map(|dim| dim.pooled)).into()),
            padding_value: *padding_value,
            program,
            ..Self::of_boxes(options, request, context, dims)
        };
        let is_of_cells = matches!(request.goal, Goal::InputGradient | Goal::WeightsGradient(Operand::CellWeights));
        if is_of_cells && problem.geometry.is_extended() {
            let shape = lowering.input_shape();
            lowering.padded_gradient = Some(lowering.program.arrays.temporary(&shape, context.real()));
        }
        lowering
    }

    /// For boxes without a padding mode, each of which has a result. Its program declares no arrays yet.
    pub fn of_boxes(options: &'a Options, request: Request, context: Context, dims: Vec<Dim>) -> Self {
        Self {
            options,
            request,
            context,
            output_shape: dims.iter().map(|dim| dim.axis.count).collect(),
            dims,
            counts: None,
            least: options.least_cells(),
            valid_weights: None,
            taps: Taps::Plain,
            extensions: Vec::new(),
            cell_gradient: None,
            footprint: None,
            padding_value: Scalar::Integer(0),
            padded_gradient: None,
            program: Program::default(),
        }
    }

    pub fn lower(mut self, problem: &Problem) -> Program {
        if self.options.sums_as_scipy() {
            self.as_scipy();
            return self.program;
        }
        let forward = self.request.goal == Goal::Result;
        let method = self.options.method(&self.context);
        let needs_counts =
            if forward { !self.options.state_gives_empty() } else { method.gradient_needs_counts(&self.context) };
        let mut tallies = Vec::new();
        match &method {
            Method::Fold(fold) if self.is_weighted_mean() => tallies = self.sum_valid_weights(fold),
            Method::Fold(fold) if needs_counts && forward && self.can_count_in_fold(problem, fold) => {
                tallies.push(self.count_in_fold(fold))
            }
            _ if needs_counts => self.count_valid_cells(),
            _ => {}
        }
        if forward {
            self.refuse_huge_integers();
            self.refuse_empty_windows(&self.axes(), self.fractional(problem));
        }
        match (method, &problem.geometry.placement) {
            (Method::Fold(fold), Placement::SpatialPyramid(pyramid)) if forward => {
                self.spatial_pyramid(problem, pyramid, &fold)
            }
            (Method::Fold(fold), _) if forward => self.fold(problem, &fold, tallies),
            (Method::Fold(fold), _) => self.fold_gradient(problem, &fold),
            (Method::Sample, _) if forward => self.sample(problem),
            (Method::Sample, _) => self.argmax_gradient(problem, &Symbol::Sum(0).into()),
            (Method::Rank(ranks), _) if forward => self.ranks(ranks),
            (Method::Rank(ranks), _) => self.rank_gradient(problem, ranks),
        }
        self.unpad_gradient();
        self.sum_shared_gradients();
        self.program
    }

    pub fn axes(&self) -> Vec<Axis> {
        self.dims.iter().map(|dim| dim.axis.clone()).collect()
    }

    pub fn input_shape(&self) -> Vec<usize> {
        self.dims.iter().map(|dim| dim.axis.len).collect()
    }

    pub fn index_strides(&self) -> Vec<isize> {
        self.dims.iter().map(|dim| dim.index).collect()
    }

    /// The input as it is, masked cells included.
    pub fn input(&self) -> Expr {
        let strides = self.dims.iter().map(|dim| dim.stride).collect();
        self.padded(View::new(Operand::Input, self.context.input, strides), self.padding_value)
    }

    /// The gradient of the result, as a real.
    pub fn upstream(&self) -> Expr {
        Expr::from(View::dense(Operand::Upstream, self.context.output, &self.output_shape)).convert(self.context.real())
    }

    /// A term of each window. `windows` are those over the source, which say what a mean divides by.
    pub fn of_windows(&self, term: &Term, state: &[Expr], windows: &[Axis]) -> Expr {
        Expr::of(term, &|symbol| match symbol {
            Symbol::Field(field) => state[field].clone(),
            Symbol::Divisor(ty) => self.divisor(ty, windows),
            Symbol::Upstream => self.upstream(),
            Symbol::Cell | Symbol::Weight(_) | Symbol::Index | Symbol::Sum(_) => {
                unreachable!("{symbol:?} belongs to a cell, not a window")
            }
        })
    }

    /// A term of each cell.
    pub fn of_cells(&self, term: &Term, cells: &Expr, sums: &[Expr]) -> Expr {
        Expr::of(term, &|symbol| match symbol {
            Symbol::Cell => cells.clone(),
            Symbol::Weight(dtype) => self.weight_of_cells(dtype),
            Symbol::Index => Expr::positions(self.index_strides()),
            Symbol::Sum(term) => sums[term].clone(),
            Symbol::Field(_) | Symbol::Divisor(_) | Symbol::Upstream => unreachable!("{symbol:?} belongs to a window"),
        })
    }

    /// Each field of a fold, for each of the input's cells.
    pub fn fields_of_cells(&self, fold: &Fold) -> Vec<(Expr, Monoid)> {
        let values = |Field { of_cell, merge, neutral_cell }: &Field| match *neutral_cell {
            Some(neutral) => self.times_cell_weights(self.of_cells(of_cell, &self.filled_input(neutral), &[])),
            None => self.masked(self.of_cells(of_cell, &self.input(), &[]), merge.identity()),
        };
        fold.state.iter().map(|field| (values(field), field.merge.clone())).collect()
    }

    /// Folds the input's cells into states.
    pub fn fold_of_cells(&self, fold: &Fold) -> Operation {
        self.merged(self.fields_of_cells(fold), false)
    }

    /// Adds a pass that makes the states of a fold.
    pub fn push_fold(&mut self, fold: &Fold, pass: Pass) {
        let Context { precision, output, .. } = self.context;
        let refusal = (fold.overflow == Overflow::InIntegers && precision.unbounded)
            .then(|| Error::Overflow(format!("the sum of a window does not fit in {output}: ask for a float dtype")))
            .or_else(|| self.refuses_zero_weights().then(|| self.empty_window()));
        self.push(Pass { detects: self.detects(fold), refusal, ..pass });
    }

    /// What must be watched for in the floats of a fold.
    pub fn detects(&self, fold: &Fold) -> Option<Detects> {
        match fold.overflow {
            Overflow::InSum if !self.context.precision.unbounded => Some(Detects::Overflow),
            Overflow::InSquares => Some(Detects::OverflowAndUnderflow),
            _ => None,
        }
    }

    /// Adds a pass over the operator's windows.
    pub fn push(&mut self, pass: Pass) {
        self.program.passes.push(Pass { footprint: self.footprint.clone(), ..pass });
    }

    /// How many cells each of these windows has, with or without its padding, and masked or not.
    pub fn cells(&self, windows: &[Axis], padding: bool, ty: Type) -> Expr {
        Leaf::Table(Table::Cells { axes: windows.to_vec(), footprint: self.footprint.clone(), padding }, ty).into()
    }

    /// That number, if it is the same for all windows and no cell is masked.
    pub fn same_cells(&self, windows: &[Axis], padding: bool) -> Option<i128> {
        let taps = windows.iter().try_fold(1i128, |product, axis| {
            // If the windows at both ends have all their taps, so do those between.
            let kernel = axis.sliding()?.kernel;
            let whole = |window| axis.divisor(window, padding) == kernel;
            (whole(0) && whole(axis.count - 1)).then(|| product.saturating_mul(kernel as i128))
        });
        taps.filter(|_| !self.has_masked_cells())
            .map(|taps| self.footprint.as_ref().map_or(taps, |own| own.area() as i128))
    }

    /// What the mean of an area bin divides by, if no cell is masked or it has an override.
    fn area_divisor(&self, weights: &[Option<AreaWeights>]) -> i128 {
        let product = |length: fn(&AreaWeights) -> usize| {
            weights.iter().flatten().map(|weights| length(weights) as i128).fold(1, i128::saturating_mul)
        };
        match self.options.divisor_override {
            Some(divisor) => product(|own| own.cell).saturating_mul(divisor.into()),
            None => product(|own| own.window),
        }
    }

    /// What the mean of each of these windows divides by.
    fn divisor(&self, ty: Type, windows: &[Axis]) -> Expr {
        if let Some(weights) = self.valid_weights.clone().filter(|_| self.options.divisor_override.is_none()) {
            return weights.convert(ty);
        }
        if let Taps::Areas(weights) = &self.taps {
            return Leaf::Integer(self.area_divisor(weights), ty).into();
        }
        let padding = self.options.counts_padding();
        let cells = |padding, ty| self.cells(windows, padding, ty);
        let same = self.options.divisor_override.map(i128::from).or_else(|| self.same_cells(windows, padding));
        match (same, self.counts.clone().filter(|_| self.has_masked_cells())) {
            (Some(divisor), _) => Leaf::Integer(divisor, ty).into(),
            (None, None) => cells(padding, ty),
            (None, Some(counts)) => {
                let real = if ty.is_real() { ty } else { DType::F64.into() };
                let mut counts = counts.convert(real);
                if padding {
                    counts = counts.join(Function::Subtract, cells(false, real)).join(Function::Add, cells(true, real));
                }
                counts.convert(ty)
            }
        }
    }
}

/// The highest index of a cell.
pub(super) fn last_index(dims: &[Dim]) -> f64 {
    dims.iter().map(|dim| (dim.axis.len - 1) as f64 * dim.index as f64).sum()
}

fn numbering(problem: &Problem, options: &Options, request: Request) -> Numbering {
    let rank = problem.rank();
    let shape = problem.input.shape();
    let finds_argmax =
        problem.samples || (request.goal != Goal::Result && matches!(options.any_method(), Method::Rank(_)));
    let index = match request.indices {
        Some(IndexFormat::Tap) => problem.tap_strides(),
        None if !finds_argmax => Vec::new(),
        _ => row_major(rank, |axis| problem.windows_of(axis).map(|axis| axis.len)),
    };
    let serial = match problem.geometry.placement {
        Placement::Fractional(_) => row_major(rank, |axis| problem.windows_of(axis).is_none().then_some(shape[axis])),
        _ if problem.samples => problem.draw_strides(),
        _ if request.has_weights_per_channel() => {
            (0..rank).map(|axis| (Some(axis) == problem.channel_axis()).into()).collect()
        }
        _ => Vec::new(),
    };
    Numbering {
        mask: problem.mask_strides(request.mask),
        weight: problem.mask_strides(request.cell_weights.map(|weights| weights.axes)),
        index,
        serial,
        apart: problem.keeps_axes_apart() || request.tap_weights.is_some() || options.sums_as_scipy(),
    }
}
