//! A pass for just some of the windows of another, or for the same in another arrangement.

use super::expr::{Expr, Leaf, Padded, Table, View};
use super::pass::{Operation, Pass, Store};
use crate::geometry::{Axis, Extension, PartAxis};
use crate::op::Tree;
use std::ops::Range;
use std::sync::Arc;

impl Pass {
    /// If it can be cut into [parts](Self::part), the extensions through which it reads its cells. There may be none.
    pub(crate) fn extensions(&self) -> Option<&[Option<Extension>]> {
        let cells: Vec<&Expr> = match &self.operation {
            Operation::Fold(fields) => fields.iter().map(|(values, _)| values).collect(),
            Operation::Rank { cells, kept, .. } => kept.iter().chain([cells]).collect(),
            Operation::Weigh { sums, .. } => sums.fields.iter().collect(),
            // A part of an axis that does not slide no longer knows its taps.
            Operation::WeighAxes { sums, .. } if self.axes.iter().all(|axis| axis.sliding().is_some()) => {
                sums.fields.iter().collect()
            }
            Operation::WeighAreas { fields, .. } => fields.iter().collect(),
            _ => return None,
        };
        let leaves =
            || cells.iter().copied().chain(self.stores.iter().map(|store| &store.value)).flat_map(Tree::leaves);
        let counts_positions =
            leaves().any(|leaf| matches!(leaf, Leaf::Table(Table::Positions(_) | Table::Origins(_), _)));
        let padded = cells.iter().flat_map(|cells| cells.leaves()).find_map(|leaf| match leaf {
            Leaf::Padded(padded) => Some(&padded.extensions[..]),
            _ => None,
        });
        // In a backward pass, such a table is that of other windows than the pass's own.
        let reads_counts = cells
            .iter()
            .flat_map(|cells| cells.leaves())
            .any(|leaf| matches!(leaf, Leaf::Table(Table::Cells { .. }, _)));
        (!counts_positions && !reads_counts).then(|| padded.unwrap_or(&[]))
    }

    /// The pass for some windows of a dim that is pooled. It must have [`extensions`](Self::extensions).
    pub(crate) fn part(&self, dim: usize, windows: Range<usize>) -> Self {
        let part = PartAxis { whole: self.axes[dim].clone(), extension: None, pooled: true, windows };
        let mut pass = self.clone();
        let cells = part.cells();
        pass.axes[dim] = part.local();
        let moved =
            |view: &View, by: usize| View { offset: view.offset + by as isize * view.strides[dim], ..view.clone() };
        let within = |expr: &mut Expr, range: &Range<usize>| {
            *expr = expr.rewrite(&mut |tree| {
                let leaf = match tree {
                    Tree::Leaf(Leaf::Load(view)) => Leaf::Load(moved(view, range.start)),
                    Tree::Leaf(Leaf::Padded(Padded { view, extensions, constant })) => {
                        let mut extensions = extensions.clone();
                        let mut first = range.start;
                        if let Some(whole) = extensions[dim] {
                            let (sources, extension) = whole.needed(range);
                            let wraps = sources.end > whole.len;
                            (first, extensions[dim]) = match wraps {
                                true => (0, Some(Extension { start: sources.start as i64, ..whole })),
                                false => (sources.start, extension),
                            };
                        }
                        Padded::leaf(moved(view, first), &extensions, *constant)
                    }
                    Tree::Leaf(Leaf::Table(Table::Cells { footprint, padding, .. }, ty)) => Leaf::Table(
                        Table::Cells { axes: pass.axes.clone(), footprint: footprint.clone(), padding: *padding },
                        *ty,
                    ),
                    _ => return None,
                };
                Some(leaf.into())
            });
        };
        match &mut pass.operation {
            Operation::Fold(fields) => fields.iter_mut().for_each(|(values, _)| within(values, &cells)),
            Operation::Rank { cells: values, kept, .. } => {
                kept.iter_mut().chain([values]).for_each(|values| within(values, &cells))
            }
            Operation::Weigh { sums, .. } | Operation::WeighAxes { sums, .. } => {
                sums.fields.iter_mut().for_each(|values| within(values, &cells))
            }
            Operation::WeighAreas { fields, weights } => {
                fields.iter_mut().for_each(|values| within(values, &cells));
                weights[dim] = weights[dim].map(|own| own.part(part.windows.start, cells.start));
            }
            other => unreachable!("{other} has no parts"),
        }
        for Store { value, view, .. } in &mut pass.stores {
            within(value, &part.windows);
            *view = moved(view, part.windows.start);
        }
        pass
    }

    /// A pass of ranks with one more dim before `dim`, along which it goes on to the next windows so many `times`. Those have a
    /// stride of 1 and no padding, and there is no footprint.
    pub(crate) fn repeated(mut self, dim: usize, times: usize) -> Self {
        let windows = self.axes[dim].count as isize;
        self.axes.insert(dim, Axis::identity(times));
        self.with_views(
            |view| view.strides.insert(dim, windows * view.strides[dim]),
            |_| unreachable!("none is padded"),
        )
    }

    /// A pass of ranks in which two dims have changed places. It must have [`extensions`](Self::extensions).
    pub(crate) fn swapped(mut self, a: usize, b: usize) -> Self {
        let mut order: Vec<_> = (0..self.axes.len()).map(Some).collect();
        order.swap(a, b);
        self.axes.swap(a, b);
        self.footprint = self.footprint.map(|footprint| Arc::new(footprint.arranged(order)));
        self.with_views(|view| view.strides.swap(a, b), |extensions| extensions.swap(a, b))
    }

    /// Brings what a pass of ranks reads and writes into line with its new axes and footprint.
    fn with_views(mut self, arrange: impl Fn(&mut View), extend: impl Fn(&mut [Option<Extension>])) -> Self {
        let rewrite = |expr: &mut Expr| {
            *expr = expr.rewrite(&mut |tree| {
                let Tree::Leaf(leaf) = tree else { return None };
                let mut leaf = leaf.clone();
                match &mut leaf {
                    Leaf::Load(view) => arrange(view),
                    Leaf::Padded(Padded { view, extensions, .. }) => {
                        arrange(view);
                        extend(extensions);
                    }
                    Leaf::Table(Table::Cells { axes, footprint, .. }, _) => {
                        (*axes, *footprint) = (self.axes.clone(), footprint.as_ref().and(self.footprint.clone()));
                    }
                    _ => {}
                }
                Some(leaf.into())
            });
        };
        let Operation::Rank { cells, kept, .. } = &mut self.operation else { unreachable!("only ranks are arranged") };
        kept.iter_mut().chain([cells]).for_each(rewrite);
        for Store { value, view, .. } in &mut self.stores {
            rewrite(value);
            arrange(view);
        }
        self
    }
}
