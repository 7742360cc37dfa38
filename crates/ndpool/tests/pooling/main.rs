//! The library against a naive oracle, and against tables of cases.

mod accuracy;
mod area;
mod cases;
mod choices;
mod filters;
mod forward;
mod gradients;
#[cfg(unix)]
mod guarded;
mod masks;
mod offsets;
mod oracle;
mod parts;
mod plans;
mod pyramids;
mod random;
mod ranks;
mod refusals;
mod regions;
mod variance;
mod weights;
mod windows;
