//! The library against a naive oracle, and against tables of cases.

mod accuracy;
mod cases;
mod forward;
mod oracle;
mod refusals;
mod windows;
