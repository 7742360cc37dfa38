//! Schedules the levels of a pyramid so that the source is read once.
//!
//! Each level is made from the partial states of the one before. Those of the first levels would take more memory than
//! the source, so the *head* makes these levels a box of the source at a time, with the states in cache. The *tail* makes
//! the rest from the head's last states, which are few. All lists here have an entry for each dim.

pub(crate) mod halving;
pub(crate) mod halving_kernel;
pub(crate) mod run;

use crate::array::DType;
use crate::cpu::schedule::{Executable, Machine};
use crate::cpu::simd::Compiled;
use crate::geometry::{Axis, Dim, Numbering, dense_strides, merged_dims, product};
use crate::lower::{Merge, Mergeable, Problem, Request};
use crate::op::Type;
use halving::{HALVING, halves};
use halving_kernel::{Halving, MAX_CELLS, Rows};
use std::fmt;
use std::fmt::{Display, Formatter};

/// What of a source goes through its first levels together. Its states then stay in the second-level cache.
const BOX_BYTES: usize = 256 << 10;
/// States that stand for this many cells each are few enough to keep whole.
const FEW_STATES: usize = 32;

/// Consecutive levels that are made a box at a time.
pub(crate) struct Levels {
    /// The shape of the source.
    pub shape: Vec<usize>,
    /// The kernel of the level that it reads, and then those of the levels that it makes.
    pub kernels: Vec<Vec<usize>>,
    /// The shape of a box, in cells of the source: whole windows of its last level.
    pub box_shape: Vec<usize>,
    /// The types of the arrays that it reads, and of those that hold its own states.
    pub reads: Vec<Type>,
    pub states: Vec<Type>,
    pub output: DType,
    /// The bytes of the weight of a cell.
    pub weight_size: usize,
    /// For each shape that a box has, how it makes each level.
    pub boxes: Vec<(Vec<usize>, Vec<Level>)>,
}

/// One level of one box.
pub(crate) struct Level {
    pub merge: Merge,
    pub work: LevelWork,
}

pub(crate) enum LevelWork {
    Program(Executable),
    Halving(Compiled<Rows>),
}

pub(crate) struct Cascade {
    pub head: Levels,
    pub tail: Option<Levels>,
}

/// The shape of a level.
pub(crate) fn shrunk(shape: &[usize], kernel: &[usize]) -> Vec<usize> {
    shape.iter().zip(kernel).map(|(len, &kernel)| len.div_ceil(kernel)).collect()
}

impl Machine {
    /// `kernels` follow the order of the pooled axes, and there is at least one. The input is not empty.
    pub fn cascade(
        &self,
        problem: &Problem,
        reduction: &Mergeable,
        kernels: &[Vec<usize>],
        request: Request,
    ) -> Cascade {
        let largest = problem.geometry.pooled.iter().zip(&kernels[kernels.len() - 1]);
        // An axis that no level shrinks can merge with its neighbours.
        let (positions, windows): (Vec<usize>, Vec<(usize, Axis)>) = (largest.enumerate())
            .filter(|(_, ((_, axis), kernel))| axis.len.min(**kernel) > 1)
            .map(|(position, ((number, axis), &kernel))| (position, (*number, Axis::ragged(axis.len, kernel))))
            .unzip();
        let dims = merged_dims(
            &problem.input,
            &windows,
            &Numbering {
                apart: true,
                mask: problem.mask_strides(request.mask),
                weight: problem.mask_strides(request.cell_weights.map(|own| own.axes)),
                ..Numbering::default()
            },
        );
        let in_dims = |kernel: &Vec<usize>| {
            dims.iter()
                .map(|dim| dim.pooled.map_or(1, |position| kernel[positions[position]].min(dim.axis.len)))
                .collect()
        };
        // The source is level 0.
        let kernels: Vec<Vec<usize>> = [vec![1; dims.len()]].into_iter().chain(kernels.iter().map(in_dims)).collect();
        let cells = |level: usize| product(kernels[level].iter().copied());
        let last = kernels.len() - 1;
        let few = |level: &usize| cells(*level) >= FEW_STATES && cells(level + 1) > MAX_CELLS;
        let depth = (1..last).find(few).unwrap_or(last);

        let halving = Halving::new(problem.input_type, self.isa)
            .filter(|_| reduction.is_plain_mean() && halves(&self.tuning, &dims, &kernels[..=depth]));
        let head = Planner {
            machine: self,
            problem,
            reduction: reduction.up_to(cells(depth)),
            halving,
            hands_on: depth < last,
        };
        let head = head.levels(&dims, None, &kernels[..=depth]);
        let tail = (depth < last).then(|| {
            let strides = dense_strides(&shrunk(&head.shape, &kernels[depth]));
            let dims: Vec<Dim> = dims
                .iter()
                .zip(strides)
                .map(|(dim, stride)| Dim { stride, mask: 0, weight: 0, ..dim.clone() })
                .collect();
            let tail = Planner {
                machine: self,
                problem,
                reduction: reduction.up_to(cells(last)),
                halving: None,
                hands_on: false,
            };
            tail.levels(&dims, Some(head.states.clone()), &kernels[depth..])
        });
        Cascade { head, tail }
    }
}

struct Planner<'a> {
    machine: &'a Machine,
    problem: &'a Problem,
    reduction: Mergeable,
    halving: Option<Halving>,
    /// Whether the states of the last level go into one dense array, for the tail.
    hands_on: bool,
}

impl Planner<'_> {
    /// `dims` have the lengths of the source, and the strides of what is read: its cells, or states of these types.
    fn levels(&self, dims: &[Dim], reads: Option<Vec<Type>>, kernels: &[Vec<usize>]) -> Levels {
        let shape: Vec<usize> = dims.iter().map(|dim| dim.axis.len).collect();
        let read = reads.clone().unwrap_or_else(|| vec![self.problem.input_type.into()]);
        let many_states = product(kernels[1].iter().copied()) < FEW_STATES;
        let mut box_shape = kernels[kernels.len() - 1].clone();
        let budget = if many_states { BOX_BYTES / read[0].size() } else { usize::MAX };
        for dim in (0..shape.len()).rev() {
            let windows = (budget / product(box_shape.iter().copied())).max(1);
            box_shape[dim] = box_shape[dim].saturating_mul(windows).min(shape[dim]);
        }
        // Along each dim, the last box may be shorter.
        let mut shapes = vec![box_shape.clone()];
        for dim in (0..shape.len()).filter(|&dim| !shape[dim].is_multiple_of(box_shape[dim])) {
            let whole = shapes.len();
            shapes.extend_from_within(..);
            shapes[whole..].iter_mut().for_each(|own| own[dim] = shape[dim] % box_shape[dim]);
        }
        let states =
            self.halving.as_ref().map_or_else(|| self.reduction.state_types(), |halving| vec![halving.sum_type.into()]);
        let of_box = |own: Vec<usize>| {
            let mut dims = dims.to_vec();
            let mut reads = reads.clone();
            let level = |number: usize| {
                let before = &kernels[number - 1];
                let kernel = &kernels[number];
                let is_last = number + 1 == kernels.len();
                dims.iter_mut()
                    .enumerate()
                    .for_each(|(at, dim)| dim.axis = Axis::between_levels(own[at], before[at], kernel[at]));
                let results = dense_strides(&shrunk(&shape, kernel));
                let strides =
                    if self.hands_on && is_last { results.clone() } else { dense_strides(&shrunk(&own, kernel)) };
                let merge = Merge {
                    dims: dims.clone(),
                    reads: reads.replace(states.clone()),
                    states: (self.hands_on || !is_last || self.halving.is_some())
                        .then(|| (states.clone(), strides.clone())),
                    results: Some((
                        results,
                        own.iter().zip(kernel).map(|(&len, &kernel)| Axis::ragged(len, kernel)).collect(),
                    )),
                };
                dims.iter_mut()
                    .zip(strides)
                    .for_each(|(dim, stride)| (dim.stride, dim.mask, dim.weight) = (stride, 0, 0));
                let work = match &self.halving {
                    Some(halving) => {
                        LevelWork::Halving(if number == 1 { &halving.of_cells } else { &halving.of_sums }.clone())
                    }
                    None => LevelWork::Program(self.machine.schedule(&self.reduction.lower(&merge))),
                };
                Level { merge, work }
            };
            let levels = (1..kernels.len()).map(level).collect();
            (own, levels)
        };
        let boxes = shapes.into_iter().map(of_box).collect();
        Levels {
            kernels: kernels.into(),
            box_shape,
            reads: read,
            states,
            output: self.problem.output_type,
            weight_size: self.reduction.weight_size(),
            boxes,
            shape,
        }
    }
}

impl Display for Cascade {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let mut levels = [&self.head].into_iter().chain(&self.tail).flat_map(|levels| &levels.boxes[0].1);
        levels.try_for_each(|level| match &level.work {
            LevelWork::Program(executable) => executable.fmt(f),
            LevelWork::Halving(_) => writeln!(f, "{HALVING:?}"),
        })
    }
}
