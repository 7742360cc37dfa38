//! Compiles dispatches, and records them.

use crate::array::{Array, Mode, Slot};
use crate::error::{Result, unsupported};
use crate::gpu::{Gpu, LABEL, lock};
use crate::shader::Dispatch;
use std::collections::HashMap;
use std::num::NonZero;
use std::ops::Range;
use std::sync::{Arc, OnceLock};
use wgpu::Buffer;

/// A cache that has this many pipelines starts afresh. Plans keep those that they use.
const CACHED_PIPELINES: usize = 1024;

/// It is shown the source of each shader before that is compiled.
pub static INSPECTOR: OnceLock<fn(&str)> = OnceLock::new();

#[derive(Clone)]
pub(crate) struct Pipeline {
    layout: wgpu::BindGroupLayout,
    compute: wgpu::ComputePipeline,
}

/// The dispatches that compute one array.
pub(crate) struct Compiled {
    steps: Vec<Step>,
}

struct Step {
    pipeline: Pipeline,
    bindings: Vec<(Array, Range<u64>)>,
    table: Option<Buffer>,
    grid: [u32; 3],
}

/// A program, and a buffer for each of its slots but those that the device or the step has.
pub(crate) type Run<'a> = (Arc<Compiled>, Vec<(Slot, &'a Buffer)>);

impl Gpu {
    pub(crate) fn compile(&self, dispatches: Vec<Dispatch>) -> Result<Arc<Compiled>> {
        let step = |dispatch: Dispatch| {
            let pipeline = self.pipeline(&dispatch)?;
            let table = (!dispatch.table.is_empty()).then(|| self.upload(&dispatch.table)).transpose()?;
            Ok(Step { pipeline, bindings: dispatch.bindings, table, grid: dispatch.grid })
        };
        Ok(Arc::new(Compiled { steps: dispatches.into_iter().map(step).collect::<Result<_>>()? }))
    }

    fn pipeline(&self, dispatch: &Dispatch) -> Result<Pipeline> {
        let cache = &self.shared.pipelines;
        if let Some(pipeline) = lock(cache).get(&dispatch.source) {
            return Ok(pipeline.clone());
        }
        INSPECTOR.get().inspect(|inspect| inspect(&dispatch.source));
        let compile = || {
            let source = wgpu::ShaderSource::Wgsl(dispatch.source.as_str().into());
            let module = self.device().create_shader_module(wgpu::ShaderModuleDescriptor { label: LABEL, source });
            (new_pipeline(self.device(), dispatch, &module), module)
        };
        // A shader that does not compile is not the caller's mistake.
        let pipeline = self.guard(|| match self.catch(compile) {
            ((pipeline, _), None) => Ok(pipeline),
            ((_, module), Some(error)) => {
                let messages = pollster::block_on(module.get_compilation_info()).messages;
                let why = messages.first().map_or_else(|| error.to_string(), |first| first.message.clone());
                Err(unsupported!("a compiler for this operator's shader: {why}"))
            }
        })?;
        let mut cache = lock(cache);
        if cache.len() >= CACHED_PIPELINES {
            cache.clear();
        }
        cache.insert(dispatch.source.clone(), pipeline.clone());
        Ok(pipeline)
    }

    /// Records the runs in one compute pass, or fails and records nothing.
    pub(crate) fn record(&self, encoder: &mut wgpu::CommandEncoder, runs: &[Run<'_>]) -> Result<()> {
        let steps = || runs.iter().flat_map(|(program, buffers)| program.steps.iter().map(move |step| (step, buffers)));
        let temporaries = self.reserve(steps().map(|(step, _)| step))?;
        let bind = |(step, buffers): (&Step, &Vec<(Slot, &Buffer)>)| {
            let entry = |((array, bytes), binding): (&(Array, Range<u64>), u32)| {
                let buffer = match array.slot {
                    Slot::Table => step.table.as_ref(),
                    Slot::Strayed => self.shared.strayed.get(),
                    Slot::Temporary(index) => temporaries.get(&index),
                    slot => buffers.iter().find(|(other, _)| *other == slot).map(|(_, buffer)| *buffer),
                };
                let buffer = buffer.expect("the plan has checked that each operand is given");
                let range =
                    wgpu::BufferBinding { buffer, offset: bytes.start, size: NonZero::new(bytes.end - bytes.start) };
                wgpu::BindGroupEntry { binding, resource: wgpu::BindingResource::Buffer(range) }
            };
            let entries: Vec<_> = step.bindings.iter().zip(0..).map(entry).collect();
            let layout = &step.pipeline.layout;
            self.device().create_bind_group(&wgpu::BindGroupDescriptor { label: None, layout, entries: &entries })
        };
        let groups: Vec<wgpu::BindGroup> = self.guard(|| Ok(steps().map(bind).collect()))?;

        self.shared.watch.iter().for_each(|watch| watch.begin(encoder));
        let descriptor = wgpu::ComputePassDescriptor { label: LABEL, timestamp_writes: None };
        let mut pass = encoder.begin_compute_pass(&descriptor);
        for ((step, _), group) in steps().zip(&groups) {
            pass.set_pipeline(&step.pipeline.compute);
            pass.set_bind_group(0, group, &[]);
            pass.dispatch_workgroups(step.grid[0], step.grid[1], step.grid[2]);
        }
        self.shared.watch.iter().for_each(|watch| watch.end(&mut pass));
        Ok(())
    }

    /// Grows the device's own buffers to what these steps need, and returns its temporaries.
    fn reserve<'a>(&self, steps: impl Iterator<Item = &'a Step>) -> Result<HashMap<usize, Buffer>> {
        let mut temporaries = lock(&self.shared.temporaries);
        for (array, _) in steps.flat_map(|step| &step.bindings) {
            if array.slot == Slot::Strayed && self.shared.strayed.get().is_none() {
                let word = self.allocate::<u32>(1)?;
                self.shared.strayed.get_or_init(|| word);
            }
            if let Slot::Temporary(index) = array.slot
                && temporaries.get(&index).is_none_or(|buffer| buffer.size() < array.bytes())
            {
                temporaries.remove(&index);
                temporaries.insert(index, self.allocate::<u8>(array.bytes() as usize)?);
            }
        }
        Ok(temporaries.clone())
    }
}

fn new_pipeline(device: &wgpu::Device, dispatch: &Dispatch, module: &wgpu::ShaderModule) -> Pipeline {
    let label = LABEL;
    let entry = |((array, _), binding): (&(Array, Range<u64>), u32)| {
        let ty = wgpu::BufferBindingType::Storage { read_only: array.mode == Mode::Read };
        let ty = wgpu::BindingType::Buffer { ty, has_dynamic_offset: false, min_binding_size: None };
        wgpu::BindGroupLayoutEntry { binding, visibility: wgpu::ShaderStages::COMPUTE, ty, count: None }
    };
    let entries: Vec<_> = dispatch.bindings.iter().zip(0..).map(entry).collect();
    let layout = device.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor { label, entries: &entries });
    let layouts = wgpu::PipelineLayoutDescriptor { label, bind_group_layouts: &[Some(&layout)], immediate_size: 0 };
    let compute = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
        label,
        layout: Some(&device.create_pipeline_layout(&layouts)),
        module,
        entry_point: Some("main"),
        // Every shader writes its workgroup memory before it reads it.
        compilation_options: wgpu::PipelineCompilationOptions {
            zero_initialize_workgroup_memory: false,
            ..Default::default()
        },
        cache: None,
    });
    Pipeline { layout, compute }
}
