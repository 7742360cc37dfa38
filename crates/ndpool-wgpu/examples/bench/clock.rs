//! Times work by the GPU's own clock.

use crate::Result;
use ndpool_wgpu::Gpu;
use ndpool_wgpu::wgpu::{self, BufferUsages, CommandEncoder};

const ROUNDS: usize = 5;
/// A round repeats the work for about this long, so that the timestamps' own cost does not count.
const ROUND_MICROS: f64 = 5000.0;
const MAX_REPEATS: usize = 100;

pub struct Clock {
    gpu: Gpu,
    queries: wgpu::QuerySet,
    ticks: wgpu::Buffer,
    idle: wgpu::ComputePipeline,
}

impl Clock {
    pub fn new(gpu: &Gpu) -> Result<Self> {
        let device = gpu.device();
        if !device.features().contains(wgpu::Features::TIMESTAMP_QUERY) {
            return Err("the adapter has no timestamp queries".into());
        }
        let queries = wgpu::QuerySetDescriptor { label: None, ty: wgpu::QueryType::Timestamp, count: 2 };
        let usage = BufferUsages::QUERY_RESOLVE | BufferUsages::COPY_SRC;
        let ticks = wgpu::BufferDescriptor { label: None, size: 16, usage, mapped_at_creation: false };
        let source = wgpu::ShaderSource::Wgsl("@compute @workgroup_size(1) fn main() {}".into());
        let idle = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
            label: None,
            layout: None,
            module: &device.create_shader_module(wgpu::ShaderModuleDescriptor { label: None, source }),
            entry_point: None,
            compilation_options: Default::default(),
            cache: None,
        });
        Ok(Self {
            gpu: gpu.clone(),
            queries: device.create_query_set(&queries),
            ticks: device.create_buffer(&ticks),
            idle,
        })
    }

    /// The median time of `work`, once it is warm.
    pub fn micros(&self, work: impl Fn(&mut CommandEncoder) -> ndpool_wgpu::Result<()>) -> Result<f64> {
        let repeats = ((ROUND_MICROS / self.round(&work, 1)?) as usize).clamp(1, MAX_REPEATS);
        let mut times = (0..ROUNDS).map(|_| self.round(&work, repeats)).collect::<Result<Vec<_>>>()?;
        times.sort_by(f64::total_cmp);
        Ok(times[ROUNDS / 2])
    }

    fn round(&self, work: &impl Fn(&mut CommandEncoder) -> ndpool_wgpu::Result<()>, repeats: usize) -> Result<f64> {
        self.gpu.submit(|encoder| {
            self.stamp(encoder, 0);
            (0..repeats).try_for_each(|_| work(encoder))?;
            self.stamp(encoder, 1);
            encoder.resolve_query_set(&self.queries, 0..2, &self.ticks, 0);
            Ok(())
        })?;
        let ticks = self.gpu.download::<u64>(&self.ticks, 2)?;
        let elapsed =
            ticks[1].checked_sub(ticks[0]).filter(|&ticks| ticks > 0).ok_or("the GPU's clock did not advance")?;
        Ok(elapsed as f64 * f64::from(self.gpu.queue().get_timestamp_period()) / 1e3 / repeats as f64)
    }

    /// A pass of one thread. Some adapters write a timestamp only at the edge of a pass, and Metal skips an empty one.
    fn stamp(&self, encoder: &mut CommandEncoder, index: u32) {
        let timestamp_writes = Some(wgpu::ComputePassTimestampWrites {
            query_set: &self.queries,
            beginning_of_pass_write_index: None,
            end_of_pass_write_index: Some(index),
        });
        let mut pass = encoder.begin_compute_pass(&wgpu::ComputePassDescriptor { label: None, timestamp_writes });
        pass.set_pipeline(&self.idle);
        pass.dispatch_workgroups(1, 1, 1);
    }
}
