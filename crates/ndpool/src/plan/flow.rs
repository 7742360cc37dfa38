//! How cells get into a sweep and out of it: which arrays, and through which maps.

use super::dims::dense_strides;
use super::field::Field;
use super::step::{Array, Selection};
use crate::kernel::map::Map;

/// A map, and its second operand if it has one.
#[derive(Clone)]
pub(crate) struct Stage {
    pub map: Map,
    pub with: Option<Source>,
}

impl From<Map> for Stage {
    fn from(map: Map) -> Self {
        Self { map, with: None }
    }
}

impl Map {
    pub fn with(self, source: impl Into<Source>) -> Stage {
        Stage { map: self, with: Some(source.into()) }
    }
}

/// Part of an array. The offset and the strides count cells.
#[derive(Clone)]
pub(crate) struct View {
    pub array: Array,
    pub offset: isize,
    pub strides: Vec<isize>,
}

impl View {
    pub fn dense(array: Array, shape: &[usize]) -> Self {
        Self { array, offset: 0, strides: dense_strides(shape) }
    }
}

#[derive(Clone)]
pub(crate) enum Origin {
    /// With the bytes of a cell.
    View(View, usize),
    /// In numbers of the size that the first map to read it wants.
    Field(Field),
}

/// Cells, and the stages that they go through.
#[derive(Clone)]
pub(crate) struct Source {
    pub origin: Origin,
    pub stages: Vec<Stage>,
}

impl Source {
    pub fn new(view: View, size: usize) -> Self {
        Self { origin: Origin::View(view, size), stages: Vec::new() }
    }

    /// The mask, if all that happens to the cells is that it hides some.
    pub fn gate(&self) -> Option<&View> {
        let [Stage { with: Some(Self { origin: Origin::View(view, _), stages }), .. }] = &self.stages[..] else {
            return None;
        };
        Some(view).filter(|view| view.array == Array::Mask && stages.is_empty())
    }

    pub fn then(mut self, stages: impl IntoIterator<Item: Into<Stage>>) -> Self {
        self.stages.extend(stages.into_iter().map(Into::into));
        self
    }
}

impl From<Field> for Source {
    fn from(field: Field) -> Self {
        Self { origin: Origin::Field(field), stages: Vec::new() }
    }
}

/// The stages that results go through, and where they end.
#[derive(Clone)]
pub(crate) struct Sink {
    pub stages: Vec<Stage>,
    pub view: View,
    /// With fractional windows, only some of the results get there.
    pub select: Option<Selection>,
}

impl Sink {
    pub fn new(view: View) -> Self {
        Self { stages: Vec::new(), view, select: None }
    }

    /// Ends with a map whose second operand is what the view holds so far.
    pub fn merging(mut self, map: Map) -> Self {
        let earlier = Source::new(self.view.clone(), map.with_size);
        self.stages.push(map.with(earlier));
        self
    }

    /// Puts stages in front of those that it has.
    pub fn after(mut self, stages: impl IntoIterator<Item: Into<Stage>>) -> Self {
        self.stages.splice(..0, stages.into_iter().map(Into::into));
        self
    }
}
