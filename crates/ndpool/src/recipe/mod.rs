//! What each operator computes, forward and backward, in terms of sweeps.

mod extremes;
mod powers;
mod pyramid;
mod ranks;
mod scatter;
mod sieve;
mod totals;
mod weighted;

use crate::element::DType;
use crate::geometry::{Axis, Geometry, PartAxis, Placement};
use crate::kernel::convert::{Narrow, NarrowHalf, Plus, Widen, WidenHalf};
use crate::kernel::map::Map;
use crate::kernel::monoid::Reducer;
use crate::kernel::real::Real;
use crate::kernel::with_type;
use crate::layout::Layout;
use crate::plan::builder::{Fused, Program};
use crate::plan::dims::{Dim, Numbering, dims, row_major};
use crate::plan::flow::{Sink, Source, Stage, View};
use crate::plan::step::{Array, SelectDim, Selection};
use crate::reduction::{Formula, Reduction};
use crate::simd::Isa;
use sieve::Census;

/// An operator on one layout and type.
pub(crate) struct Problem {
    /// Unpooling has none.
    pub formula: Option<Formula>,
    pub geometry: Geometry,
    pub input: Layout,
    pub output: Layout,
    pub input_type: DType,
    pub output_type: DType,
    pub isa: Isa,
    /// For each axis, where the input lies in a larger array, if it is part of one.
    pub part: Option<Vec<PartAxis>>,
}

/// One kind of run.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Job {
    pub goal: Goal,
    pub picks: Option<PickFormat>,
    /// Whether a gradient is added to what its array holds.
    pub accumulate: bool,
    pub weights_per_channel: bool,
    /// If there is a mask, a bit for each axis along which it is not broadcast.
    pub mask: Option<u32>,
    /// How many runs before this one have met a sum that was out of range.
    pub attempt: u8,
}

/// What a run computes.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[allow(missing_docs)]
pub enum Goal {
    #[default]
    Result,
    InputGradient,
    WeightsGradient,
    PGradient,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum PickFormat {
    /// Row-major over the pooled axes.
    Index,
    /// Row-major over the extent of the window.
    Byte,
}

impl Problem {
    pub fn rank(&self) -> usize {
        self.input.shape().len()
    }

    pub fn windows_of(&self, axis: usize) -> Option<&Axis> {
        self.geometry.pooled.iter().find(|(other, _)| *other == axis).map(|(_, windows)| windows)
    }

    /// The smallest format that can name any cell of a window, or none of them.
    pub fn smallest_pick(&self) -> PickFormat {
        if self.output.is_empty() {
            return PickFormat::Byte;
        }
        let cells = self.geometry.pooled.iter().fold(1usize, |cells, (_, axis)| cells.saturating_mul(axis.extent()));
        let fits = matches!(self.geometry.placement, Placement::Direct) && cells <= u8::MAX.into();
        if fits { PickFormat::Byte } else { PickFormat::Index }
    }

    /// The last axis that is not pooled.
    pub fn channel_axis(&self) -> Option<usize> {
        (0..self.rank()).rfind(|&axis| self.windows_of(axis).is_none())
    }

    /// What a step along each axis adds to an output's position in the whole result.
    fn draw_serials(&self) -> Vec<isize> {
        let len = |axis: usize| self.part.as_ref().map_or(self.output.shape()[axis], |part| part[axis].whole.count);
        row_major(self.rank(), |axis| Some(len(axis)).filter(|&len| len > 1))
    }

    /// The layout of a mask, given a bit for each axis along which it is not broadcast.
    pub fn mask_layout(&self, full: u32) -> Layout {
        let len = |(axis, &len): (usize, &usize)| if full >> axis & 1 == 1 { len } else { 1 };
        let shape: Vec<usize> = self.input.shape().iter().enumerate().map(len).collect();
        Layout::dense(&shape, self.input.memory_order().into_iter())
    }

    /// The program of a job whose result is not empty.
    pub fn program(&self, mut job: Job) -> Program {
        let formula = self.formula.unwrap_or(Formula::new(Reduction::Max));
        if formula.reduction == Reduction::Median && job.goal != Goal::Result {
            // It finds its own.
            job.picks = Some(PickFormat::Index);
        }
        let program = Program::new(self.isa);
        let mut cook = Cook { problem: self, formula, job, dims: Vec::new(), isa: self.isa, census: None, program };
        cook.dims = dims(&self.input, &self.geometry.pooled, &cook.numbering());
        cook.cook();
        cook.program
    }
}

/// A monoid, and what happens to cells before and after it.
#[derive(Clone)]
struct Recipe {
    before: Vec<Stage>,
    reducer: Reducer,
    after: Vec<Stage>,
    /// Makes the picks out of what the reducer gives.
    picks: Option<Stage>,
    /// Joins the results to those of an earlier attempt.
    merge: Option<Map>,
}

impl Recipe {
    fn plain(reducer: Reducer) -> Self {
        Self { before: vec![], reducer, after: vec![], picks: None, merge: None }
    }

    fn before(mut self, stages: impl IntoIterator<Item: Into<Stage>>) -> Self {
        self.before.extend(stages.into_iter().map(Into::into));
        self
    }

    fn after(mut self, stages: impl IntoIterator<Item: Into<Stage>>) -> Self {
        self.after.extend(stages.into_iter().map(Into::into));
        self
    }

    /// Where its results and its picks go, given a sink for each array.
    fn sinks(&self, sink: impl Fn(Array) -> Sink) -> Vec<Sink> {
        let picks = self.picks.iter().map(|stage| sink(Array::Picks).after([stage.clone()]));
        let results = self.merge.iter().cloned().fold(sink(Array::Output).after(self.after.clone()), Sink::merging);
        picks.chain([results]).collect()
    }
}

/// Calls a generic method with `f64` if `$wide`, and else with `f32`.
macro_rules! in_floats {
    ($wide:expr, $cook:ident.$method:ident($($argument:expr),*)) => {
        if $wide { $cook.$method::<f64>($($argument),*) } else { $cook.$method::<f32>($($argument),*) }
    };
}

use in_floats;

/// Writes one job's program. Its methods are spread over this folder, by reduction.
struct Cook<'a> {
    problem: &'a Problem,
    formula: Formula,
    job: Job,
    dims: Vec<Dim>,
    isa: Isa,
    /// If some window may have too few real cells.
    census: Option<Census>,
    program: Program,
}

impl Cook<'_> {
    fn numbering(&self) -> Numbering {
        let Self { problem, formula, job, .. } = self;
        let (rank, shape) = (problem.rank(), problem.input.shape());
        let places = match job.picks {
            Some(PickFormat::Byte) => row_major(rank, |axis| problem.windows_of(axis).map(Axis::extent)),
            None if !formula.draws() => Vec::new(),
            _ => row_major(rank, |axis| problem.windows_of(axis).map(|axis| axis.len)),
        };
        let serials = match problem.geometry.placement {
            Placement::Fractional(_) => {
                row_major(rank, |axis| problem.windows_of(axis).is_none().then_some(shape[axis]))
            }
            _ if formula.draws() => problem.draw_serials(),
            _ if job.weights_per_channel => {
                (0..rank).map(|axis| (Some(axis) == problem.channel_axis()).into()).collect()
            }
            _ => Vec::new(),
        };
        let direct = matches!(problem.geometry.placement, Placement::Direct);
        let masks = job.mask.map_or(Vec::new(), |full| {
            let strides = problem.mask_layout(full).strides().to_vec();
            (0..rank).map(|axis| if full >> axis & 1 == 1 { strides[axis] } else { 0 }).collect()
        });
        Numbering {
            places,
            serials,
            masks,
            apart: !direct || problem.formula.is_none() || formula.reduction == Reduction::Weighted,
        }
    }

    fn cook(&mut self) {
        use Reduction::*;
        if self.problem.formula.is_none() {
            return self.unpool();
        }
        let (wide, forward, picks) = (self.is_wide(), self.job.goal == Goal::Result, self.formula.picks());
        if forward || !picks {
            self.take_census();
        }
        match (self.formula.reduction, forward) {
            (Max | Min, true) => self.extreme(),
            (Lp, true) if picks => self.extreme(),
            (Stochastic, true) if picks => self.lottery(),
            (Max | Min, false) => in_floats!(wide, self.picked_gradient()),
            (Lp | Stochastic, false) if picks => in_floats!(wide, self.picked_gradient()),
            (Lp | Gem | Stochastic, _) => self.powers(),
            (Sum | Mean, true) => self.totals(),
            (Sum | Mean, false) => in_floats!(wide, self.total_gradient()),
            (Weighted, _) => in_floats!(wide, self.weighted()),
            (Median | Mode, true) => self.ranked(),
            (Median, false) => self.median_gradient(),
            (Mode, false) => unreachable!("a mode is of integers, whose gradients are refused"),
        }
    }

    /// Whether floats are computed in `f64`.
    fn is_wide(&self) -> bool {
        self.problem.input_type == DType::F64 || self.problem.output_type == DType::F64
    }

    fn axes(&self) -> Vec<Axis> {
        self.dims.iter().map(|dim| dim.axis.clone()).collect()
    }

    fn adjoint_axes(&self) -> Vec<Axis> {
        self.dims.iter().map(|dim| dim.axis.adjoint()).collect()
    }

    fn input_shape(&self) -> Vec<usize> {
        self.dims.iter().map(|dim| dim.axis.len).collect()
    }

    fn output_shape(&self) -> Vec<usize> {
        let Geometry { pooled, placement, output_shape } = &self.problem.geometry;
        let len = |dim: &Dim| match (placement, dim.pooled) {
            (Placement::Direct, _) | (_, None) => dim.axis.count,
            (_, Some(place)) => output_shape[pooled[place].0],
        };
        self.dims.iter().map(len).collect()
    }

    /// The input, where a cell that is not real has a value that changes nothing.
    fn input(&self) -> Source {
        self.filled_input(self.formula.reduction.neutral_cell())
    }

    fn raw_input(&self) -> Source {
        let strides = self.dims.iter().map(|dim| dim.stride).collect();
        Source::new(View { array: Array::Input, offset: 0, strides }, self.problem.input_type.size())
    }

    fn real_input<R: Real>(&self) -> Source {
        self.input().then(self.widen::<R>(self.problem.input_type))
    }

    fn upstream<R: Real>(&self) -> Source {
        self.reals::<R>(View::dense(Array::Upstream, &self.output_shape()), self.problem.output_type)
    }

    fn reals<R: Real>(&self, view: View, dtype: DType) -> Source {
        Source::new(view, dtype.size()).then(self.widen::<R>(dtype))
    }

    fn widen<R: Real>(&self, from: DType) -> Option<Map> {
        (from != R::DTYPE).then(|| match (from, R::DTYPE) {
            (DType::F16, DType::F32) => Map::new::<WidenHalf>(self.isa),
            _ => with_type!(from, T => Map::new::<Widen<T, R>>(self.isa)),
        })
    }

    fn narrow<R: Real>(&self, to: DType) -> Option<Map> {
        (to != R::DTYPE).then(|| match (R::DTYPE, to) {
            (DType::F32, DType::F16) => Map::new::<NarrowHalf>(self.isa),
            _ => with_type!(to, T => Map::new::<Narrow<R, T>>(self.isa)),
        })
    }

    /// The output or the picks of a forward pass.
    fn sink(&self, array: Array) -> Sink {
        let dtype = self.problem.output_type;
        let empty = match (array, self.job.picks) {
            (Array::Output, _) => self.unless_empty(dtype.size(), self.formula.empty(dtype).bits(dtype)),
            (_, Some(PickFormat::Byte)) => self.unless_empty(1, -1),
            _ => self.unless_empty(size_of::<i64>(), -1),
        };
        let sink = Sink::new(View::dense(array, &self.output_shape())).after(empty);
        let Placement::Fractional(axes) = &self.problem.geometry.placement else { return sink };
        let starts = |places: usize| axes[..places].iter().map(|axis| axis.count).sum();
        let role = |dim: &Dim| match dim.pooled {
            Some(place) => SelectDim::Windows(starts(place)..starts(place + 1)),
            None => SelectDim::Planes(dim.serial as usize),
        };
        Sink {
            select: Some(Selection { dims: self.dims.iter().map(role).collect(), starts: starts(axes.len()) }),
            ..sink
        }
    }

    /// Takes a gradient in `R`, and rounds it once into `view`, added to what is there if the job says so.
    fn gradient_sink<R: Real>(&self, view: View, dtype: DType) -> Sink {
        let add = self.job.accumulate.then(|| Map::new::<Plus<R>>(self.isa).with(self.reals::<R>(view.clone(), dtype)));
        Sink::new(view).after(self.narrow::<R>(dtype)).after(add)
    }

    fn input_gradient<R: Real>(&self) -> Sink {
        let sink = self.gradient_sink::<R>(View::dense(Array::Output, &self.input_shape()), self.problem.input_type);
        // No pick names a hole.
        if self.job.picks.is_some() { sink } else { sink.after(self.sieve(size_of::<R>(), 0)) }
    }

    /// As [`Program::fuse`], which a pyramid cannot use.
    fn fuse(&mut self, fused: &Fused, axes: &[Axis], source: &Source, sink: &Sink) -> bool {
        let pyramid = matches!(self.problem.geometry.placement, Placement::Pyramid(_));
        !pyramid && self.program.fuse(axes, source, fused, sink)
    }

    /// Pools the input with the recipe that `recipe` gives for some windows.
    fn reduce(&mut self, recipe: impl Fn(&Self, &[Axis]) -> Recipe) {
        if let Placement::Pyramid(pyramid) = &self.problem.geometry.placement {
            return self.pyramid(pyramid, recipe);
        }
        let axes = self.axes();
        let recipe = recipe(self, &axes);
        let (source, sinks) = (self.input().then(recipe.before.clone()), recipe.sinks(|array| self.sink(array)));
        self.program.reduce(&axes, &source, &recipe.reducer, &sinks);
    }
}
