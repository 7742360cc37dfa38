//! Separable weights: a tile goes through [a step for each dim](super::sliding), and so memory is read once.
//!
//! Where halos would make up most of a tile, the first dims get passes of their own. Those go through the array a *slab* at
//! a time, so that what they hand on takes little memory.

use super::sliding::{GATHERED_STRIPS, Lines, SPREAD_LINES, Taps};
use super::table::TableLoop;
use crate::array::{DType, Scalar};
use crate::cpu::schedule::tiling::grow;
use crate::cpu::schedule::writer::{Block, Writer};
use crate::cpu::schedule::{Method, Scheduler};
use crate::cpu::tile::location::Location;
use crate::cpu::tile::pass::Tiling;
use crate::cpu::tile::transpose::Copier;
use crate::cpu::tuning::Choice;
use crate::geometry::{Axis, Extension, cell_shape, dense_strides, product, window_shape};
use crate::ir::{Expr, Leaf, Operation, Padded, Pass, Store, Summation, Sums, View};
use crate::op::{Function, PaddingMode, Tree, Type};

const SLABS: Choice = Choice("Slabs");

/// What is handed on may take this share of the results' bytes, or else so many.
const SLAB_SHARE: usize = 6;
const SMALL_SLAB: usize = 2 << 20;
const MOST_SLABS: usize = 64;

/// For each vector of a tile's cells, and for each contiguous run of them and of its results.
const READ: f32 = 4.0;
const RUN_START: f32 = 200.0;
/// For starting a step on a tile.
const STEP_START: f32 = 300.0;
/// For each vector that a step reads or writes, if none of the tile stays in the cache.
const SPILLED: f32 = 3.0;
/// Tiles are cut as if for this many threads.
const THREADS: f32 = 8.0;
const LONG_ROW: usize = 512;

pub(crate) const METHOD: Method = Method { choices: &[SLABS, GATHERED_STRIPS, SPREAD_LINES], write };

fn write(scheduler: &mut Scheduler<'_>, pass: &Pass) -> Option<()> {
    let Operation::WeighAxes { sums, weights } = &pass.operation else { return None };
    // SciPy pads the results of each axis anew, which only a constant can tell from padding the cells.
    let is_constant =
        |(dim, _): &(usize, View)| extension(sums, *dim).is_some_and(|own| own.mode == PaddingMode::Constant);
    let fewest = weights.iter().rposition(is_constant).filter(|_| is_scipy(sums)).unwrap_or(0);
    scheduler.cheapest(fewest..weights.len(), |trial, apart| {
        if apart == 0 {
            trial.weigh_axes(pass)
        } else {
            trial.weigh_slabs(pass, apart)
        }
        Some(())
    })
}

fn is_scipy(sums: &Sums) -> bool {
    matches!(sums.summation, Summation::Scipy(_))
}

/// What is done to the sums of each dim but the last.
fn rounding(sums: &Sums) -> Option<Function> {
    match sums.summation {
        Summation::Scipy(dtype) if dtype != DType::F64 => Some(Function::Cast(dtype)),
        _ => None,
    }
}

/// The type in which one pass leaves its sums for the next. SciPy's are cast anyway, but a constant beside them is not.
fn handed_on(sums: &Sums) -> Type {
    match sums.summation {
        Summation::Scipy(dtype) if padded(sums).is_none_or(|own| own.constant.real().to_bits() == 0) => dtype.into(),
        _ => sums.fields[0].ty(),
    }
}

fn padded(sums: &Sums) -> Option<&Padded> {
    sums.fields
        .iter()
        .flat_map(Tree::leaves)
        .find_map(|leaf| if let Leaf::Padded(own) = leaf { Some(own) } else { None })
}

fn extension(sums: &Sums, dim: usize) -> Option<Extension> {
    padded(sums)?.extensions[dim]
}

fn parts(pass: &Pass) -> (&Sums, &[(usize, View)]) {
    let Operation::WeighAxes { sums, weights } = &pass.operation else { unreachable!("the method has looked") };
    (sums, weights)
}

/// Splits off the first dim, as a pass that stores each field where `view` says for a shape. Returns it and the rest.
fn first_and_rest(pass: &Pass, mut view: impl FnMut(usize, &[usize]) -> View) -> [Pass; 2] {
    let (sums, weights) = parts(pass);
    let dim = weights[0].0;
    // The other dims are padded only when their turn comes. A constant would have to be weighed first.
    let mut later = vec![None; pass.axes.len()];
    for &(other, _) in &weights[1..] {
        later[other] = extension(sums, other).filter(|own| own.mode != PaddingMode::Constant || is_scipy(sums));
    }
    let unpadded = |tree: &Expr| {
        let Tree::Leaf(Leaf::Padded(Padded { view, extensions, constant })) = tree else { return None };
        let now: Vec<_> = extensions.iter().zip(&later).map(|(own, later)| own.filter(|_| later.is_none())).collect();
        Some(Padded::leaf(view.clone(), &now, *constant).into())
    };
    let source = |(axis, later): (&Axis, &Option<Extension>)| Axis::identity(later.map_or(axis.len, |own| own.len));
    let mut axes: Vec<Axis> = pass.axes.iter().zip(&later).map(source).collect();
    axes[dim] = pass.axes[dim].clone();
    let shape = window_shape(&axes);
    let views: Vec<View> = (0..sums.fields.len()).map(|field| view(field, &shape)).collect();

    let with = |fields, weights: &[_]| Operation::WeighAxes { sums: Sums { fields, ..*sums }, weights: weights.into() };
    let fields = sums.fields.iter().map(|field| field.rewrite(&mut { unpadded })).collect();
    // A conversion to a float is C's cast already.
    let cast = rounding(sums).filter(|_| handed_on(sums) != DType::F32.into());
    let store = |(view, sum): (&View, &Expr)| Store::new(view.clone(), sum.clone().apply(cast.clone()));
    let first = Pass::new(axes, with(fields, &weights[..1]), |state| views.iter().zip(state).map(store).collect());

    let constant = padded(sums).map_or(Scalar::Integer(0), |padded| padded.constant);
    let field = |view| Expr::from(Padded::leaf(view, &later, constant)).convert(sums.fields[0].ty());
    let fields = views.into_iter().map(field).collect();
    let mut rest = Pass { operation: with(fields, &weights[1..]), ..pass.clone() };
    rest.axes[dim] = Axis::identity(pass.axes[dim].count);
    [first, rest]
}

impl Scheduler<'_> {
    /// Gives each of the first dims a pass of its own.
    fn weigh_slabs(&mut self, pass: &Pass, apart: usize) {
        let (sums, weights) = parts(pass);
        let (dim, ty) = (weights[0].0, handed_on(sums));
        let count = pass.axes[dim].count;
        let mut shape: Vec<usize> = pass.axes.iter().map(|axis| axis.len.max(axis.count)).collect();
        shape[dim] = apart.min(2) * sums.fields.len() * ty.size();
        let results = product(window_shape(&pass.axes).into_iter().chain([pass.stores[0].view.ty.size()]));
        let fitting = (results / SLAB_SHARE).max(SMALL_SLAB) / product(shape);
        let slabs = if pass.extensions().is_some() { count.div_ceil(fitting.max(1)).min(MOST_SLABS) } else { 1 };
        let windows = count.div_ceil(slabs);

        // No slab is larger than the first, so all can use its arrays.
        let mut arrays: Vec<View> = Vec::new();
        for start in (0..count).step_by(windows) {
            let mut rest = if slabs == 1 { pass.clone() } else { pass.part(dim, start..count.min(start + windows)) };
            for stage in 0..apart {
                let first;
                [first, rest] = first_and_rest(&rest, |field, shape| {
                    if start == 0 {
                        arrays.push(self.arrays.temporary(shape, ty));
                    }
                    View { strides: dense_strides(shape), ..arrays[stage * sums.fields.len() + field].clone() }
                });
                self.rules.push(SLABS);
                self.weigh_axes(&first);
            }
            self.weigh_axes(&rest);
        }
    }

    /// Writes one pass. From some dim on, the outer dims may fill the lanes.
    fn weigh_axes(&mut self, pass: &Pass) {
        let (sums, weights) = parts(pass);
        let axes = &pass.axes;
        let of =
            if is_scipy(sums) { TableLoop::listed(self.isa) } else { TableLoop::new(self.isa, sums.fields[0].ty()) };
        let fields: Vec<_> = sums.fields.iter().map(|field| self.compile(field)).collect();
        let rounding = rounding(sums).map(|cast| self.map(&cast, DType::F64.into(), None));
        let sinks = self.sinks(pass, &|_| None);
        let dims: Vec<usize> = weights.iter().map(|&(dim, _)| dim).collect();
        let is_narrow = |&dim: &usize| dim > 0 && product(cell_shape(&axes[dim + 1..])) < 4 * of.kernels.lanes();
        self.cheapest([0].into_iter().chain(dims.iter().copied().filter(is_narrow)), |trial, transposed_at| {
            let estimate =
                Estimate { scheduler: trial, axes, dims: &dims, of: &of, fields: fields.len(), transposed_at };
            let extents = estimate.best_extents();
            let cycles = estimate.cycles(&extents);
            let mut writer = Writer::new(axes.clone(), Tiling::new(axes, extents), cycles, trial);
            let weigh = |(field, cells)| {
                let mut block = writer.load(cells, Location::CELLS, of.size());
                for (number, (dim, view)) in weights.iter().enumerate() {
                    if let Some(rounding) = rounding.as_ref().filter(|_| number > 0) {
                        block = writer.map(rounding, block);
                    }
                    block = writer.transpose(block, if *dim < transposed_at { 0 } else { transposed_at });
                    let (summation, counts) = (sums.summation, sums.is_count(field));
                    block =
                        writer.weigh_taps(block, &Taps { dim: *dim, weights: view.clone(), summation, counts }, &of);
                }
                block
            };
            let state: Vec<Block> = fields.iter().enumerate().map(weigh).collect();
            trial.push(writer.finish(state, &sinks));
            Some(())
        });
    }
}

/// What one pass takes. Unlike a fold's, its halo is pooled again along each dim but the last, so that is counted in full.
struct Estimate<'a> {
    scheduler: &'a Scheduler<'a>,
    axes: &'a [Axis],
    /// In the order of their steps.
    dims: &'a [usize],
    of: &'a TableLoop,
    fields: usize,
    transposed_at: usize,
}

impl Estimate<'_> {
    fn best_extents(&self) -> Vec<usize> {
        let tuning = &self.scheduler.tuning.tiles;
        let cost = |extents: &[usize]| {
            let cycles = self.cycles(extents);
            let threads = (cycles / tuning.cycles_per_tile).min(THREADS);
            cycles * (1.0 + tuning.last_tile_wait * threads / self.tiles(extents))
        };
        // Growing a dim at a time can miss better tiles, so it starts from short rows and from long ones.
        let grown = [1, LONG_ROW].map(|mut row: usize| {
            let mut extents = window_shape(self.axes);
            for extent in extents.iter_mut().rev() {
                *extent = row.min(*extent);
                row = row.div_ceil(*extent);
            }
            grow(self.axes, &mut extents, cost);
            extents
        });
        let extents = grown.into_iter().min_by(|a, b| cost(a).total_cmp(&cost(b))).expect("there are two");
        // Tiles of one size leave no thin one at the end.
        self.axes.iter().zip(extents).map(|(axis, extent)| axis.count.div_ceil(axis.count.div_ceil(extent))).collect()
    }

    fn tiles(&self, extents: &[usize]) -> f32 {
        self.axes.iter().zip(extents).map(|(axis, &extent)| axis.count as f32 / extent as f32).product()
    }

    fn cycles(&self, extents: &[usize]) -> f32 {
        let Self { axes, of, .. } = *self;
        let cells = |shape: &[usize]| product(shape.iter().copied());
        let vectors = |shape: &[usize]| cells(shape) as f32 / of.kernels.lanes() as f32;
        let cut = (0..axes.len()).rfind(|&dim| extents[dim] < axes[dim].count).unwrap_or(0);
        let mut shape: Vec<usize> =
            axes.iter().zip(extents).map(|(axis, &own)| axis.max_cells_with_halo(own)).collect();
        let bytes = (cells(&shape) as f32 + (self.fields as f32 + 1.0) * cells(extents) as f32) * of.size() as f32;
        let crowding = bytes / self.scheduler.tuning.tiles.crowded;
        let spilled = SPILLED * crowding.max(0.5).log2().mul_add(0.5, 0.5);
        let mut cycles = READ * vectors(&shape) + RUN_START * (cells(&shape[..cut]) + cells(&extents[..cut])) as f32;
        let copier = Copier::new(self.scheduler.isa, of.size());
        let transposing = |shape: &[usize]| {
            copier.estimate(cells(&shape[self.transposed_at..]), cells(&shape[..self.transposed_at])).0
        };
        let mut layout = 0;
        for &dim in self.dims {
            let wanted = if dim < self.transposed_at { 0 } else { self.transposed_at };
            if std::mem::replace(&mut layout, wanted) != wanted {
                cycles += STEP_START + transposing(&shape);
            }
            cycles += STEP_START + Lines::new(&axes[dim], extents[dim], &shape, dim, layout).cycles(of);
            cycles += 2.0 * spilled * vectors(&shape);
            shape[dim] = extents[dim];
        }
        if layout > 0 {
            cycles += STEP_START + transposing(&shape);
        }
        cycles * self.fields as f32 * self.tiles(extents)
    }
}
