//! Checks a program once, so that the `unsafe` code which runs it need not: every access lies inside its array and has
//! that array's type, and every function is given the types that it takes.

use super::expr::{Array, Expr, Leaf, Table, View};
use super::pass::{Operation, Pass, Summation, Sums, Weights};
use super::program::{Declarations, Program};
use crate::array::DType;
use crate::geometry::{Axis, cell_shape, dense_strides, window_shape};
use crate::op::{Function, Monoid, Type};

/// Why a program is wrong. That is a fault of the library's, never of its user's.
type Verdict = std::result::Result<(), String>;

macro_rules! demand {
    ($condition:expr, $($message:tt)*) => {
        if !$condition {
            return Err(format!($($message)*));
        }
    };
}

impl Declarations {
    /// Checks that a view of this shape stays inside its array, and has its type.
    pub(crate) fn check_access(&self, view: &View, shape: &[usize], writes: bool) -> Verdict {
        let View { array, ty, offset, strides } = view;
        let declared = self.get(*array).ok_or_else(|| format!("the run has no {array:?}"))?;
        demand!(*ty == declared.ty, "{array:?} holds {}, but is accessed as {ty}", declared.ty);
        demand!(strides.len() == shape.len(), "{array:?} has strides {strides:?} for shape {shape:?}");
        let moves = shape.iter().zip(strides).map(|(&len, &stride)| (len as i128 - 1) * stride as i128);
        let ends =
            |(low, high): (i128, i128), by: i128| (low.saturating_add(by.min(0)), high.saturating_add(by.max(0)));
        let (first, last) = moves.fold((*offset as i128, *offset as i128), ends);
        demand!(
            declared.cells.contains(&first) && declared.cells.contains(&last),
            "strides {strides:?} over shape {shape:?} reach cells {first} to {last} of {array:?}, which has {:?}",
            declared.cells
        );
        demand!(declared.writable || !writes, "{array:?} is written, but is read-only");
        let repeats = shape.iter().zip(strides).any(|(&len, &stride)| len > 1 && stride == 0);
        demand!(!(writes && repeats), "strides {strides:?} write cells of {array:?} twice");
        Ok(())
    }
}

impl Program {
    pub(crate) fn verify(&self) -> Verdict {
        let mut checker = Checker { arrays: &self.arrays, written: Vec::new() };
        let mut check = |(number, pass)| checker.pass(pass).map_err(|why| format!("pass {number}: {why}"));
        self.passes.iter().enumerate().try_for_each(&mut check)
    }

    /// The program itself. It panics if that is wrong, before any of it could run.
    pub(crate) fn verified(self) -> Self {
        self.verify().map_or_else(|why| panic!("ndpool has made a wrong program, please report it: {why}"), |()| self)
    }
}

struct Checker<'a> {
    arrays: &'a Declarations,
    /// The arrays that earlier passes have stored to.
    written: Vec<Array>,
}

impl Checker<'_> {
    fn pass(&mut self, pass: &Pass) -> Verdict {
        let cells = &cell_shape(&pass.axes);
        let windows = &window_shape(&pass.axes);
        demand!(pass.axes.iter().all(Axis::is_in_bounds), "some window of {:?} lies outside its axis", pass.axes);
        if let Some(footprint) = &pass.footprint {
            let kernels = pass.axes.iter().map(|axis| axis.forward().sliding().map(|sliding| &sliding.kernel));
            demand!(
                kernels.eq(footprint.shape().iter().map(Some)),
                "a footprint of shape {:?} is not the kernel",
                footprint.shape()
            );
        }
        match &pass.operation {
            Operation::Fold(fields) => fields.iter().try_for_each(|(values, monoid)| {
                self.expr(values, cells, &[])?;
                let merges = match (monoid, values.ty()) {
                    (Monoid::Formula(formula), ty) => {
                        formula.operand_types() == (ty, Some(ty)) && formula.result_type() == ty
                    }
                    (Monoid::Sum, ty) => !matches!(ty, Type::Indexed(_) | Type::Record(_)),
                    (_, ty) => matches!((monoid, ty), (_, Type::Cell(_)) | (Monoid::Max, Type::Indexed(_))),
                };
                demand!(merges, "{monoid} cannot merge values of {}", values.ty());
                Ok(())
            })?,
            Operation::Sample { cells: values, uniform, indexed, .. } => {
                self.typed(values, cells, indexed.cell.into())?;
                self.typed(uniform, windows, indexed.cell.into())?;
            }
            Operation::Rank { cells: values, kept, .. } => {
                self.expr(values, cells, &[])?;
                kept.iter().try_for_each(|kept| self.typed(kept, cells, DType::U8.into()))?;
            }
            Operation::Weigh { sums, weights } => {
                self.sums(sums, &pass.axes)?;
                self.weights(weights, &pass.axes)?;
                let is_listed = weights.view.ty == DType::F64.into() && weights.shape[1] == 1;
                demand!(is_listed || !matches!(sums.summation, Summation::Scipy(_)), "SciPy has no such weights");
            }
            Operation::WeighAxes { sums, weights } => {
                self.sums(sums, &pass.axes)?;
                for (dim, axis) in pass.axes.iter().enumerate() {
                    let own: Vec<&View> = weights.iter().filter(|own| own.0 == dim).map(|(_, view)| view).collect();
                    match (&own[..], axis.forward().sliding()) {
                        ([view], Some(sliding)) if view.ty == DType::F64.into() => {
                            self.load(view, &[sliding.kernel])?
                        }
                        _ => demand!(own.is_empty() && axis.is_identity(), "dim {dim} cannot have the weights {own:?}"),
                    }
                }
            }
            Operation::RunningMean { cells: values, dim } => {
                self.typed(values, cells, DType::F64.into())?;
                let fits = |(own, axis): (usize, &Axis)| match own == *dim {
                    true => axis.unit_kernel().is_some() && axis.has_no_edges(),
                    false => axis.is_identity(),
                };
                demand!(pass.axes.iter().enumerate().all(fits), "no sum runs along dim {dim} of {:?}", pass.axes);
            }
            Operation::WeighAreas { fields, weights } => {
                fields.iter().try_for_each(|values| self.typed(values, cells, fields[0].ty()))?;
                let mut dims = pass.axes.iter().zip(weights);
                let are_weighted = dims.all(|(axis, weights)| weights.is_some() != axis.is_identity());
                demand!(are_weighted && weights.len() == cells.len(), "{weights:?} are not those of the pooled dims");
            }
            Operation::Correlate { cells: values, upstream, weights, .. } => {
                self.expr(values, cells, &[])?;
                self.typed(upstream, windows, values.ty())?;
                self.weights(weights, &pass.axes)?;
            }
            Operation::ScatterAdd { values, indices, .. } | Operation::Scatter { values, indices } => {
                self.expr(values, cells, &[])?;
                self.typed(&indices.view.clone().into(), cells, indices.format.dtype().into())?;
            }
            Operation::Unpad { source, extensions } => {
                self.load(source, cells)?;
                let sources =
                    cells.iter().zip(extensions).map(|(&len, extension)| extension.map_or(len, |each| each.len));
                demand!(
                    source.ty.is_real() && sources.eq(windows.iter().copied()),
                    "{:?} does not pad shape {windows:?}",
                    source.array
                );
            }
            Operation::Gather { source, indices } => {
                self.load(source, cells)?;
                demand!(
                    source.strides == dense_strides(cells),
                    "indices count in a dense array, not {:?}",
                    source.strides
                );
                self.typed(&indices.view.clone().into(), windows, indices.format.dtype().into())?;
            }
        }
        let state = pass.operation.state_types();
        let stored = pass.stored_shape();
        for store in &pass.stores {
            // Fractional windows are chosen last, from values for all the windows of stride 1.
            self.expr(&store.value, if pass.fractional.is_some() { windows } else { &stored }, &state)?;
            let from = store.value.ty();
            let to = store.view.ty;
            demand!(from == to || Function::Convert(to).result_type(from, None).is_some(), "{from} is stored as {to}");
            self.arrays.check_access(&store.view, &stored, true)?;
        }
        self.written.extend(pass.stores.iter().map(|store| store.view.array));
        Ok(())
    }

    fn expr(&self, expr: &Expr, shape: &[usize], state: &[Type]) -> Verdict {
        for leaf in expr.leaves() {
            match leaf {
                Leaf::Load(view) => self.load(view, shape)?,
                Leaf::Padded(padded) => self.load(&padded.view, &padded.source_shape(shape))?,
                Leaf::Table(Table::Positions(strides), _) => {
                    demand!(strides.len() == shape.len(), "{leaf} has another rank")
                }
                Leaf::Table(Table::Origins(dims), _) => {
                    demand!(dims.iter().map(|(axis, _)| &axis.count).eq(shape), "{leaf} is not of shape {shape:?}");
                }
                Leaf::Table(Table::Cells { axes, .. }, _) => {
                    demand!(window_shape(axes) == shape, "{leaf} is not of shape {shape:?}")
                }
                Leaf::Integer(..) | Leaf::Table(Table::Ones, _) => {}
                Leaf::State(field, ty) => {
                    demand!(state.get(*field) == Some(ty), "the state has no field {field} of {ty}")
                }
            }
        }
        expr.try_type().map(drop).map_err(|function| format!("{function} does not take its operands in {expr}"))
    }

    fn typed(&self, expr: &Expr, shape: &[usize], ty: Type) -> Verdict {
        self.expr(expr, shape, &[])?;
        demand!(expr.ty() == ty, "{expr} is {}, not {ty}", expr.ty());
        Ok(())
    }

    fn load(&self, view: &View, shape: &[usize]) -> Verdict {
        let starts_empty = matches!(view.array, Array::Temporary(_) | Array::StateOut(_));
        demand!(!starts_empty || self.written.contains(&view.array), "{:?} is read before it is written", view.array);
        self.arrays.check_access(view, shape, false)
    }

    fn sums(&self, Sums { fields, summation, .. }: &Sums, axes: &[Axis]) -> Verdict {
        let as_scipy = matches!(summation, Summation::Scipy(_));
        let ty = if as_scipy { DType::F64.into() } else { fields[0].ty() };
        demand!(ty.is_real(), "{ty} cannot be weighed");
        let are_whole = axes.iter().all(|axis| axis.has_no_edges() && axis.unit_kernel().is_some());
        demand!(!as_scipy || are_whole, "SciPy's windows are whole and side by side, unlike {axes:?}");
        fields.iter().try_for_each(|values| self.typed(values, &cell_shape(axes), ty))
    }

    /// Checks that every tap and channel has a weight.
    fn weights(&self, weights: &Weights, axes: &[Axis]) -> Verdict {
        self.load(&weights.view, &weights.shape)?;
        let kernel = |axis: &Axis| axis.forward().sliding().map_or(usize::MAX, |sliding| sliding.kernel) as i128;
        let taps = axes.iter().zip(&weights.tap_strides).filter_map(|(axis, stride)| Some((kernel(axis), (*stride)?)));
        let channels = axes.iter().zip(&weights.channel_strides).map(|(axis, &stride)| (axis.count as i128, stride));
        let last = |(len, stride): (i128, isize)| (len - 1) * stride.unsigned_abs() as i128;
        let [taps, channels]: [i128; 2] = [taps.map(last).sum(), channels.map(last).sum()];
        let inside = taps < weights.shape[0] as i128 && channels < weights.shape[1] as i128;
        demand!(inside, "tap {taps} of channel {channels} lies outside weights of shape {:?}", weights.shape);
        Ok(())
    }
}

#[test]
fn planted_faults_are_found() {
    use super::pass::Store;
    use crate::array::Layout;
    use crate::op::Operand;
    use DType::{F32, F64, I64};
    let input = Operand::Input;
    let output = Operand::Output;
    // Sums the pairs of a 4x6 array of `f32`s.
    let verdict = |load: Expr, store: View| {
        let mut program = Program::default();
        program.arrays.declare(input, F32, &Layout::row_major(&[4, 6]), false);
        program.arrays.declare(output, F32, &Layout::row_major(&[4, 3]), true);
        program.arrays.temporary(&[4, 6], F32);
        let axes = vec![Axis::identity(4), Axis::blocks(3, 2)];
        let stores = vec![Store::new(store, Leaf::State(0, F32.into()).into())];
        let right = Pass::new(axes, Operation::sum(View::dense(input, F32, &[4, 6]).into()), |_| stores);
        program.passes.push(Pass { operation: Operation::sum(load), ..right });
        program.verify().err().unwrap_or_default()
    };
    let cells = || View::dense(input, F32, &[4, 6]);
    let sums = || View::dense(output, F32, &[4, 3]);
    assert_eq!(verdict(cells().into(), sums()), "");
    for (why, load, store, words) in [
        ("a stride that is too long", View::new(input, F32, vec![7, 1]).into(), sums(), "reach cells 0 to 26"),
        ("a reversed stride", View::new(input, F32, vec![6, -1]).into(), sums(), "reach cells -5 to 18"),
        ("an offset", View { offset: 1, ..cells() }.into(), sums(), "reach cells 1 to 24"),
        ("a bad stride in a store", cells().into(), View::new(output, F32, vec![6, 1]), "reach cells 0 to 20"),
        ("a store that repeats", cells().into(), View::new(output, F32, vec![0, 1]), "twice"),
        ("a wider type", View::dense(input, F64, &[4, 6]).into(), sums(), "holds float32, but is accessed as float64"),
        ("a bad type in a store", cells().into(), View::dense(output, I64, &[4, 3]), "accessed as int64"),
        ("a function of another type", Expr::from(cells()).apply(Function::IndexOf), sums(), "does not take"),
        ("a state of another type", Expr::from(cells()).convert(F64), sums(), "no field 0 of float32"),
        ("an operand that the run lacks", View::dense(Operand::Upstream, F32, &[4, 6]).into(), sums(), "has no"),
        ("a store to the input", cells().into(), View::dense(input, F32, &[4, 3]), "read-only"),
        (
            "an unwritten temporary",
            View::dense(Array::Temporary(0), F32, &[4, 6]).into(),
            sums(),
            "before it is written",
        ),
    ] {
        let verdict = verdict(load, store);
        assert!(verdict.contains(words), "{why}: {verdict:?}");
    }
}

#[test]
fn a_window_outside_its_axis_is_found() {
    for (why, windows, want) in [
        ("the last ends with the axis", [0..2, 1..6], true),
        ("the last ends after the axis", [0..2, 1..7], false),
        ("the first ends after the last", [0..9, 1..6], false),
    ] {
        assert_eq!(Axis::of_table(6, windows.into()).is_in_bounds(), want, "{why}");
    }
}
