//! Where tensors live.

/// Where a tensor's cells are, and where what is made of them is computed. The operands of one operation must all be
/// on one device.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Device {
    /// Main memory, and ndpool's threads.
    #[default]
    Cpu,
    /// A GPU, from [`Device::gpu`] or [`Device::from_gpu`].
    #[cfg(feature = "gpu")]
    Gpu(crate::GpuDevice),
}
