//! What follows picks: the gradient of a reduction that picks, and unpooling.

use super::{Cook, Goal, PickFormat};
use crate::geometry::{Axis, Placement};
use crate::kernel::listed::{self, Add, Decoder, ListedKernel, put_and_get};
use crate::kernel::map::Map;
use crate::kernel::picks::{Collect, IndexToTag};
use crate::kernel::powers::{Chain, Whole};
use crate::kernel::real::Real;
use crate::kernel::relay::{CollectRow, Relay};
use crate::kernel::stencil::Stencils;
use crate::layout::Layout;
use crate::plan::builder::{Program, fits_a_tile};
use crate::plan::dims::{Dim, dense_strides};
use crate::plan::flow::{Sink, Source, View};
use crate::plan::step::{Array, Moves};
use crate::plan::taps::{Operand, Taps};
use std::cmp::Reverse;

impl Cook<'_> {
    pub(super) fn picked_gradient<R: Real>(&mut self) {
        let signs =
            self.formula.is_max_norm().then(|| Map::new::<Chain<R, Whole<1>>>(self.isa).with(self.real_input::<R>()));
        self.follow::<R>(
            &self.upstream::<R>(),
            self.picks(&self.output_shape()),
            &self.input_gradient::<R>().after(signs),
        );
    }

    /// Adds each window's gradient to the cell that it picked.
    pub(super) fn follow<R: Real>(&mut self, upstream: &Source, picks: Source, sink: &Sink) {
        let (problem, outputs) = (self.problem, self.output_shape());
        let direct = matches!(problem.geometry.placement, Placement::Direct);
        let back = |(dim, &outputs): (&Dim, &usize)| {
            if direct || dim.pooled.is_none() { dim.axis.transposed() } else { Axis::anywhere(outputs, dim.axis.len) }
        };
        let axes: Vec<Axis> = self.dims.iter().zip(&outputs).map(back).collect();

        let regular = direct && self.dims.iter().all(|dim| dim.axis.sliding().is_some()) && !self.has_long_tags();
        if let Some(legs) = regular.then(|| self.collectors::<R>(&axes)).flatten() {
            let indices = self.job.picks == Some(PickFormat::Index);
            let tags = picks.then(indices.then(|| Map::broadcasting::<IndexToTag<R>>(self.isa).with(self.origins())));
            return self.program.taps(&axes, upstream, &legs, Operand::Cells(tags), sink, None);
        }
        let moves = self.moves(listed::run::<Add<R>>, &problem.input.densified(), &self.input_shape());
        self.program.scatter(&axes, upstream, size_of::<R>(), &picks, moves, sink);
    }

    /// The stencils that ask each window of a cell for its pick, if that is faster than following each pick alone.
    fn collectors<R: Real>(&self, axes: &[Axis]) -> Option<Vec<Taps>> {
        let whole = self.taps_by_index(Stencils::new::<Collect<R>>(self.isa));
        let last_tag = |dim: &Dim| (dim.axis.extent() as i64 - 1) * dim.place as i64;
        let tags_in = |row: &[(usize, i64)]| row.iter().map(|&(dim, _)| last_tag(&self.dims[dim])).sum::<i64>() + 1;
        let legs = whole.apart(&Stencils::across::<Relay<CollectRow<R>>>(self.isa), tags_in);
        // Only extremes agree on a row's cell. Indices may be anybody's.
        let extremes = self.job.picks == Some(PickFormat::Byte) && !self.formula.draws();
        let relayed = (extremes && fits_a_tile(axes, size_of::<R>(), true)).then_some(legs);
        let (cycles, legs) = self.program.fastest(axes, [Some(vec![whole]), relayed])?;
        (cycles < Program::scatter_cycles(axes)).then_some(legs)
    }

    pub(super) fn unpool(&mut self) {
        let (size, inputs, outputs) = (self.problem.input_type.size(), self.input_shape(), self.output_shape());
        let ((put, get), picks) = (put_and_get(size), self.picks(&inputs));
        if self.job.goal == Goal::Result {
            let moves = self.moves(put, &self.problem.output, &outputs);
            self.program.scatter(&self.axes(), &self.input(), size, &picks, moves, &self.sink(Array::Output));
            return;
        }
        let (moves, view, dtype) = (
            self.moves(get, &self.problem.output, &outputs),
            View::dense(Array::Output, &inputs),
            self.problem.input_type,
        );
        let sink = match (self.job.accumulate, self.is_wide()) {
            (false, _) => Sink::new(view),
            (true, true) => self.gradient_sink::<f64>(view, dtype),
            (true, false) => self.gradient_sink::<f32>(view, dtype).after(self.widen::<f32>(dtype)),
        };
        self.program.gather(&inputs, Array::Upstream, size, &picks, moves, &sink);
    }

    fn picks(&self, shape: &[usize]) -> Source {
        Source::new(
            View::dense(Array::Picks, shape),
            if self.job.picks == Some(PickFormat::Byte) { 1 } else { size_of::<i64>() },
        )
    }

    /// How the job's picks name cells of a dense `target`, whose dims have this shape.
    fn moves(&self, kernel: ListedKernel, target: &Layout, shape: &[usize]) -> Moves {
        let bytes = self.job.picks == Some(PickFormat::Byte);
        let digit = |axis: usize| {
            let windows = self.problem.windows_of(axis)?;
            Some((if bytes { windows.extent() } else { target.shape()[axis] } as u64, target.strides()[axis]))
        };
        let digits: Vec<(u64, isize)> =
            (0..self.problem.rank()).rev().filter_map(digit).filter(|&(len, _)| len > 1).collect();
        let decoder = if bytes {
            Decoder::Table(Box::new(std::array::from_fn(|pick| Decoder::offset(&digits, pick as u64))))
        } else if digits.windows(2).all(|pair| pair[1].1 == pair[0].1 * pair[0].0 as isize) {
            Decoder::Scale(
                digits.iter().map(|&(len, _)| len).product(),
                digits.first().map_or(0, |&(_, stride)| stride),
            )
        } else {
            Decoder::Digits(digits)
        };
        let origins = self.dims.iter().map(|dim| (bytes || dim.pooled.is_none()).then(|| dim.axis.clone())).collect();

        // The pooled dims are walked in the array's own order, so that it is the later of two values that stays.
        let pooled = || (0..self.dims.len()).filter(|&dim| self.dims[dim].pooled.is_some());
        let (mut order, mut sorted): (Vec<usize>, Vec<usize>) = ((0..self.dims.len()).collect(), pooled().collect());
        sorted.sort_by_key(|&dim| Reverse(self.dims[dim].place));
        pooled().zip(sorted).for_each(|(slot, dim)| order[slot] = dim);
        Moves {
            kernel,
            decoder,
            strides: dense_strides(shape),
            len: target.len(),
            origins,
            order,
            strict: self.problem.formula.is_none(),
        }
    }
}
