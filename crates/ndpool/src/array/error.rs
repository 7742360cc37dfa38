//! Why a call was refused.

/// The result of a call that can be refused.
pub type Result<T> = std::result::Result<T, Error>;

/// Why a call was refused. A refused call has written nothing.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// An argument has a value that cannot be used. The message names it, the axis and the numbers.
    #[error("{0}")]
    Invalid(String),
    /// An element type or an option does not go with the reduction.
    #[error("{0}")]
    Mismatch(String),
    /// A sum of integers does not fit the result's type.
    #[error("{0}")]
    Overflow(String),
    /// Memory could not be had.
    #[error("could not allocate {0} bytes")]
    OutOfMemory(u128),
}

macro_rules! invalid {
    ($($message:tt)*) => { $crate::array::Error::Invalid(format!($($message)*)) };
}

macro_rules! mismatch {
    ($($message:tt)*) => { $crate::array::Error::Mismatch(format!($($message)*)) };
}

/// Returns [`Error::Invalid`] unless the condition holds.
macro_rules! require {
    ($condition:expr, $($message:tt)*) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::array::invalid!($($message)*));
        }
    };
}

pub(crate) use {invalid, mismatch, require};

/// An empty vector with room for `len` items, or an error where `Vec::with_capacity` would abort.
pub(crate) fn reserve<T>(len: usize) -> Result<Vec<T>> {
    let mut items = Vec::new();
    make_room(&mut items, len).map(|()| items)
}

/// Lets a vector hold `len` items in all without growing, which would abort if it failed.
pub(crate) fn make_room<T>(items: &mut Vec<T>, len: usize) -> Result<()> {
    let more = len.saturating_sub(items.len());
    items.try_reserve_exact(more).map_err(|_| Error::OutOfMemory(len as u128 * size_of::<T>() as u128))
}

/// A debug assertion that also runs in the tests' profile, where `debug_assert!` is off. See `build.rs`.
macro_rules! debug_check {
    ($($assertion:tt)*) => {
        if cfg!(debug_checks) {
            assert!($($assertion)*);
        }
    };
}

pub(crate) use debug_check;
