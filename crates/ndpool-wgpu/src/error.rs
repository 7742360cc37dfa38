//! Why a call failed.

/// The result of a call that can fail.
pub type Result<T> = std::result::Result<T, Error>;

/// Why a call failed. After any error but [`Refused`](Self::Refused), the CPU can do the same work.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// An argument is wrong.
    #[error(transparent)]
    Refused(#[from] ndpool::Error),
    /// No GPU could be opened, for this reason.
    #[error("there is no GPU adapter: {0}")]
    NoAdapter(String),
    /// The call needs this, which the CPU has and this GPU has not.
    #[error("the GPU lacks {0}")]
    Unsupported(String),
    /// Memory could not be had.
    #[error("the GPU is out of memory: {0}")]
    OutOfMemory(String),
    /// The device was reset, removed or destroyed, or has failed to do some work. Its buffers are lost with it.
    #[error("the GPU device is lost")]
    Lost,
}

macro_rules! invalid {
    ($($message:tt)*) => { $crate::error::Error::Refused(ndpool::Error::Invalid(format!($($message)*))) };
}

macro_rules! mismatch {
    ($($message:tt)*) => { $crate::error::Error::Refused(ndpool::Error::Mismatch(format!($($message)*))) };
}

macro_rules! unsupported {
    ($($message:tt)*) => { $crate::error::Error::Unsupported(format!($($message)*)) };
}

pub(crate) use {invalid, mismatch, unsupported};
