//! The library against a naive oracle, and against tables of cases.

mod accuracy;
mod cases;
mod forward;
mod gradients;
mod holes;
mod oracle;
mod plans;
mod random;
mod ranks;
mod refusals;
mod windows;
