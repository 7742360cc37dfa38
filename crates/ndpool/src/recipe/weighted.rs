//! Weighted sums. Their weights are first copied into a table with a row for each tap and a column for each channel.

use super::{Cook, Goal};
use crate::geometry::Axis;
use crate::kernel::correlate::Correlate;
use crate::kernel::monoid::{Reducer, Sum};
use crate::kernel::real::Real;
use crate::kernel::shuffled::Shuffled;
use crate::kernel::stencil::Stencils;
use crate::kernel::weigh::{CHAIN, Weigh};
use crate::plan::dims::dense_strides;
use crate::plan::flow::{Sink, Source, View};
use crate::plan::step::Array;
use crate::plan::taps::{Operand, Taps};
use crate::simd::Compiled;

impl Cook<'_> {
    pub(super) fn weighted<R: Real>(&mut self) {
        let (problem, dtype) = (self.problem, self.problem.input_type);
        let taps: usize = problem.kernel_shape().iter().product();
        let channels = problem
            .channel_axis()
            .filter(|_| self.job.weights_per_channel)
            .map_or(1, |axis| problem.input.shape()[axis]);
        let by_channel = self.dims.iter().map(|dim| dim.serial).collect();
        let upstream = self.upstream::<R>().then(self.unless_empty(size_of::<R>(), 0));

        if self.job.goal == Goal::WeightsGradient {
            let stencil = self.tagged(Stencils::across::<Correlate<R>>(self.isa), channels * size_of::<f64>());
            // Only with a `min_count` can an empty window have real cells.
            let stencil = Taps { constant: (self.formula.min_count() > 1).into(), ..stencil };
            let input = self.real_input::<R>();
            let (totals, groups) =
                self.program.correlate(&self.axes(), &input, &stencil, &upstream, by_channel, taps * channels);
            let source = Source::new(View::dense(totals, &[groups, taps, channels]), size_of::<f64>());
            let sink = self.gradient_sink::<f64>(
                View { array: Array::Output, offset: 0, strides: vec![0, 1, taps as isize] },
                dtype,
            );
            let axes = [Axis::blocks(1, groups), Axis::identity(taps), Axis::identity(channels)];
            return self.program.reduce(&axes, &source, &Reducer::new::<Sum<f64>>(self.isa), &[sink]);
        }

        let given = self.reals::<R>(View { array: Array::Weights, offset: 0, strides: vec![1, taps as isize] }, dtype);
        let (table, _) = self.program.temporary(&[taps, channels], size_of::<R>());
        let axes = [Axis::identity(taps), Axis::identity(channels)];
        self.program.reduce(&axes, &given, &Reducer::new::<Sum<R>>(self.isa), &[Sink::new(table.clone())]);

        let (line, row) = (&self.dims[self.dims.len() - 1], channels * size_of::<R>());
        let plain = line.pooled.is_some() && !line.axis.is_identity() && line.axis.interior().len() == line.axis.count;
        let shuffles = self.job.goal == Goal::Result && plain && taps <= CHAIN && i32::try_from(taps * row).is_ok();
        let shuffled = Compiled::shuffling::<Shuffled<Weigh<R>>>(self.isa).filter(|_| shuffles);
        let stencil = self.tagged(Stencils { shuffled, ..Stencils::across::<Weigh<R>>(self.isa) }, row);
        let (axes, source, sink) = match self.job.goal {
            Goal::Result => {
                (self.axes(), self.real_input::<R>(), self.sink(Array::Output).after(self.narrow::<R>(dtype)))
            }
            _ => (self.dims.iter().map(|dim| dim.axis.transposed()).collect(), upstream, self.input_gradient::<R>()),
        };
        self.program.taps(
            &axes,
            &source,
            &[stencil],
            Operand::Table(View { strides: by_channel, ..table }),
            &sink,
            None,
        );
    }

    /// A stencil whose tags are the offsets of rows of `row` bytes.
    fn tagged(&self, stencils: Stencils, row: usize) -> Taps {
        let strides = dense_strides(&self.problem.kernel_shape());
        let tag = |dim: usize| Some((dim, strides[self.dims[dim].pooled?] as i64 * row as i64));
        Taps { stencils, dims: (0..self.dims.len()).filter_map(tag).collect(), constant: 0 }
    }
}
