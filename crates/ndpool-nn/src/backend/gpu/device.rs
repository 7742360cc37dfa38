//! A GPU, and what happens when it cannot do something.

use crate::Device;
use ndpool::raw::RawPlan;
use ndpool::{Error, Result};
use ndpool_wgpu::wgpu::{AdapterInfo, DeviceType};
use ndpool_wgpu::{Gpu, Plan};
use std::collections::HashSet;
use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};

/// What happens when there is no adapter, memory runs out, the device is lost, or the GPU lacks an operator or a type.
/// A bad argument is an error either way.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fallback {
    /// The CPU does the work, and each reason is logged once, as a warning of the `log` crate.
    ///
    /// So that a lost device loses no data, a tensor keeps alive the cells in main memory that it was computed from.
    Cpu,
    /// The call fails.
    Error,
}

/// The GPU of a [`Device::Gpu`], with its [`Fallback`].
#[derive(Clone)]
pub struct GpuDevice {
    pub(super) gpu: Gpu,
    pub(super) fallback: Fallback,
    pub(super) shared: Arc<Shared>,
}

#[derive(Default)]
pub(super) struct Shared {
    /// The GPU's plan for each of the core's that was used last, the latest at the end.
    pub plans: Mutex<Vec<(Arc<RawPlan>, Arc<Plan>)>>,
    logged: Mutex<HashSet<String>>,
}

impl Device {
    /// The machine's most powerful GPU, which is opened once for the process, and again if it has been lost.
    ///
    /// With [`Fallback::Cpu`] it is [`Device::Cpu`] if there is no adapter, or only one that is emulated on the CPU, and so
    /// is far slower than the CPU's own kernels.
    pub fn gpu(fallback: Fallback) -> Result<Self> {
        static OPENED: Mutex<Option<(ndpool_wgpu::Result<Gpu>, Arc<Shared>)>> = Mutex::new(None);
        let mut opened = OPENED.lock().unwrap_or_else(PoisonError::into_inner);
        opened.take_if(|(gpu, _)| gpu.as_ref().is_ok_and(Gpu::is_lost));
        let (gpu, shared) = opened.get_or_insert_with(|| (Gpu::new(), Arc::default())).clone();
        drop(opened);
        let usable = gpu.and_then(|gpu| match gpu.device().adapter_info() {
            AdapterInfo { device_type: DeviceType::Cpu, name, .. } if fallback == Fallback::Cpu => {
                Err(ndpool_wgpu::Error::NoAdapter(format!("{name} is software")))
            }
            _ => Ok(gpu),
        });
        match usable {
            Ok(gpu) => Ok(Self::Gpu(GpuDevice { gpu, fallback, shared })),
            Err(why) => shared.fall_back(fallback, why, || Ok(Self::Cpu)),
        }
    }

    /// A GPU of the caller's choice.
    pub fn from_gpu(gpu: Gpu, fallback: Fallback) -> Self {
        Self::Gpu(GpuDevice { gpu, fallback, shared: Arc::default() })
    }
}

impl Shared {
    fn fall_back<T>(
        &self,
        fallback: Fallback,
        why: ndpool_wgpu::Error,
        on_cpu: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let reason = match &why {
            ndpool_wgpu::Error::Refused(refusal) => return Err(refusal.clone()),
            _ if fallback == Fallback::Error => return Err(Error::Mismatch(format!("{why} (Fallback::Error)"))),
            // Its message has a size, which would make each time a new reason.
            ndpool_wgpu::Error::OutOfMemory(_) => String::new(),
            _ => why.to_string(),
        };
        // The CPU may yet find a bad argument, which is no fallback.
        let result = on_cpu()?;
        if self.logged.lock().unwrap_or_else(PoisonError::into_inner).insert(reason) {
            log::warn!("computing on the CPU, because {why}");
        }
        Ok(result)
    }
}

impl GpuDevice {
    /// What `on_cpu` gives, if `why` is a reason to fall back and this device does.
    pub(super) fn fall_back<T>(&self, why: ndpool_wgpu::Error, on_cpu: impl FnOnce() -> Result<T>) -> Result<T> {
        self.shared.fall_back(self.fallback, why, on_cpu)
    }
}

impl PartialEq for GpuDevice {
    fn eq(&self, other: &Self) -> bool {
        (&self.gpu, self.fallback) == (&other.gpu, other.fallback)
    }
}

impl Eq for GpuDevice {}

impl fmt::Debug for GpuDevice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}, Fallback::{:?}", self.gpu.device().adapter_info().name, self.fallback)
    }
}
