//! What an array is: the type of its cells, where they lie, and why a call on one is refused.

mod element;
mod error;
mod layout;
mod scalar;

pub use element::{DType, Element};
pub use error::{Error, Result};
pub(crate) use error::{debug_check, invalid, make_room, mismatch, require, reserve};
pub use layout::Layout;
pub(crate) use layout::PerAxis;
pub use scalar::Scalar;
