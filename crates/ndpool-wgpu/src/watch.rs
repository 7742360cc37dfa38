//! Finds out that work has failed, on a driver that does not say.
//!
//! When Metal aborts a command buffer, `wgpu` takes it for done (<https://github.com/gfx-rs/wgpu/issues/9545>). So there
//! the GPU counts the passes that are begun, in a pass of its own before each, and those that have ended, in their last
//! dispatch. A download checks that the two agree.

use crate::gpu::LABEL;
use wgpu::{Buffer, BufferUsages, CommandEncoder, ComputePass, Device, Queue};

const SOURCE: &str = "
@group(0) @binding(0) var<storage, read_write> counts: vec2<u32>;
@group(0) @binding(1) var<storage, read> added: vec2<u32>;
@compute @workgroup_size(1) fn main() { counts += added; }";

/// What a pass that is begun adds to the counts, and one that has ended.
const BEGUN: [u32; 2] = [1, 0];
const ENDED: [u32; 2] = [0, 1];

pub(crate) struct Watch {
    device: Device,
    queue: Queue,
    pipeline: wgpu::ComputePipeline,
    pub counts: Buffer,
    begun: Buffer,
    ended: Buffer,
}

fn written(device: &Device, queue: &Queue, words: [u32; 2]) -> Buffer {
    let usage = BufferUsages::STORAGE | BufferUsages::COPY_SRC | BufferUsages::COPY_DST;
    let buffer =
        device.create_buffer(&wgpu::BufferDescriptor { label: LABEL, size: 8, usage, mapped_at_creation: false });
    queue.write_buffer(&buffer, 0, bytemuck::bytes_of(&words));
    buffer
}

impl Watch {
    pub fn new(device: &Device, queue: &Queue) -> Self {
        let source = wgpu::ShaderSource::Wgsl(SOURCE.into());
        let pipeline = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
            label: LABEL,
            layout: None,
            module: &device.create_shader_module(wgpu::ShaderModuleDescriptor { label: LABEL, source }),
            entry_point: None,
            compilation_options: Default::default(),
            cache: None,
        });
        // The counts start above 0, which is what a copy of them that has failed reads as.
        let [counts, begun, ended] = [[1, 1], BEGUN, ENDED].map(|words| written(device, queue, words));
        Self { device: device.clone(), queue: queue.clone(), pipeline, counts, begun, ended }
    }

    /// Comes before a pass.
    pub fn begin(&self, encoder: &mut CommandEncoder) {
        self.add(&mut encoder.begin_compute_pass(&Default::default()), &self.begun);
    }

    /// Comes last in it.
    pub fn end(&self, pass: &mut ComputePass<'_>) {
        self.add(pass, &self.ended);
    }

    /// Counts the writes that are pending in the queue as a pass. It ends only if a word that travels with them arrives.
    pub fn follow_writes(&self, encoder: &mut CommandEncoder) {
        self.begin(encoder);
        self.add(&mut encoder.begin_compute_pass(&Default::default()), &written(&self.device, &self.queue, ENDED));
    }

    /// Whether nothing has failed, given a copy of the counts.
    pub fn is_sound([begun, ended]: [u32; 2]) -> bool {
        begun == ended && begun != 0
    }

    fn add(&self, pass: &mut ComputePass<'_>, added: &Buffer) {
        let entries = [(0, &self.counts), (1, added)]
            .map(|(binding, buffer)| wgpu::BindGroupEntry { binding, resource: buffer.as_entire_binding() });
        let layout = &self.pipeline.get_bind_group_layout(0);
        let group =
            self.device.create_bind_group(&wgpu::BindGroupDescriptor { label: None, layout, entries: &entries });
        pass.set_pipeline(&self.pipeline);
        pass.set_bind_group(0, &group, &[]);
        pass.dispatch_workgroups(1, 1, 1);
    }
}

#[test]
fn a_pass_that_never_ends_fails_the_next_download() {
    use crate::{Args, Error, Gpu};
    let Ok(opened) = Gpu::new() else { return assert!(std::env::var_os("CI").is_none(), "CI must have an adapter") };
    let gpu = Gpu::with_watch(opened.device().clone(), opened.queue().clone(), true);
    let plan = gpu.plan::<f32>(&ndpool::Pool::max(ndpool::Window::global()), &ndpool::Layout::row_major(&[2])).unwrap();
    let (input, output) = (gpu.upload(&[1f32, 2.0]).unwrap(), gpu.allocate::<f32>(1).unwrap());
    gpu.submit(|encoder| plan.record(encoder, Args::new(&input, &output))).unwrap();
    assert_eq!(gpu.download::<f32>(&output, 1), Ok(vec![2.0]));

    // That is all that is left of a pass that the driver has aborted.
    let begin = |encoder: &mut CommandEncoder| {
        gpu.shared.watch.as_ref().unwrap().begin(encoder);
        Ok(())
    };
    gpu.submit(begin).unwrap();
    assert_eq!(gpu.download::<f32>(&output, 1), Err(Error::Lost));
    assert!(gpu.is_lost());
}
