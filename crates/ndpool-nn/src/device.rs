//! Where tensors live.

/// Where a tensor's cells are, and where what is made of them is computed.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Device {
    /// Main memory, and ndpool's threads.
    #[default]
    Cpu,
}
