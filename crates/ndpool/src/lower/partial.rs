//! Partial states: what is known of some cells of a window, before the last step makes a result of it.
//!
//! States merge exactly as cells do, and only a result is rounded. So each level of a multiscale pyramid is made from
//! the states of the one before, and Dask merges those of its chunks, with the results that one call would give.

use super::lowering::Lowering;
use super::problem::Problem;
use super::request::{CellWeights, Request};
use crate::array::{DType, Layout, Scalar};
use crate::geometry::{Axis, Dim, product, window_shape};
use crate::ir::{Array, Declarations, Expr, IndexFormat, Operation, Pass, Program, Store, View};
use crate::op::{
    Context, Fold, Function, Goal, Method, Operand, Options, Overflow, Precision, Reduction, Symbol, Term, Type,
};

/// Merges these values of each field of a state.
pub(super) fn fold_of_states(fold: &Fold, fields: impl IntoIterator<Item = Expr>) -> Operation {
    Operation::Fold(fields.into_iter().zip(&fold.state).map(|(values, field)| (values, field.merge.clone())).collect())
}

/// A mergeable reduction, for runs that read or write its states.
#[derive(Clone)]
pub(crate) struct Mergeable {
    options: Options,
    /// Its `cells` bound those of the largest window that the states will stand for.
    context: Context,
    /// Whether the source has a mask.
    masked: bool,
    /// The type of the weights of its cells, if it has those.
    cell_weights: Option<DType>,
}

/// One run, which merges cells or states. All its lists have an entry for each dim.
pub(crate) struct Merge {
    /// The windows over what it reads, with the strides of that.
    pub dims: Vec<Dim>,
    /// The types of the states that it reads, or `None` if it reads the source's cells.
    pub reads: Option<Vec<Type>>,
    /// The types and the strides of the states that it hands out, if it does.
    pub states: Option<(Vec<Type>, Vec<isize>)>,
    /// If it makes results, their strides, and the same windows over the source.
    pub results: Option<(Vec<isize>, Vec<Axis>)>,
}

impl Problem {
    /// The reduction, if it is mergeable, for windows of up to so many cells.
    /// Of the request, only the presence of a mask, of indices and of the weights of cells counts.
    pub fn mergeable(&self, cells: usize, request: Request) -> Option<Mergeable> {
        let options = *self.kind.options().filter(|options| options.definition().mergeable)?;
        let plane = product(self.geometry.pooled.iter().map(|(_, axis)| axis.len));
        let context = Context {
            input: self.input_type,
            output: self.output_type,
            goal: Goal::Result,
            cells: cells as f64,
            cell_weight: 1.0,
            is_weighted: request.is_weighted(),
            last_index: request.indices.map(|_| plane as f64 - 1.0),
            precision: request.precision,
        };
        let cell_weights = request.cell_weights.map(|weights| weights.dtype);
        Some(
            Mergeable { options, context, masked: request.mask.is_some(), cell_weights }
                .with_precision(request.precision),
        )
    }
}

impl Mergeable {
    /// The same, for windows of up to so many cells. Smaller ones may have narrower states.
    pub fn up_to(&self, cells: usize) -> Self {
        // The states may be merged further, so cells are held to the bounds of the largest window.
        let cells = if self.fold().overflow == Overflow::InIntegers { self.context.cells } else { cells as f64 };
        Self { context: Context { cells, ..self.context }, ..self.clone() }
    }

    pub fn with_precision(&self, precision: Precision) -> Self {
        let mut own = Self { context: Context { precision, ..self.context }, ..self.clone() };
        own.context.precision.unbounded |= own.fold().overflow == Overflow::InSquares;
        own
    }

    /// The same with states that cannot overflow, and add next to no rounding error of their own, for merging many.
    pub fn widened(&self) -> Self {
        // A record cannot be converted, and so keeps its floats.
        let double =
            self.context.precision.double || !self.field_types().iter().any(|ty| matches!(ty, Type::Record(_)));
        let unbounded = self.with_precision(Precision { double, unbounded: false }).fold().overflow != Overflow::Never;
        self.with_precision(Precision { double, unbounded })
    }

    /// The same with states that cannot overflow, in the floats that it has.
    pub fn unbounded(&self) -> Self {
        self.with_precision(Precision { unbounded: true, ..self.context.precision })
    }

    /// The bytes of the weight of a cell, or 0 if there are none.
    pub fn weight_size(&self) -> usize {
        self.cell_weights.map_or(0, DType::size)
    }

    fn fold(&self) -> Fold {
        let Method::Fold(fold) = self.options.method(&self.context) else { unreachable!("only a fold is mergeable") };
        fold
    }

    fn lowering(&self, dims: Vec<Dim>) -> Lowering<'_> {
        let indices = self.context.last_index.map(|_| IndexFormat::Index);
        let cell_weights = self.cell_weights.map(|dtype| CellWeights { axes: u32::MAX, dtype });
        let request = Request { indices, cell_weights, mask: self.masked.then_some(u32::MAX), ..Request::default() };
        Lowering::of_boxes(&self.options, request, self.context, dims)
    }

    /// The type of each field of a state.
    fn field_types(&self) -> Vec<Type> {
        self.lowering(Vec::new()).fold_of_cells(&self.fold()).state_types()
    }

    /// Whether some window may have too few valid cells.
    pub fn has_empty_windows(&self) -> bool {
        self.options.least_cells() > 1 || self.lowering(Vec::new()).has_masked_cells()
    }

    /// The arrays that states are kept in: one for each field, or two for a cell with its index, and then one for the
    /// count of valid cells if some may be masked. A weighted mean has one more, for their weights.
    pub fn state_types(&self) -> Vec<Type> {
        let arrays = self.field_types().into_iter().flat_map(|ty| match ty {
            Type::Indexed(indexed) => vec![indexed.cell.into(), DType::I64.into()],
            _ => vec![ty],
        });
        arrays.chain(self.tallies(&self.lowering(Vec::new())).iter().map(Expr::ty)).collect()
    }

    /// For each cell, what it adds to the count of valid cells and to their weights, as far as states have those.
    fn tallies(&self, lowering: &Lowering<'_>) -> Vec<Expr> {
        let counts = lowering.has_masked_cells().then(|| lowering.valid_cells(lowering.count_type()));
        let weights =
            lowering.is_weighted_mean().then(|| lowering.weight_of_cells(lowering.type_of_sums(&self.fold())));
        counts.into_iter().chain(weights).collect()
    }

    /// Whether a result loses nothing of its state, so that results can be pooled again as if they were cells.
    pub fn results_are_states(&self) -> bool {
        let fold = self.fold();
        let output = self.context.output;
        let is_field = fold.result == Term::from(Symbol::Field(0)).convert(output);
        is_field && !self.has_empty_windows() && matches!(self.field_types()[..], [ty] if ty.size() <= output.size())
    }

    /// Whether it is the plain mean of all cells, in their own type, which may overflow.
    pub fn is_plain_mean(&self) -> bool {
        let Self { options, context, .. } = self;
        let plain = options.divisor_override.is_none() && !self.has_empty_windows() && !context.precision.unbounded;
        options.reduction == Reduction::Mean && plain && context.input == context.output
    }

    pub fn lower(&self, merge: &Merge) -> Program {
        let fold = self.fold();
        let mut lowering = self.lowering(merge.dims.clone());
        lowering.program.arrays = self.declare(merge);
        let axes = lowering.axes();
        let strides = merge.dims.iter().map(|dim| dim.stride).collect::<Vec<_>>();
        let views = |array: fn(usize) -> Array, types: &[Type], strides: &[isize]| -> Vec<View> {
            types.iter().enumerate().map(|(number, &ty)| View::new(array(number), ty, strides.to_vec())).collect()
        };
        let mut earlier = merge.reads.as_ref().map(|types| views(Array::StateIn, types, &strides));
        let mut later = merge.states.as_ref().map(|(types, strides)| views(Array::StateOut, types, strides));

        // Tallies are the last arrays of a state, and the counts the first of them.
        let mut earlier_counts = None;
        let mut sums = Vec::new();
        for of_cells in self.tallies(&lowering).into_iter().rev() {
            let ty = of_cells.ty();
            let view = later
                .as_mut()
                .and_then(Vec::pop)
                .unwrap_or_else(|| lowering.program.arrays.temporary(&window_shape(&axes), ty));
            earlier_counts = earlier.as_mut().and_then(Vec::pop).map(Expr::from);
            let values = earlier_counts.clone().map_or(of_cells, |earlier| earlier.convert(ty));
            let store = |sum: &[Expr]| vec![Store::new(view.clone(), sum[0].clone())];
            lowering.program.passes.push(Pass::new(axes.clone(), Operation::sum(values), store));
            sums.push(Expr::from(view));
        }
        (lowering.counts, lowering.valid_weights) = (sums.pop(), sums.pop());
        if let Some((_, over_source)) = merge.results.as_ref().filter(|_| !lowering.has_masked_cells()) {
            lowering.count_all_cells(over_source);
        }
        if merge.reads.is_none() {
            lowering.refuse_huge_integers();
        }
        if let Some((_, over_source)) = &merge.results {
            lowering.refuse_empty_windows(over_source, None);
        }

        let operation = match earlier {
            Some(arrays) => fold_of_states(&fold, self.read(arrays, earlier_counts)),
            None => lowering.fold_of_cells(&fold),
        };
        let pass = Pass::new(axes, operation, |state| {
            let results = merge
                .results
                .iter()
                .flat_map(|(strides, windows)| lowering.finish(&fold.result, state, windows, 0, strides));
            later.into_iter().flat_map(|views| self.write(views, state)).chain(results).collect()
        });
        lowering.push_fold(&fold, pass);
        lowering.program.verified()
    }

    /// The fields of the states in these arrays, which may be narrower than this run's.
    fn read(&self, arrays: Vec<View>, counts: Option<Expr>) -> Vec<Expr> {
        let mut arrays = arrays.into_iter().map(Expr::from);
        let mut next = || arrays.next().expect("each field has its arrays");
        let field = |ty: Type| match ty {
            Type::Indexed(indexed) => {
                // The cell and the index of a state without valid cells mean nothing.
                let lowest = Function::KeepEnough(1, Scalar::Real(f64::NEG_INFINITY));
                let field = next().join(Function::WithIndex(indexed), next());
                counts.iter().fold(field, |field, counts| field.join(lowest.clone(), counts.clone()))
            }
            _ => next().convert(ty),
        };
        self.field_types().into_iter().map(field).collect()
    }

    /// Stores a state in arrays, which may be wider than this run's.
    fn write(&self, arrays: Vec<View>, state: &[Expr]) -> Vec<Store> {
        let mut values = match state[0].ty() {
            Type::Indexed(_) => [Function::CellOf, Function::IndexOf].map(|part| state[0].clone().apply(part)).into(),
            _ => state.to_vec(),
        };
        if arrays.len() > values.len() {
            // This run has checked that nothing overflowed, so the fields that guard against it follow from the first.
            let wider = self.unbounded().fold();
            values.extend(wider.state[1..].iter().map(|field| Expr::of(&field.of_cell, &|_| state[0].clone())));
        }
        arrays.into_iter().zip(values).map(|(view, value)| Store::new(view, value)).collect()
    }

    fn declare(&self, merge: &Merge) -> Declarations {
        let mut arrays = Declarations::default();
        let Context { input, output, last_index, .. } = self.context;
        let (cells, windows): (Vec<usize>, Vec<usize>) =
            merge.dims.iter().map(|dim| (dim.axis.len, dim.axis.count)).unzip();
        let read =
            |stride: fn(&Dim) -> isize| Layout::new(&cells, &merge.dims.iter().map(stride).collect::<Vec<_>>(), 0);
        for (number, &ty) in merge.reads.iter().flatten().enumerate() {
            arrays.declare(Array::StateIn(number), ty, &read(|dim| dim.stride), false);
        }
        if merge.reads.is_none() {
            arrays.declare(Operand::Input, input, &read(|dim| dim.stride), false);
        }
        if merge.reads.is_none() && self.masked {
            arrays.declare(Operand::Mask, DType::U8, &read(|dim| dim.mask), false);
        }
        if let Some(dtype) = self.cell_weights.filter(|_| merge.reads.is_none()) {
            arrays.declare(Operand::CellWeights, dtype, &read(|dim| dim.weight), false);
        }
        if let Some((types, strides)) = &merge.states {
            for (number, &ty) in types.iter().enumerate() {
                arrays.declare(Array::StateOut(number), ty, &Layout::new(&windows, strides, 0), true);
            }
        }
        if let Some((strides, _)) = &merge.results {
            arrays.declare(Operand::Output, output, &Layout::new(&windows, strides, 0), true);
            if last_index.is_some() {
                arrays.declare(Operand::Indices, DType::I64, &Layout::new(&windows, strides, 0), true);
            }
        }
        arrays
    }
}
