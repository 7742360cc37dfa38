//! The GPU back end, and its way back to the CPU. Its tests are in `ndpool-wgpu`.

mod backup;
mod device;
mod joins;
mod pooling;
mod resident;

pub use device::{Fallback, GpuDevice};
pub(crate) use resident::{Resident, on_host};
