//! Schedules a fold: a loop for each pooled dim, or for several at once.

use super::Scheduler;
use super::loops::{Algorithm, Chooser, MAX_TAPS, ScanAlgorithm, Schedule, Stage};
use super::maps::{MapTree, Sink, Sinks};
use super::steps::{Location, RunArgmaxStep};
use super::tiling::Demands;
use super::writer::Writer;
use crate::array::DType;
use crate::cpu::kernel::compiled::{Reducer, Scan};
use crate::cpu::kernel::loops::map::Map;
use crate::cpu::kernel::maps::order::{Flip, FlipToBoolean, RankHalf, UnrankHalf};
use crate::cpu::kernel::numbers::dispatch::{with_bits, with_real, with_type};
use crate::cpu::kernel::numbers::unbounded::Unbounded;
use crate::cpu::kernel::reducers::monoids::{Max, Min, Sum};
use crate::cpu::tuning::Choice;
use crate::geometry::{Axis, product};
use crate::ir::{Expr, Leaf, Pass, View};
use crate::op::{Function, Monoid, Operand, Parameters, Tree, Type};
use half::{bf16, f16};

/// One field of a state, in the form in which the CPU merges it.
#[derive(Clone)]
pub(super) struct Merged {
    pub cells: MapTree,
    /// A type of the size of that form.
    pub ty: Type,
    pub reducer: Reducer,
    /// A scan that can do the work of the last maps of `cells`, and the cells that it reads.
    pub converting: Option<(Scan, MapTree)>,
    /// For an argmax, a step that does that and pools the last dim, and the cells that it reads.
    pub runs: Option<(RunArgmaxStep, MapTree)>,
}

impl Merged {
    pub fn new(cells: MapTree, ty: Type, reducer: Reducer) -> Self {
        Self { cells, ty, reducer, converting: None, runs: None }
    }

    /// The bytes of what a tile holds for each cell.
    pub fn size(&self) -> usize {
        self.runs.as_ref().map_or(self.reducer.size, |(step, _)| step.indexed.cell.size())
    }

    /// Whether its cells go through a buffer before they are pooled.
    pub fn is_buffered(&self) -> bool {
        !self.runs.as_ref().map_or(&self.cells, |(_, cells)| cells).is_in_place()
    }
}

impl Scheduler<'_> {
    pub(super) fn fold(&mut self, pass: &Pass, fields: &[(Expr, Monoid)]) {
        let cuts_cells = pass.axes.iter().any(Axis::cuts_cells);
        if let [(values, monoid)] = fields
            && pass.footprint.is_none()
            && !cuts_cells
            && (self.direct_argmax(pass, values) || self.fuse(pass, values, monoid))
        {
            return;
        }
        let bytes = match fields {
            [(Tree::Apply(Function::Convert(_), cells, None), _)] if cells.ty() == DType::U8.into() => Some(&**cells),
            _ => None,
        };
        if let Some(bytes) = bytes.filter(|_| !cuts_cells && fields[0].0.ty() == DType::F32.into())
            && fields[0].1 == Monoid::Sum
            && self.sum_bytes(pass, bytes)
        {
            return;
        }
        let bytes = bytes.filter(|_| cuts_cells).map(|bytes| self.compile(bytes));
        let runs = match fields {
            [(keys, _)] if pass.footprint.is_none() => self.run_argmax(&pass.axes, keys),
            _ => None,
        };
        let (mut fields, restoring): (Vec<Merged>, Vec<Option<Map>>) =
            fields.iter().map(|(values, monoid)| self.merged(values, monoid)).unzip();
        fields[0].runs = runs;
        let sinks = self.sinks(pass, &|expr| match expr {
            Tree::Leaf(leaf @ Leaf::State(field, _)) => {
                Some(MapTree::from(leaf.clone()).apply(restoring[*field].clone()))
            }
            _ => None,
        });
        match &pass.footprint {
            Some(footprint) => self.footprint_fold(&pass.axes, footprint, &fields, &sinks),
            None if cuts_cells => self.area_fold(&pass.axes, &fields, bytes, &sinks),
            None => self.split_fold(&pass.axes, &fields, &sinks),
        }
    }

    /// The loops that sum values of a type.
    pub(super) fn summing(&self, ty: Type) -> Reducer {
        match ty {
            Type::Cell(dtype) => {
                with_type!(dtype, T => Reducer::new::<Sum<T>>(self.isa); U8 u8, I64 i64, U64 i64, F32 f32, F64 f64)
            }
            Type::I128 => Reducer::new::<Sum<i128>>(self.isa),
            _ => Reducer::new::<Sum<Unbounded>>(self.isa),
        }
    }

    /// A field, and the map that restores its merged values if they have another form.
    ///
    /// Few kernels serve all types: a minimum or an unsigned maximum of integers is a maximum after flipping bits.
    fn merged(&mut self, values: &Expr, monoid: &Monoid) -> (Merged, Option<Map>) {
        let (isa, ty, cells) = (self.isa, values.ty(), self.compile(values));
        let reverse = -i128::from(*monoid == Monoid::Min);
        let (reducer, before, after) = match (monoid, ty) {
            (Monoid::Sum, _) => (self.summing(ty), None, None),
            (Monoid::Formula(merge), _) => (Reducer::of_formula(isa, merge), None, None),
            (Monoid::Max, Type::Cell(real)) if ty.is_real() => {
                (with_real!(real, R => Reducer::new::<Max<R>>(isa)), None, None)
            }
            (Monoid::Min, Type::Cell(real)) if ty.is_real() => {
                (with_real!(real, R => Reducer::new::<Min<R>>(isa)), None, None)
            }
            (_, Type::Cell(half)) if half.is_float() => {
                let rank = with_type!(half, T => Map::new::<RankHalf<T>>(isa); F16 f16, BF16 bf16).integer(reverse);
                (Reducer::new::<Max<i16>>(isa), Some(rank), Some(Map::new::<UnrankHalf>(isa).integer(reverse)))
            }
            _ => {
                // The lane of one byte is unsigned, and the others are signed.
                let other_signedness = matches!(ty, Type::Cell(DType::I8 | DType::U16 | DType::U32 | DType::U64));
                let bits = reverse ^ i128::from(other_signedness) << (8 * ty.size() - 1);
                let flip = (bits != 0).then(|| with_bits!(ty.size(), L => Map::new::<Flip<L>>(isa)).integer(bits));
                let boolean = (ty == DType::Bool.into()).then(|| Map::new::<FlipToBoolean>(isa).integer(reverse));
                (with_bits!(ty.size(), L => Reducer::new::<Max<L>>(isa)), flip.clone(), boolean.or(flip))
            }
        };
        let converting = self.converting_scan(values, &reducer).filter(|_| self.tuning.allows(Choice::ConvertingScan));
        let converting = converting.map(|(scan, cells)| (scan, self.compile(cells)));
        (Merged { cells: cells.apply(before), ty, reducer, converting, runs: None }, after)
    }

    /// A scan that makes these values from their cells as it loads those, and the cells.
    fn converting_scan<'a>(&self, values: &'a Expr, reducer: &Reducer) -> Option<(Scan, &'a Expr)> {
        let Tree::Apply(function, cells, second) = values else { return None };
        match (function, &**cells, second.as_deref()) {
            (Function::Convert(Type::Cell(DType::F32)), Tree::Leaf(half), _) if !reducer.idempotent => {
                match half.ty() {
                    Type::Cell(DType::F16) => Some((Scan::new::<Sum<f32>, f16>(self.isa), cells)),
                    Type::Cell(DType::BF16) => Some((Scan::new::<Sum<f32>, bf16>(self.isa), cells)),
                    _ => None,
                }
            }
            (Function::Formula(of_cell), _, None) if of_cell.state.is_some() => {
                Some((reducer.scan.of_cells(false), cells))
            }
            (
                Function::Keep(_),
                Tree::Apply(Function::Formula(of_cell), cells, None),
                Some(Tree::Apply(Function::IsNumber(_), tested, _)),
            ) => {
                let same = of_cell.state.is_some() && **cells == (**tested).clone().convert(of_cell.float);
                same.then(|| (reducer.scan.of_cells(true), &**cells))
            }
            _ => None,
        }
    }

    /// The parameters of the result that the last scan of a schedule can make of its states, and the sinks of what that leaves.
    fn finishing_scan(&mut self, schedule: &Schedule, sinks: &Sinks) -> Option<(Parameters, Sinks)> {
        let ([Sink { value, view }], Algorithm::Scan(ScanAlgorithm::VanHerk | ScanAlgorithm::Stacked)) =
            (&sinks.list[..], schedule.stages.last()?.algorithm)
        else {
            return None;
        };
        let mut found = None;
        let value = value.rewrite(&mut |tree| match tree {
            Tree::Apply(Map { formula: Some(formula), .. }, state, None)
                if matches!(**state, Tree::Leaf(Leaf::State(..))) =>
            {
                found = formula.parameters;
                Some((**state).clone())
            }
            _ => None,
        });
        let readers = value.leaves().iter().filter(|leaf| matches!(leaf, Leaf::State(..))).count();
        let parameters = found.filter(|_| readers == 1 && self.tuning.allows(Choice::FinishingScan))?;
        self.rules.push(Choice::FinishingScan);
        Some((
            parameters,
            Sinks { list: vec![Sink { value, view: view.clone() }], fractional: sinks.fractional.clone() },
        ))
    }

    /// Pools in one pass.
    pub(super) fn tiled_fold(&mut self, axes: &[Axis], fields: &[Merged], sinks: &Sinks) {
        if let [Merged { runs: Some((step, cells)), reducer, .. }] = fields {
            return self.fold_runs(axes, step, cells, reducer.size, sinks);
        }
        let mut schedules: Vec<Schedule> =
            fields.iter().map(|field| self.separable(axes, &field.reducer, true)).collect();
        if let [field] = fields
            && self.direct_fractional(axes, field, schedules[0].cycles, sinks)
        {
            return;
        }
        let converting =
            fields.iter().zip(&mut schedules).map(|(field, schedule)| self.converting(axes, field, schedule));
        let converting: Vec<Option<(&Scan, &MapTree)>> = converting.collect();

        let finishing = self.finishing_scan(&schedules[0], sinks);
        let (finish, sinks) = finishing.as_ref().map_or((None, sinks), |(finish, sinks)| (Some(*finish), sinks));

        // Tiles suit the first field. The others only add to their size and time, and may forbid some cuts.
        let Reducer { scan, .. } = &fields[0].reducer;
        let in_place = converting[0].map_or(&fields[0].cells, |(_, cells)| cells).is_in_place();
        // A scan of formulas spends as much on each step as on a few vectors.
        let lanes = if scan.ends.is_some() { scan.strip / 2 } else { scan.strip / 4 };
        let demands = Demands {
            size: match (converting[0], finish, schedules[0].stages.len()) {
                // No state is ever stored.
                (Some((scan, _)), Some(_), 1) => scan.src_size,
                _ => fields.iter().map(|field| field.reducer.size).sum(),
            },
            whole_from: schedules.iter().filter_map(Schedule::whole_from).min(),
            cycles: schedules.iter().map(|schedule| schedule.cycles).sum(),
            ..self.demands(axes, &schedules[0], in_place, fields[0].reducer.size, lanes, sinks)
        };
        let mut writer = self.writer(axes, &demands);
        let state = fields.iter().zip(&schedules).zip(converting).map(|((field, schedule), converting)| {
            let cells = converting.map_or(&field.cells, |(_, cells)| cells);
            let masked = row_masked(&writer, axes, field, schedule).filter(|_| fields.len() == 1);
            let mut block = writer.load(masked.map_or(cells, |(cells, _)| cells), Location::CELLS, field.reducer.size);
            let (mut row_mask, mut scan) =
                (masked.map(|(_, mask)| writer.row_mask(mask)), converting.map(|(scan, _)| scan));
            for (number, stage) in (1..).zip(&schedule.stages) {
                let (scan, finish) = (scan.take(), finish.filter(|_| number == schedule.stages.len()));
                let finishing = finish.map(|finish| scan.unwrap_or(&field.reducer.scan).finishing(finish));
                block = writer.reduce(
                    block,
                    row_mask.take(),
                    (stage, schedule.transposed_at),
                    &field.reducer,
                    finishing.as_ref().or(scan),
                );
            }
            block
        });
        let state = state.collect();
        self.push(writer.finish(state, sinks));
    }

    pub(super) fn separable(&self, axes: &[Axis], reducer: &Reducer, minds_order: bool) -> Schedule {
        Chooser {
            axes,
            tuning: self.tuning,
            size: reducer.size,
            widths: &(&reducer.scan.kernels).into(),
            lanes: reducer.scan.strip / 4,
            effort: reducer.effort,
            stencils: reducer.stencils.as_ref(),
            copier: &self.copier(reducer.size),
            has_horizontal: reducer.horizontal.is_some(),
            idempotent: reducer.idempotent,
            minds_order,
        }
        .separable()
    }

    /// The scan that converts a field's cells as it loads them, and those cells, if the first loop is or can be one.
    fn converting<'a>(
        &mut self,
        axes: &[Axis],
        field: &'a Merged,
        schedule: &mut Schedule,
    ) -> Option<(&'a Scan, &'a MapTree)> {
        let (scan, cells) = field.converting.as_ref()?;
        // A stencil would need a buffer of converted cells, which costs more than a scan does.
        if let Some(Stage { algorithm: algorithm @ Algorithm::Stencil, transposed: false, dims }) =
            schedule.stages.first_mut()
            && let [dim] = dims[..]
            && product(axes[dim + 1..].iter().map(|axis| axis.len.min(axis.count))) >= self.tuning.memory.long_run
        {
            *algorithm = Algorithm::Scan(ScanAlgorithm::VanHerk);
        }
        // All the loops of a formula are scans.
        let converts =
            schedule.starts_with_van_herk() || (field.reducer.stencils.is_none() && !schedule.stages.is_empty());
        converts.then(|| {
            self.rules.push(Choice::ConvertingScan);
            (scan, cells)
        })
    }

    /// Finds small fractional windows straight from their cells. Returns whether it did.
    fn direct_fractional(&mut self, axes: &[Axis], field: &Merged, cycles: f32, sinks: &Sinks) -> bool {
        let ([sink @ Sink { value: Tree::Leaf(_), .. }], Some(dims), Some(kernels)) =
            (&sinks.list[..], &sinks.fractional, &field.reducer.fractional)
        else {
            return false;
        };
        if product(axes.iter().map(Axis::extent)) > MAX_TAPS || !self.tuning.allows(Choice::DirectFractional) {
            return false;
        }
        let (size, lanes) = (field.reducer.size, field.reducer.scan.kernels.lanes());
        let mut writer = self.writer(axes, &Demands { lanes, fractional: true, ..Demands::plain(size, cycles) });
        let cells = writer.load(&field.cells, Location::CELLS, size);
        writer.store_fractional(cells, kernels.clone(), &sink.view, dims);
        self.rules.push(Choice::DirectFractional);
        self.push(writer.into_pass());
        true
    }
}

/// A field's cells and their mask, if a scan can skip the rows that it hides whole. That spares a copy with fillers.
fn row_masked<'a>(
    writer: &Writer<'_>,
    axes: &[Axis],
    field: &'a Merged,
    schedule: &Schedule,
) -> Option<(&'a MapTree, &'a View)> {
    let Tree::Apply(_, cells, Some(mask)) = &field.cells else { return None };
    let (Tree::Leaf(Leaf::Load(_)), Tree::Leaf(Leaf::Load(mask))) = (&**cells, &**mask) else { return None };
    let skips = mask.array == Operand::Mask.into()
        && field.reducer.stencils.is_some()
        && schedule.starts_with_van_herk()
        && !axes[schedule.stages[0].dims[0]].overlaps_much()
        && writer.is_long_broadcast(mask, Location::CELLS)
        && writer.tuning.allows(Choice::RowMask);
    skips.then_some((cells, mask))
}
