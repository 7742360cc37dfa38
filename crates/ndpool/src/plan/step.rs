//! The program that each tile runs: steps that read one place and write another.

use super::field::Field;
use super::route::ScanMethod;
use crate::geometry::Segment;
use crate::kernel::map::Map;
use crate::kernel::monoid::Reducer;
use crate::kernel::stencil::StencilArgs;
use crate::kernel::transpose::Copier;
use crate::simd::Widths;
use std::fmt;

/// The arrays of a run.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Array {
    Input,
    Output,
    Indices,
    /// What one sweep leaves for the next. They alternate between two.
    Partial(bool),
}

/// Which end of the pooling a block's shape belongs to.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Side {
    Cells,
    Windows,
}

/// Where a tile's block of cells is.
#[derive(Clone, Debug)]
pub(super) enum Place {
    /// In an array, with these strides in bytes.
    Array { array: Array, side: Side, strides: Vec<isize> },
    /// Dense, in one of the thread's buffers.
    Buffer { buffer: usize, size: usize, turn: usize },
}

impl Place {
    pub fn turn(&self) -> usize {
        match self {
            Self::Buffer { turn, .. } => *turn,
            Self::Array { .. } => 0,
        }
    }

    pub fn buffer(&self) -> Option<usize> {
        match self {
            Self::Buffer { buffer, .. } => Some(*buffer),
            Self::Array { .. } => None,
        }
    }
}

pub(super) struct Step {
    pub action: Action,
    pub from: Place,
    pub with: Option<Place>,
    pub to: Place,
}

pub(super) enum Action {
    Copy(Copier),
    /// With a field, that is first brought up to date in the step's `with`.
    Map {
        map: Map,
        field: Option<(Field, Side)>,
    },
    Stencil {
        kernel: Widths<StencilArgs>,
        size: usize,
        dims: Vec<(usize, Vec<Segment>)>,
    },
    Scan(Box<ScanStep>),
}

pub(super) struct ScanStep {
    pub dim: usize,
    pub method: ScanMethod,
    pub reducer: Reducer,
    pub copier: Copier,
    /// The buffers in which a wrapped or stacked scan works.
    pub spare: [usize; 2],
}

impl Action {
    /// The dims that it pools.
    pub fn pooled(&self) -> impl Iterator<Item = usize> {
        let (stencil, scan) = match self {
            Self::Stencil { dims, .. } => (&dims[..], None),
            Self::Scan(scan) => (&[][..], Some(scan.dim)),
            _ => (&[][..], None),
        };
        stencil.iter().map(|(dim, _)| *dim).chain(scan)
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.action {
            Action::Copy(_) if self.from.turn() != self.to.turn() => write!(f, "Turn({})", self.to.turn()),
            Action::Copy(_) => write!(f, "Copy"),
            Action::Map { .. } => write!(f, "Map"),
            Action::Stencil { .. } => write!(f, "Stencil{:?}", self.action.pooled().collect::<Vec<_>>()),
            Action::Scan(scan) => write!(f, "{:?}[{}]", scan.method, scan.dim),
        }
    }
}
