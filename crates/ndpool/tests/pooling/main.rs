//! The library against a naive oracle, and against tables of cases.

mod accuracy;
mod cases;
mod forward;
mod gradients;
mod oracle;
mod plans;
mod random;
mod refusals;
mod windows;
