//! A device, what is kept for it, and the guard that turns `wgpu`'s panics into errors.

use crate::backlog::Backlog;
use crate::error::{Error, Result, invalid, unsupported};
use crate::pipeline::Pipeline;
use crate::watch::Watch;
use std::collections::HashMap;
use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use wgpu::{BufferUsages, ErrorFilter};

/// What debuggers and errors call our objects.
pub(crate) const LABEL: wgpu::Label<'static> = Some("ndpool");

/// A `wgpu` device, with the shaders compiled for it and the scratch memory of its plans. Clones share all that.
#[derive(Clone)]
pub struct Gpu {
    pub(crate) shared: Arc<Shared>,
}

pub(crate) struct Shared {
    pub device: wgpu::Device,
    pub queue: wgpu::Queue,
    pub limits: wgpu::Limits,
    /// By source.
    pub pipelines: Mutex<HashMap<String, Pipeline>>,
    /// All plans can share these, because a recording is done with them before the queue starts on the next.
    pub temporaries: Mutex<HashMap<usize, wgpu::Buffer>>,
    /// That of [`Slot::Strayed`](crate::array::Slot::Strayed), once an unpooling has been recorded.
    pub strayed: OnceLock<wgpu::Buffer>,
    /// The latest at the end.
    pub spares: Mutex<Vec<wgpu::Buffer>>,
    pub backlog: Mutex<Backlog>,
    pub watch: Option<Watch>,
    /// Whether the watch has seen work fail. Any buffer may then be stale, so the device counts as lost.
    pub failed: AtomicBool,
}

impl Gpu {
    /// Opens the most powerful adapter with its full limits. `WGPU_BACKEND` and `WGPU_POWER_PREF` steer the choice.
    pub fn new() -> Result<Self> {
        let instance = wgpu::Instance::new(wgpu::InstanceDescriptor::new_without_display_handle_from_env());
        let power_preference = wgpu::PowerPreference::from_env().unwrap_or(wgpu::PowerPreference::HighPerformance);
        let options = wgpu::RequestAdapterOptions { power_preference, ..Default::default() };
        let adapter = pollster::block_on(instance.request_adapter(&options))
            .map_err(|error| Error::NoAdapter(error.to_string()))?;
        let descriptor = wgpu::DeviceDescriptor {
            label: LABEL,
            required_features: adapter.features() & (wgpu::Features::SHADER_F16 | wgpu::Features::TIMESTAMP_QUERY),
            required_limits: adapter.limits(),
            ..Default::default()
        };
        let (device, queue) = pollster::block_on(adapter.request_device(&descriptor))
            .map_err(|error| Error::NoAdapter(error.to_string()))?;
        Ok(Self::from_device(device, queue))
    }

    /// Uses the caller's device, and leaves its error handlers alone. `f16` needs [`wgpu::Features::SHADER_F16`].
    pub fn from_device(device: wgpu::Device, queue: wgpu::Queue) -> Self {
        let hides_failures = device.adapter_info().backend == wgpu::Backend::Metal;
        Self::with_watch(device, queue, hides_failures)
    }

    pub(crate) fn with_watch(device: wgpu::Device, queue: wgpu::Queue, watched: bool) -> Self {
        let (limits, watch) = (device.limits(), watched.then(|| Watch::new(&device, &queue)));
        let (pipelines, temporaries, strayed, spares, backlog, failed) = Default::default();
        let shared = Shared { device, queue, limits, pipelines, temporaries, strayed, spares, backlog, watch, failed };
        Self { shared: Arc::new(shared) }
    }

    /// The device.
    pub fn device(&self) -> &wgpu::Device {
        &self.shared.device
    }

    /// The device's queue.
    pub fn queue(&self) -> &wgpu::Queue {
        &self.shared.queue
    }

    /// Submits what `record` puts into a new encoder, unless it fails. It waits only for earlier work, and only if
    /// much of that is still in flight.
    pub fn submit(&self, record: impl FnOnce(&mut wgpu::CommandEncoder) -> Result<()>) -> Result<()> {
        self.guard(|| {
            let mut encoder = self.device().create_command_encoder(&Default::default());
            record(&mut encoder)?;
            self.enqueue(Some(encoder.finish()))
        })
    }

    /// Runs calls to `wgpu`, which would panic on their first error, and returns that error instead.
    pub(crate) fn guard<T>(&self, calls: impl FnOnce() -> Result<T>) -> Result<T> {
        let (result, error) = self.catch(calls);
        match (result, error) {
            (Err(refusal @ Error::Refused(_)), _) => Err(refusal),
            _ if self.is_lost() => Err(Error::Lost),
            (result, None) => result,
            (_, Some(wgpu::Error::OutOfMemory { source })) => Err(Error::OutOfMemory(innermost(&*source))),
            (_, Some(wgpu::Error::Validation { description, .. })) => Err(invalid!("{description}")),
            (_, Some(error)) => Err(unsupported!("a driver that can do this: {error}")),
        }
    }

    pub(crate) fn catch<T>(&self, calls: impl FnOnce() -> T) -> (T, Option<wgpu::Error>) {
        let scope = |filter| self.device().push_error_scope(filter);
        // Scopes must end in reverse order, as these do even if `calls` panics.
        let validation = scope(ErrorFilter::Validation);
        let internal = scope(ErrorFilter::Internal);
        let memory = scope(ErrorFilter::OutOfMemory);
        let result = calls();
        // A lack of memory comes first, since it makes what follows invalid.
        let errors = [memory, internal, validation].map(|scope| pollster::block_on(scope.pop()));
        (result, errors.into_iter().flatten().next())
    }

    /// Whether every call now gives [`Error::Lost`]. A new device can be opened then.
    pub fn is_lost(&self) -> bool {
        // `wgpu` tells of a loss only through the device's one callback, which is the owner's to set. But only on a lost
        // device does a new buffer fail without an error.
        let usage = BufferUsages::MAP_WRITE | BufferUsages::COPY_SRC;
        let probe = wgpu::BufferDescriptor { label: None, size: 4, usage, mapped_at_creation: true };
        let (failed, error) = self.catch(|| self.device().create_buffer(&probe).get_mapped_range_mut(..).is_err());
        (failed && error.is_none()) || self.shared.failed.load(Ordering::Relaxed)
    }
}

fn innermost(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), innermost)
}

/// Locks a cache, which a panic cannot leave half changed.
pub(crate) fn lock<T>(cache: &Mutex<T>) -> MutexGuard<'_, T> {
    cache.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Only clones are equal.
impl PartialEq for Gpu {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.shared, &other.shared)
    }
}

impl Eq for Gpu {}

impl fmt::Debug for Gpu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Gpu").field(&self.device().adapter_info().name).finish()
    }
}
