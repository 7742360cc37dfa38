//! An operator on one layout and type, and the kinds of run that it has.

use super::lowering::Lowering;
use super::request::{Request, TapWeights};
use crate::array::{DType, Layout, Result, invalid, mismatch, require};
use crate::geometry::{
    AreaWeights, Axis, Dim, Geometry, PartAxis, Placement, product, resolve, resolve_unpooled, row_major,
};
use crate::ir::{Declarations, IndexFormat, Indices, Program, View};
use crate::op::{
    Bins, Context, Fold, Goal, Method, Operand, Operator, OperatorKind, Options, Overflow, Part, Precision, Reduction,
    Size,
};

/// An operator on one layout and type. Making one checks all its arguments.
#[derive(Clone)]
pub(crate) struct Problem {
    pub kind: OperatorKind,
    pub geometry: Geometry,
    pub input: Layout,
    pub output: Layout,
    pub input_type: DType,
    pub output_type: DType,
    /// For each axis, where the input lies in a larger array, if it is part of one.
    pub part: Option<Vec<PartAxis>>,
    /// Whether it was given a kernel.
    pub slides: bool,
    /// Whether each run says where the windows of its one pooled axis lie.
    pub has_offsets: bool,
    /// Whether the gradient follows an argmax that the forward pass records.
    pub has_argmax: bool,
    /// Whether some gradient reads the input's cells.
    pub needs_input: bool,
    /// Whether the forward pass draws a cell at random.
    pub samples: bool,
}

impl Problem {
    /// `asked` is the type of the result, if that is not the reduction's own.
    pub fn new(operator: &Operator, input: Layout, input_type: DType, asked: Option<DType>) -> Result<Self> {
        let Operator { kind, window, axes, part } = operator;
        if let Some(Part { shape, windows }) = part {
            let whole = Operator { part: None, ..operator.clone() };
            return Self::new(&whole, Layout::row_major(shape), input_type, asked)?.for_part(windows, input);
        }
        let (output_type, geometry);
        match kind {
            OperatorKind::Pool(options) => {
                options.check(window)?;
                output_type = options.result_type(input_type, asked)?;
                if window.bins == Bins::Area && options.reduction == Reduction::Sum && !output_type.is_float() {
                    return Err(mismatch!(
                        "a sum over area bins has fractions of cells, and so needs a float dtype, not {output_type}"
                    ));
                }
                input.check("input")?;
                geometry = resolve(window, axes.as_deref(), input.shape())?;
                let value = window.padding_value;
                require!(
                    value.fits(input_type),
                    "padding_value is {value}, which the input's {input_type} cannot hold"
                );
            }
            OperatorKind::Unpool { output_size } => {
                input.check("input")?;
                output_type = input_type;
                geometry = resolve_unpooled(window, axes.as_deref(), output_size.as_deref(), input.shape())?;
            }
        }
        let output = output_layout(&geometry, &input)?;
        let method = kind.options().map(Options::any_method);
        Ok(Self {
            has_argmax: method.as_ref().is_some_and(Method::has_argmax),
            samples: matches!(method, Some(Method::Sample)),
            needs_input: kind.options().is_some_and(Options::needs_input),
            slides: matches!(window.size, Size::Kernel(_)),
            has_offsets: matches!(window.size, Size::Offsets(_)),
            kind: kind.clone(),
            geometry,
            input,
            output,
            input_type,
            output_type,
            part: None,
        })
    }

    /// The same reduction into the same type, of other windows and cells.
    pub fn with_windows(&self, geometry: Geometry, input: Layout, input_type: DType) -> Result<Self> {
        Ok(Self { output: output_layout(&geometry, &input)?, geometry, input, input_type, ..self.clone() })
    }

    /// Some of the windows of one axis.
    pub fn part_axis(&self, axis: usize, windows: std::ops::Range<usize>) -> Result<PartAxis> {
        let direct = matches!(self.geometry.placement, Placement::Direct) && self.kind.options().is_some();
        require!(direct, "only sliding and adaptive windows can be pooled in parts");
        let len = *self.input.shape().get(axis).ok_or_else(|| invalid!("the array has no axis {axis}"))?;
        let pooled = self.windows_of(axis);
        let whole = pooled.cloned().unwrap_or_else(|| Axis::identity(len));
        let count = whole.count;
        require!(!windows.is_empty() && windows.end <= count, "axis {axis} has {count} windows, not {windows:?}");
        let position = self.geometry.pooled.iter().position(|(other, _)| *other == axis);
        Ok(PartAxis {
            whole,
            extension: position.and_then(|position| self.geometry.extensions[position]),
            pooled: pooled.is_some(),
            windows,
        })
    }

    /// The problem for a range of windows on each axis, whose input has just their cells.
    fn for_part(&self, windows: &[std::ops::Range<usize>], input: Layout) -> Result<Self> {
        require!(windows.len() == self.rank(), "a part has {} ranges for {} axes", windows.len(), self.rank());
        let part = windows.iter().enumerate().map(|(axis, windows)| self.part_axis(axis, windows.clone()));
        let part = part.collect::<Result<Vec<_>>>()?;
        let shape: Vec<usize> = part.iter().map(|axis| axis.cells().len()).collect();
        input.check("input")?;
        require!(input.shape() == shape, "a part has shape {:?}, but its windows need {shape:?}", input.shape());
        let weigh = |(&(axis, _), weights): (&(usize, Axis), &Option<AreaWeights>)| {
            weights.map(|own| own.part(windows[axis].start, part[axis].cells().start))
        };
        let geometry = Geometry {
            weights: self.geometry.pooled.iter().zip(&self.geometry.weights).map(weigh).collect(),
            pooled: self.geometry.pooled.iter().map(|&(axis, _)| (axis, part[axis].local())).collect(),
            extensions: self.geometry.pooled.iter().map(|&(axis, _)| part[axis].source().1).collect(),
            output_shape: windows.iter().map(|windows| windows.len()).collect(),
            ..self.geometry.clone()
        };
        Ok(Self { part: Some(part), ..self.with_windows(geometry, input, self.input_type)? })
    }

    pub fn rank(&self) -> usize {
        self.input.shape().len()
    }

    pub fn windows_of(&self, axis: usize) -> Option<&Axis> {
        self.geometry.pooled.iter().find(|(other, _)| *other == axis).map(|(_, windows)| windows)
    }

    /// The smallest format that can name any cell of a window, or none of them.
    pub fn smallest_index_format(&self) -> IndexFormat {
        if self.has_offsets {
            return IndexFormat::Index;
        }
        if self.output.is_empty() {
            return IndexFormat::Tap;
        }
        let cells = product(self.geometry.pooled.iter().map(|(_, axis)| axis.extent()));
        let fits = matches!(self.geometry.placement, Placement::Direct) && cells <= u8::MAX.into();
        if fits { IndexFormat::Tap } else { IndexFormat::Index }
    }

    /// Whether each pooled axis needs a dim of its own.
    pub(super) fn keeps_axes_apart(&self) -> bool {
        let Geometry { placement, footprint, .. } = &self.geometry;
        !matches!(placement, Placement::Direct)
            || footprint.is_some()
            || self.geometry.is_extended()
            || self.geometry.has_area_weights()
    }

    /// What a cell along each axis adds to an [`IndexFormat::Tap`].
    pub fn tap_strides(&self) -> Vec<isize> {
        // An axis of one whole cell may get no dim, and then its taps must leave no gaps among the others'.
        let counts = |axis: &&Axis| self.keeps_axes_apart() || !axis.is_point();
        row_major(self.rank(), |axis| self.windows_of(axis).filter(counts).map(Axis::extent))
    }

    /// The distance between a window's cells along each axis. A padding mode may have a shorter one than was asked for.
    pub fn dilations(&self) -> Vec<usize> {
        (0..self.rank()).map(|axis| self.windows_of(axis).map_or(1, Axis::dilation)).collect()
    }

    /// The last axis that is not pooled.
    pub fn channel_axis(&self) -> Option<usize> {
        (0..self.rank()).rfind(|&axis| self.windows_of(axis).is_none())
    }

    pub fn kernel_shape(&self) -> Vec<usize> {
        self.geometry.pooled.iter().filter_map(|(_, axis)| axis.sliding()).map(|sliding| sliding.kernel).collect()
    }

    /// The taps and the channels that have a weight.
    pub fn weights_shape(&self, per_channel: bool) -> [usize; 2] {
        let channels = self.channel_axis().filter(|_| per_channel).map_or(1, |axis| self.input.shape()[axis]);
        [product(self.kernel_shape()), channels]
    }

    /// The layout of some [weights](Operand::WEIGHTS) that a run has, and their type.
    pub fn weights(&self, operand: Operand, request: Request) -> Option<(DType, Layout)> {
        match (operand, request.tap_weights) {
            (Operand::Weights, Some(TapWeights::Dense { per_channel, dtype })) => {
                Some((dtype, Layout::row_major(&self.weights_shape(per_channel))))
            }
            (Operand::AxisWeights, Some(TapWeights::Separable)) => {
                Some((DType::F64, Layout::row_major(&[self.kernel_shape().iter().sum()])))
            }
            (Operand::CellWeights, _) => request.cell_weights.map(|own| (own.dtype, self.mask_layout(own.axes))),
            _ => None,
        }
    }

    /// The layout of a mask or of the weights of cells, given a bit for each axis along which it is not broadcast.
    pub fn mask_layout(&self, full: u32) -> Layout {
        let len = |(axis, &len): (usize, &usize)| if full >> axis & 1 == 1 { len } else { 1 };
        let shape: Vec<usize> = self.input.shape().iter().enumerate().map(len).collect();
        Layout::dense(&shape, self.input.memory_order().into_iter())
    }

    /// The strides of a mask, with 0 where it is broadcast. There are none without a mask.
    pub fn mask_strides(&self, full: Option<u32>) -> Vec<isize> {
        let Some(layout) = full.map(|full| self.mask_layout(full)) else { return Vec::new() };
        layout.shape().iter().zip(layout.strides()).map(|(&len, &stride)| if len == 1 { 0 } else { stride }).collect()
    }

    /// The program of a run. The result must not be empty.
    pub fn lower(&self, request: Request) -> Program {
        match &self.kind {
            OperatorKind::Pool(options) => {
                let problem = &Self { geometry: self.geometry_for(request), ..self.clone() };
                Lowering::of_problem(problem, options, request).lower(problem)
            }
            OperatorKind::Unpool { .. } => self.lower_unpooling(request),
        }
        .verified()
    }

    /// The precision to try after a run has found this one too small.
    pub fn next_precision(&self, request: Request) -> Option<Precision> {
        let precision = request.precision;
        match self.fold(request)?.overflow {
            _ if precision.unbounded => None,
            Overflow::Never => None,
            Overflow::InPowers if self.context(request).real() == DType::F32 => {
                Some(Precision { double: true, unbounded: false })
            }
            Overflow::InPowers => Some(Precision { double: true, unbounded: true }),
            Overflow::InSum | Overflow::InSquares | Overflow::InIntegers => {
                Some(Precision { unbounded: true, ..precision })
            }
        }
    }

    /// Whether it is a sum of integers that might not fit its result.
    pub fn may_overflow(&self) -> bool {
        let sums_integers = self.kind.is(Reduction::Sum) && !self.output_type.is_float();
        sums_integers && self.fold(Request::default()).is_some_and(|fold| fold.overflow == Overflow::InIntegers)
    }

    /// Whether it is a weighted mean that may come upon an empty window as it goes, and has no value for one.
    pub fn may_find_empty_windows(&self, request: Request) -> bool {
        let has_no_value = |options: &Options| !options.as_scipy && options.empty(self.output_type).is_none();
        let has_edges = || self.geometry.pooled.iter().any(|(_, axis)| !axis.has_no_edges());
        let leaves_cells_out = request.mask.is_some() || request.cell_weights.is_some();
        request.is_weighted() && self.kind.options().is_some_and(has_no_value) && (leaves_cells_out || has_edges())
    }

    /// A bound on the cells of one window.
    pub fn window_cells(&self) -> usize {
        if self.output.is_empty() {
            return 1;
        }
        // The levels of a spatial pyramid share one state, and their largest window may be the whole plane.
        let whole = matches!(self.geometry.placement, Placement::SpatialPyramid(_));
        product(self.geometry.pooled.iter().map(|(_, axis)| if whole { axis.len } else { axis.max_cells() }))
    }

    /// The reduction as a fold, if it is one.
    fn fold(&self, request: Request) -> Option<Fold> {
        match self.kind.options()?.method(&self.context(request)) {
            Method::Fold(fold) => Some(fold),
            _ => None,
        }
    }

    /// What a definition knows of a run that records no argmax.
    pub(super) fn context(&self, request: Request) -> Context {
        let Request { goal, precision, .. } = request;
        let Geometry { pooled, weights, .. } = &self.geometry;
        // The weights of a window may add up to more than its cells.
        let weighted = pooled.iter().zip(weights).filter_map(|((_, axis), weights)| Some((axis, (*weights)?)));
        let excess = weighted.map(|(axis, weights)| (weights.window as f64 / axis.max_cells() as f64).max(1.0));
        Context {
            input: self.input_type,
            output: self.output_type,
            goal,
            cells: self.window_cells() as f64 * excess.product::<f64>(),
            cell_weight: weights.iter().flatten().map(|weights| weights.cell as f64).product(),
            is_weighted: request.is_weighted(),
            last_index: None,
            precision,
        }
    }

    /// The operands that a run has. The verifier refuses a program that touches any other.
    pub(super) fn declare(&self, request: Request) -> Declarations {
        let mut arrays = Declarations::default();
        let forward = request.goal == Goal::Result;
        if forward || self.needs_input || matches!(request.goal, Goal::WeightsGradient(_)) {
            arrays.declare(Operand::Input, self.input_type, &self.input, false);
        }
        match request.goal {
            Goal::Result => arrays.declare(Operand::Output, self.output_type, &self.output, true),
            Goal::InputGradient => arrays.declare(Operand::Output, self.input_type, &self.input.densified(), true),
            Goal::WeightsGradient(operand) => {
                let (_, layout) = self.weights(operand, request).expect("the run has those weights");
                arrays.declare(Operand::Output, self.input_type, &layout, true);
            }
            Goal::PGradient => arrays.declare(Operand::Output, DType::F64, &Layout::row_major(&[]), true),
        }
        if !forward {
            arrays.declare(Operand::Upstream, self.output_type, &self.output, false);
        }
        match (request.indices, self.kind.options()) {
            (Some(format), Some(_)) => arrays.declare(Operand::Indices, format.dtype(), &self.output, forward),
            (Some(format), None) => arrays.declare(Operand::Indices, format.dtype(), &self.input.densified(), false),
            (None, _) => {}
        }
        for operand in Operand::WEIGHTS {
            if let Some((dtype, layout)) = self.weights(operand, request) {
                arrays.declare(operand, dtype, &layout, false);
            }
        }
        if let Some(full) = request.mask {
            arrays.declare(Operand::Mask, DType::U8, &self.mask_layout(full), false);
        }
        arrays
    }

    /// Indices over these dims.
    pub(super) fn indices(&self, view: View, format: IndexFormat, dims: &[Dim]) -> Indices {
        let mut order: Vec<usize> = (0..dims.len()).filter(|&dim| dims[dim].pooled.is_some()).collect();
        order.sort_by_key(|&dim| dims[dim].pooled.map(|pooled| self.geometry.pooled[pooled].0));
        let fractional = |dim: &Dim| match &self.geometry.placement {
            Placement::Fractional(axes) => dim.pooled.map(|pooled| axes[pooled]),
            _ => None,
        };
        let strides = dims.iter().map(|dim| dim.index).collect();
        Indices { view, format, order, strides, fractional: dims.iter().map(fractional).collect() }
    }

    /// The shape of the result, in these dims.
    pub(super) fn output_shape(&self, dims: &[Dim]) -> Vec<usize> {
        let Geometry { pooled, placement, output_shape, .. } = &self.geometry;
        let len = |dim: &Dim| match (placement, dim.pooled) {
            (Placement::Direct, _) | (_, None) => dim.axis.count,
            (_, Some(position)) => output_shape[pooled[position].0],
        };
        dims.iter().map(len).collect()
    }
}

fn output_layout(geometry: &Geometry, input: &Layout) -> Result<Layout> {
    let output = Layout::dense(&geometry.output_shape, input.memory_order().into_iter());
    output.check("result").map(|()| output)
}
