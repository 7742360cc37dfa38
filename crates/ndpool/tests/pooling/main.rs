//! The library against a naive oracle, and against tables of cases.

mod accuracy;
mod cases;
mod forward;
mod gradients;
#[cfg(unix)]
mod guarded;
mod holes;
mod oracle;
mod parts;
mod plans;
mod pyramids;
mod random;
mod ranks;
mod refusals;
mod windows;
