//! Passes that follow indices: the gradient of an argmax, and unpooling with its gradient.

use super::Scheduler;
use super::argmax::{has_long_tap_indices, origins};
use super::maps::{MapTree, dtype_of};
use super::steps::{Action, Location, Scatter};
use super::taps::{SecondOperand, Taps};
use super::tiling::{Demands, Tiler};
use super::writer::{Block, Writer};
use crate::cpu::kernel::compiled::Stencils;
use crate::cpu::kernel::loops::map::Map;
use crate::cpu::kernel::loops::scatter::{Add, Decoder, ScatterKernel, move_cells, put_and_get};
use crate::cpu::kernel::maps::indices::IndexToTap;
use crate::cpu::kernel::numbers::dispatch::with_real;
use crate::cpu::kernel::numbers::real::Real;
use crate::cpu::kernel::reducers::argmax::Collect;
use crate::cpu::kernel::reducers::separable_argmax::{CollectRow, Separable};
use crate::cpu::tuning::Choice;
use crate::geometry::{Axis, Rule, cell_shape, dense_strides, product, window_shape};
use crate::ir::{Expr, IndexFormat, Indices, Pass, View};
use crate::op::Tree;

impl Scheduler<'_> {
    pub(super) fn scatter_add(&mut self, pass: &Pass, values: &Expr, indices: &Indices, are_extremes: bool) {
        let (axes, real) = (&pass.axes, dtype_of(values.ty()));
        let Some((rule, chain)) = with_real!(real, R => self.collectors::<R>(axes, indices, are_extremes)) else {
            return self.scatter(pass, values, indices, with_real!(real, R => move_cells::<Add<R>>), false);
        };
        let mut taps = MapTree::from(indices.view.clone());
        if indices.format == IndexFormat::Index {
            taps = taps.join(
                with_real!(real, R => Map::broadcasting::<IndexToTap<R>>(self.isa)),
                origins(axes, &indices.strides),
            );
        }
        let (values, sinks) = (self.compile(values), self.sinks(pass, &|_| None));
        self.rules.push(rule);
        self.run_taps(axes, &values, &chain, SecondOperand::Cells(taps), None, &sinks);
    }

    /// Stencils in which each cell asks its windows for their argmax, if that is faster than a scatter.
    fn collectors<R: Real>(&self, axes: &[Axis], indices: &Indices, are_extremes: bool) -> Option<(Choice, Vec<Taps>)> {
        if axes.iter().any(|axis| axis.forward().sliding().is_none()) || has_long_tap_indices(axes, &indices.strides) {
            return None;
        }
        let whole = Taps::by_index(Stencils::new::<Collect<R>>(self.isa), axes, &indices.strides);
        let last_tap = |dim: usize| (axes[dim].forward().extent() as i64 - 1) * indices.strides[dim] as i64;
        let taps_in = |row: &[(usize, i64)]| row.iter().map(|&(dim, _)| last_tap(dim)).sum::<i64>() + 1;
        let of_rows = Stencils {
            effort: self.tuning.costs.separable_tap,
            ..Stencils::across::<Separable<CollectRow<R>>>(self.isa)
        };
        // Only extremes agree on the cell of a row. Users may pass any indices, but not tap indices.
        let separates =
            are_extremes && indices.format == IndexFormat::Tap && self.fits_a_tile(axes, size_of::<R>(), true);
        let separated = separates.then(|| whole.separated(&of_rows, taps_in));
        let (cycles, rule, chain) =
            self.fastest_chain(axes, [(Choice::Collect, Some(vec![whole])), (Choice::SeparableCollect, separated)])?;
        (cycles < self.scatter_cycles(axes)).then_some((rule, chain))
    }

    pub(super) fn unpool(&mut self, pass: &Pass, values: &Expr, indices: &Indices) {
        self.scatter(pass, values, indices, put_and_get(values.ty().size()).0, true);
    }

    fn scatter_cycles(&self, axes: &[Axis]) -> f32 {
        self.tuning.costs.scatter * product(cell_shape(axes)) as f32
    }

    /// Moves each value to the window that its index names. If it is `strict`, an index that names none stops the run.
    fn scatter(&mut self, pass: &Pass, values: &Expr, indices: &Indices, kernel: ScatterKernel, strict: bool) {
        let (axes, size, sinks) = (&pass.axes, values.ty().size(), self.sinks(pass, &|_| None));
        let demands = Demands { scatters: true, ..Demands::plain(size, self.scatter_cycles(axes)) };
        // A tile that is part of a plane would look at all the plane's indices, which is slow unless they are few.
        let many = product(cell_shape(axes)) >= product(window_shape(axes)) / self.tuning.tiles.sparse_scatter;
        let planes = many && axes.iter().any(|axis| axis.rule == Rule::Anywhere);
        let tiler = Tiler { axes, demands: &demands, tuning: self.tuning };
        let tiling =
            if planes { tiler.planes(matches!(sinks.list[0].value, Tree::Leaf(_))) } else { tiler.contiguous() };
        let gapped = planes && tiling.extents.last() < axes.last().map(|axis| &axis.count);

        let (values, mut writer) =
            (self.compile(values), Writer::new(axes.clone(), tiling, demands.cycles, self.isa, self.tuning));
        let values = writer.load(&values, Location::CELLS, size);
        let listed = writer.load(&indices.view.clone().into(), Location::CELLS, 0);
        // Indices count in the result's own strides, which a buffer has only if the tile has no gaps.
        let dst = if gapped {
            writer.in_place(&sinks.list[0].view, Location::WINDOWS, true)
        } else {
            writer.block(size, Location::WINDOWS, 0)
        };
        writer.push(Action::Scatter(Scatter::new(kernel, axes, indices, strict)), values, Some(listed), &dst, None);
        self.push(if gapped { writer.into_pass() } else { writer.finish(vec![dst], &sinks) });
    }

    /// Reads each result from where its index says in `source`.
    pub(super) fn gather(&mut self, pass: &Pass, source: &View, indices: &Indices) {
        let (size, sinks) = (source.ty.size(), self.sinks(pass, &|_| None));
        let axes: Vec<Axis> = pass.axes.iter().map(|axis| Axis::identity(axis.count)).collect();
        let demands = Demands::plain(size, self.tuning.costs.gather * product(window_shape(&axes)) as f32);
        let tiling = Tiler { axes: &axes, demands: &demands, tuning: self.tuning }.contiguous();
        let mut writer = Writer::new(axes, tiling, demands.cycles, self.isa, self.tuning);
        let whole = Block::in_array(&View { strides: vec![0; pass.axes.len()], ..source.clone() }, Location::CELLS);
        let listed = writer.load(&indices.view.clone().into(), Location::WINDOWS, 0);
        let (dst, forward) =
            (writer.block(size, Location::WINDOWS, 0), pass.axes.iter().map(Axis::backward).collect::<Vec<_>>());
        writer.push(
            Action::Gather(Scatter::new(put_and_get(size).1, &forward, indices, true)),
            whole,
            Some(listed),
            &dst,
            None,
        );
        self.push(writer.finish(vec![dst], &sinks));
    }
}

impl Scatter {
    /// For a dense target that has a cell for each window of these axes.
    fn new(kernel: ScatterKernel, axes: &[Axis], indices: &Indices, strict: bool) -> Self {
        let (shape, taps) = (window_shape(axes), indices.format == IndexFormat::Tap);
        let strides = dense_strides(&shape);
        let digit = |&dim: &usize| (if taps { axes[dim].forward().extent() } else { shape[dim] } as u64, strides[dim]);
        let digits: Vec<(u64, isize)> = indices.order.iter().rev().map(digit).filter(|&(len, _)| len > 1).collect();
        let decoder = if taps {
            Decoder::Table(Box::new(std::array::from_fn(|tap| Decoder::offset(&digits, tap as u64))))
        } else if digits.windows(2).all(|pair| pair[1].1 == pair[0].1 * pair[0].0 as isize) {
            Decoder::Scale(
                digits.iter().map(|&(len, _)| len).product(),
                digits.first().map_or(0, |&(_, stride)| stride),
            )
        } else {
            Decoder::Digits(digits)
        };
        let pooled = |dim: &usize| indices.order.contains(dim);
        let origins = (0..axes.len()).map(|dim| (taps || !pooled(&dim)).then(|| axes[dim].forward().clone())).collect();
        // The pooled dims are walked in the array's own order, so that it is the later of two values that stays.
        let mut order: Vec<usize> = (0..axes.len()).collect();
        (0..axes.len()).filter(pooled).zip(&indices.order).for_each(|(position, &dim)| order[position] = dim);
        Self { kernel, decoder, strides, len: product(shape), origins, order, strict }
    }
}
