//! The operands of a run. This is their one declaration: programs, back ends and front ends all name them by it.

use std::ops::{Index, IndexMut};

/// An array that a run reads or writes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Operand {
    /// It may have any strides. All other operands are dense.
    Input,
    /// What the run computes: see [`Goal`].
    Output,
    /// The gradient of the result, which is laid out like it.
    Upstream,
    /// The index of each window's argmax, laid out like the result. Unpooling reads one for each cell of its input.
    Indices,
    /// The argmax as a forward pass saves it for a backward pass, in the smallest format that will do.
    Picks,
    /// One for each tap of the kernel, row-major.
    Weights,
    /// The `f64` weights of the taps along each pooled axis, one axis after another.
    AxisWeights,
    /// One for each cell, laid out as a mask is.
    CellWeights,
    /// Bytes that are 0 for masked cells, with their axes in the input's order. An axis of length 1 is broadcast.
    Mask,
    /// The `i64` bounds of windows: one more than there are of those, or a start and a stop for each.
    Offsets,
}

impl Operand {
    /// Every operand.
    pub const ALL: [Self; 10] = [
        Self::Input,
        Self::Output,
        Self::Upstream,
        Self::Indices,
        Self::Picks,
        Self::Weights,
        Self::AxisWeights,
        Self::CellWeights,
        Self::Mask,
        Self::Offsets,
    ];

    /// Those that weigh taps or cells.
    pub const WEIGHTS: [Self; 3] = [Self::Weights, Self::AxisWeights, Self::CellWeights];

    /// What front ends and errors call it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Input => "input",
            Self::Output => "output",
            Self::Upstream => "upstream",
            Self::Indices => "indices",
            Self::Picks => "picks",
            Self::Weights => "weights",
            Self::AxisWeights => "axis_weights",
            Self::CellWeights => "cell_weights",
            Self::Mask => "mask",
            Self::Offsets => "offsets",
        }
    }
}

/// What a run computes.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Goal {
    /// The forward pass's result.
    #[default]
    Result,
    /// It is dense, with its axes in the input's order.
    InputGradient,
    /// That of one of the [weights](Operand::WEIGHTS). It is laid out like those, and has the input's type.
    WeightsGradient(Operand),
    /// The gradient of GeM's exponent: one number.
    PGradient,
}

/// A `T` for each operand that a run has.
#[derive(Clone, Copy, Debug)]
pub struct ByOperand<T>([Option<T>; Operand::ALL.len()]);

impl<T> ByOperand<T> {
    /// Adds an operand, or takes it out with `None`.
    #[must_use]
    pub fn with(mut self, operand: Operand, value: impl Into<Option<T>>) -> Self {
        self[operand] = value.into();
        self
    }

    /// The operands that there are.
    pub fn iter(&self) -> impl Iterator<Item = (Operand, &T)> {
        Operand::ALL.into_iter().zip(&self.0).filter_map(|(operand, value)| Some((operand, value.as_ref()?)))
    }

    /// Another value for each operand that there is.
    pub fn map<'a, U>(&'a self, mut convert: impl FnMut(&'a T) -> U) -> ByOperand<U> {
        ByOperand(self.0.each_ref().map(|value| value.as_ref().map(&mut convert)))
    }

    /// Like [`map`](Self::map), up to the first error.
    pub fn try_map<'a, U, E>(
        &'a self,
        mut convert: impl FnMut(Operand, &'a T) -> Result<U, E>,
    ) -> Result<ByOperand<U>, E> {
        let mut converted = ByOperand::default();
        for (operand, value) in self.iter() {
            converted[operand] = Some(convert(operand, value)?);
        }
        Ok(converted)
    }
}

impl<T> Default for ByOperand<T> {
    fn default() -> Self {
        Self(Default::default())
    }
}

impl<T> Index<Operand> for ByOperand<T> {
    type Output = Option<T>;

    fn index(&self, operand: Operand) -> &Option<T> {
        &self.0[operand as usize]
    }
}

impl<T> IndexMut<Operand> for ByOperand<T> {
    fn index_mut(&mut self, operand: Operand) -> &mut Option<T> {
        &mut self.0[operand as usize]
    }
}
