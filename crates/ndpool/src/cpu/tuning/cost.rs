//! Estimates of time, in cycles on one thread.

use std::ops::{Add, AddAssign};

/// What candidates are compared by.
#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd)]
pub(crate) struct Cost {
    /// How many disabled choices it takes, less how many forced ones. This counts before any cycles do.
    pub penalty: i32,
    pub cycles: f32,
}

impl Cost {
    pub fn times(self, factor: f32) -> Self {
        Self { cycles: self.cycles * factor, ..self }
    }
}

impl Add for Cost {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { penalty: self.penalty + other.penalty, cycles: self.cycles + other.cycles }
    }
}

impl AddAssign for Cost {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

/// The first of the cheapest candidates.
pub(crate) fn cheapest<T>(candidates: impl IntoIterator<Item = T>, cost: impl Fn(&T) -> Cost) -> Option<T> {
    candidates.into_iter().reduce(|best, other| if cost(&other) < cost(&best) { other } else { best })
}

/// A time that grows with some count.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Linear {
    pub each: f32,
    pub fixed: f32,
}

impl Linear {
    pub fn of(self, count: f32) -> f32 {
        self.each * count + self.fixed
    }
}
