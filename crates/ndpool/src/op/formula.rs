//! Arithmetic that a reduction writes out for itself, where no [`Function`] does the job.
//!
//! A formula is written as ordinary Rust on any [`Arithmetic`]. On [`Number`]s, that records the operations instead of
//! doing them, and a back end runs the list on vectors. So a new reduction needs no kernel of its own.

#![allow(missing_docs)]

use super::types::Type;
use crate::array::DType;
use std::any::TypeId;
use std::cell::RefCell;
use std::ops::{Add, Div, Mul, Sub};
use std::sync::Arc;

/// The most floats in a record.
pub const MAX_FIELDS: usize = 4;
/// The most values that a formula names, the fields of its two operands included.
pub(crate) const MAX_VALUES: usize = 56;

/// A function of one or two operands. These and its result are each one float, or a record of several.
#[derive(Debug, PartialEq)]
pub struct Formula {
    /// `f32` or `f64`.
    pub float: DType,
    /// How many fields each operand has. Those of the first are the values from 0, and those of the second the values
    /// from [`MAX_FIELDS`].
    pub operands: [usize; 2],
    /// Each gives one more value, from `2 * MAX_FIELDS` on.
    pub instructions: Vec<Instruction>,
    /// The value of each field of the result.
    pub results: Vec<usize>,
    /// The [`RecordState`] whose function this is, if it is one.
    pub(crate) state: Option<TypeId>,
    /// If it is the [result](RecordState::result) of its operand's state.
    pub(crate) parameters: Option<Parameters>,
}

/// What a state's result depends on beside the state.
pub(crate) type Parameters = [f64; 2];

/// A state of several floats that depend on each other. Its functions run for every cell, so the CPU compiles them.
pub(crate) trait RecordState: 'static {
    /// A record of zeros must stand for no cells.
    fn merge<N: Arithmetic>(a: [N; MAX_FIELDS], b: [N; MAX_FIELDS]) -> [N; MAX_FIELDS];

    /// The terms of a gradient only merge, and have neither this nor a [`result`](Self::result).
    fn of_cell<N: Arithmetic>(_cell: N) -> [N; MAX_FIELDS] {
        unreachable!("no cell has such a state")
    }

    fn result<N: Arithmetic>(_state: [N; MAX_FIELDS], _: Parameters) -> N {
        unreachable!("such a state has no result")
    }
}

/// What a formula can do with its values.
pub(crate) trait Arithmetic:
    Copy + Add<Output = Self> + Sub<Output = Self> + Mul<Output = Self> + Div<Output = Self>
{
    /// A constant in the same formula.
    fn constant(self, value: f64) -> Self;
    /// The larger of two numbers, neither of which is NaN.
    fn max(self, other: Self) -> Self;
    fn sqrt(self) -> Self;
    /// `then` where this is above 0, and `otherwise` elsewhere, also for NaN.
    fn if_positive(self, then: Self, otherwise: Self) -> Self;
    /// The nearest power of two below the magnitude, as far as that and its inverse are normal floats. 0 gives 0.
    fn power_of_two(self) -> Self;
    /// `1 / self` for a [`power_of_two`](Self::power_of_two), without a division. It is finite for 0 too.
    fn inverse_power_of_two(self) -> Self;
}

/// An operation on earlier values, which it names by their numbers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Instruction {
    Constant(f64),
    Add(usize, usize),
    Subtract(usize, usize),
    Multiply(usize, usize),
    Divide(usize, usize),
    Max(usize, usize),
    SquareRoot(usize),
    /// The second value where the first is above 0, and else the third.
    IfPositive(usize, usize, usize),
    PowerOfTwo(usize),
    InversePowerOfTwo(usize),
}

impl Formula {
    /// Records what `body` does with operands of `A` and `B` fields. `B` is 0 if there is only one operand.
    pub(crate) fn new<const A: usize, const B: usize, const R: usize>(
        float: DType,
        body: impl for<'a> FnOnce([Number<'a>; A], [Number<'a>; B]) -> [Number<'a>; R],
    ) -> Arc<Self> {
        const { assert!(A >= 1 && R >= 1 && A <= MAX_FIELDS && B <= MAX_FIELDS && R <= MAX_FIELDS) };
        let list = RefCell::new(Vec::new());
        let number = |value| Number { list: &list, value };
        let results = body(std::array::from_fn(number), std::array::from_fn(|field| number(MAX_FIELDS + field)));
        let results = results.map(|result| result.value).into();
        let instructions = list.take();
        assert!(2 * MAX_FIELDS + instructions.len() <= MAX_VALUES, "a formula is too long");
        Arc::new(Self { float, operands: [A, B], instructions, results, state: None, parameters: None })
    }

    /// The functions of a state: that of a cell, the merge, and the result.
    pub(crate) fn of_state<S: RecordState>(float: DType, parameters: Parameters) -> [Arc<Self>; 3] {
        [
            Self::new(float, |[cell], []| S::of_cell(cell)).belonging_to::<S>(None),
            Self::merging::<S>(float),
            Self::new(float, |state, []| [S::result(state, parameters)]).belonging_to::<S>(Some(parameters)),
        ]
    }

    /// The merge of a state.
    pub(crate) fn merging<S: RecordState>(float: DType) -> Arc<Self> {
        Self::new(float, |a, b| S::merge(a, b)).belonging_to::<S>(None)
    }

    fn belonging_to<S: RecordState>(self: Arc<Self>, parameters: Option<Parameters>) -> Arc<Self> {
        Arc::new(Self { state: Some(TypeId::of::<S>()), parameters, ..Arc::into_inner(self).expect("it is new") })
    }

    fn type_of(&self, fields: usize) -> Type {
        if fields == 1 { Type::Cell(self.float) } else { Type::Record(self.float) }
    }

    pub(crate) fn operand_types(&self) -> (Type, Option<Type>) {
        let [first, second] = self.operands;
        (self.type_of(first), (second > 0).then(|| self.type_of(second)))
    }

    pub(crate) fn result_type(&self) -> Type {
        self.type_of(self.results.len())
    }
}

/// A value of a formula that is being recorded.
#[derive(Clone, Copy)]
pub(crate) struct Number<'a> {
    list: &'a RefCell<Vec<Instruction>>,
    value: usize,
}

impl Number<'_> {
    fn record(self, instruction: Instruction) -> Self {
        let mut list = self.list.borrow_mut();
        list.push(instruction);
        Self { value: 2 * MAX_FIELDS + list.len() - 1, ..self }
    }
}

impl Arithmetic for Number<'_> {
    fn constant(self, value: f64) -> Self {
        self.record(Instruction::Constant(value))
    }

    fn max(self, other: Self) -> Self {
        self.record(Instruction::Max(self.value, other.value))
    }

    fn sqrt(self) -> Self {
        self.record(Instruction::SquareRoot(self.value))
    }

    fn if_positive(self, then: Self, otherwise: Self) -> Self {
        self.record(Instruction::IfPositive(self.value, then.value, otherwise.value))
    }

    fn power_of_two(self) -> Self {
        self.record(Instruction::PowerOfTwo(self.value))
    }

    fn inverse_power_of_two(self) -> Self {
        self.record(Instruction::InversePowerOfTwo(self.value))
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident $instruction:ident),*) => {$(
        impl $trait for Number<'_> {
            type Output = Self;

            fn $method(self, other: Self) -> Self {
                self.record(Instruction::$instruction(self.value, other.value))
            }
        }
    )*};
}

operators!(Add add Add, Sub sub Subtract, Mul mul Multiply, Div div Divide);
