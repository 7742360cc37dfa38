//! Weighted sums, and the gradient of their weights.

use super::Scheduler;
use super::folds::Merged;
use super::maps::{Sinks, dtype_of};
use super::steps::{Location, Totals};
use super::taps::{SecondOperand, Taps};
use super::writer::Block;
use crate::array::DType;
use crate::cpu::kernel::compiled::Stencils;
use crate::cpu::kernel::loops::shuffled::Shuffled;
use crate::cpu::kernel::numbers::dispatch::with_real;
use crate::cpu::kernel::reducers::correlate::Correlate;
use crate::cpu::kernel::reducers::weighted::{WEIGHTS_CHAIN, Weigh};
use crate::cpu::simd::Compiled;
use crate::geometry::Axis;
use crate::ir::{Expr, Operation, Pass, Store, View, Weights};
use crate::op::Type;

impl Scheduler<'_> {
    pub(super) fn weigh(&mut self, pass: &Pass, cells: &Expr, weights: &Weights) {
        let (axes, real, [taps, channels]) = (&pass.axes, cells.ty(), weights.shape);
        // The weights are first copied into a table with a row for each tap and a column for each channel.
        let table = self.arrays.temporary(&weights.shape, real);
        let given =
            Merged::new(self.compile(&Expr::from(weights.view.clone()).convert(real)), real, self.summing(real));
        self.split_fold(&weights.shape.map(Axis::identity), &[given], &Sinks::of_state([table.clone()]));

        let (last, row) = (axes.len() - 1, channels * real.size());
        let no_edges = weights.tap_strides[last].is_some()
            && !axes[last].is_identity()
            && axes[last].interior().len() == axes[last].count;
        let shuffles = no_edges && taps <= WEIGHTS_CHAIN && i32::try_from(taps * row).is_ok();
        let stencils = with_real!(dtype_of(real), R => Stencils {
            shuffled: Compiled::shuffling::<Shuffled<Weigh<R>>>(self.isa).filter(|_| shuffles),
            ..Stencils::across::<Weigh<R>>(self.isa)
        });
        let table = SecondOperand::Table(View { strides: weights.channel_strides.clone(), ..table });
        let (cells, sinks) = (self.compile(cells), self.sinks(pass, &|_| None));
        self.run_taps(axes, &cells, &[by_rows(stencils, weights, row, 0)], table, None, &sinks);
    }

    /// Groups of tiles each add up their own copy of the gradient, and a second pass sums the copies.
    pub(super) fn correlate(
        &mut self,
        pass: &Pass,
        [cells, upstream]: [&Expr; 2],
        weights: &Weights,
        skips_zeros: bool,
    ) {
        let ([taps, channels], total) = (weights.shape, Type::Cell(DType::F64));
        let stencils = with_real!(dtype_of(cells.ty()), R => Stencils::across::<Correlate<R>>(self.isa));
        let chain = [by_rows(stencils, weights, channels * total.size(), skips_zeros.into())];
        let [cells, upstream] = [cells, upstream].map(|expr| self.compile(expr));
        let (mut writer, cells, mut actions) = self.start_taps(&pass.axes, &cells, &chain, &Sinks::of_state([]));
        let upstream = writer.load(&upstream, Location::WINDOWS, chain[0].stencils.size);
        let upstream = writer.transpose(upstream, cells.location.transposed_at);

        let (bytes, (fewest, most)) = (taps * channels * total.size(), self.tuning.memory.totals_copies);
        let groups = (self.tuning.memory.totals_bytes / bytes).clamp(fewest, most).min(writer.pass.tiling.len());
        let copies = self.arrays.temporary(&[groups, taps, channels], total);
        let mut totals =
            Block::in_array(&View { strides: weights.channel_strides.clone(), ..copies.clone() }, Location::WINDOWS);
        totals.location.transposed_at = cells.location.transposed_at;
        writer.push(actions.remove(0), cells, Some(upstream), &totals, None);
        writer.pass.totals = Some(Totals { array: copies.array, groups, bytes });
        self.push(writer.into_pass());

        let axes = vec![Axis::blocks(1, groups), Axis::identity(taps), Axis::identity(channels)];
        let with_groups = |store: &Store| Store {
            view: View { strides: [&[0], &store.view.strides[..]].concat(), ..store.view.clone() },
            ..store.clone()
        };
        self.pass(&Pass::new(axes, Operation::sum(copies.into()), |_| pass.stores.iter().map(with_groups).collect()));
    }
}

/// A stencil whose tap indices are the offsets of rows of `row` bytes.
fn by_rows(stencils: Stencils, weights: &Weights, row: usize, constant: i64) -> Taps {
    let stride = |(dim, stride): (usize, &Option<isize>)| Some((dim, (*stride)? as i64 * row as i64));
    Taps {
        stencils,
        dims: weights.tap_strides.iter().enumerate().filter_map(stride).collect(),
        constant,
        footprint: None,
    }
}
