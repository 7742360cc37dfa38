//! AMD's shader compiler in Mesa, which tells what it makes of a shader. It needs no GPU.

use crate::Result;
use ash::vk;
use naga::back::spv;

/// More than any shader here has.
const BINDINGS: u32 = 12;

pub struct Statistics {
    pub instructions: u64,
    pub registers: u64,
    pub spills: u64,
}

/// Its Vulkan objects live until the process ends.
pub struct Compiler {
    _library: ash::Entry,
    device: ash::Device,
    executables: ash::khr::pipeline_executable_properties::Device,
    layout: vk::PipelineLayout,
}

impl Compiler {
    pub fn new() -> Result<Self> {
        // SAFETY: each call gets objects that the ones before it made, and descriptions that outlive it.
        unsafe {
            let (library, version) =
                (ash::Entry::load()?, vk::ApplicationInfo::default().api_version(vk::API_VERSION_1_3));
            let instance =
                library.create_instance(&vk::InstanceCreateInfo::default().application_info(&version), None)?;
            let is_mesas = |&adapter: &vk::PhysicalDevice| {
                let mut driver = vk::PhysicalDeviceDriverProperties::default();
                let mut all = vk::PhysicalDeviceProperties2::default().push_next(&mut driver);
                instance.get_physical_device_properties2(adapter, &mut all);
                driver.driver_id == vk::DriverId::MESA_RADV
            };
            let adapter = instance.enumerate_physical_devices()?.into_iter().find(is_mesas);
            let adapter = adapter.ok_or("counting needs Mesa's driver for AMD: set RADV_FORCE_FAMILY=navi21")?;

            let queues = [vk::DeviceQueueCreateInfo::default().queue_priorities(&[1.0])];
            let extensions = [ash::khr::pipeline_executable_properties::NAME.as_ptr()];
            let wanted =
                vk::DeviceCreateInfo::default().queue_create_infos(&queues).enabled_extension_names(&extensions);
            let device = instance.create_device(adapter, &wanted, None)?;
            let buffer = vk::DescriptorSetLayoutBinding::default()
                .descriptor_type(vk::DescriptorType::STORAGE_BUFFER)
                .descriptor_count(1)
                .stage_flags(vk::ShaderStageFlags::COMPUTE);
            let buffers: Vec<_> = (0..BINDINGS).map(|binding| buffer.binding(binding)).collect();
            let sets = [device.create_descriptor_set_layout(
                &vk::DescriptorSetLayoutCreateInfo::default().bindings(&buffers),
                None,
            )?];
            let layout =
                device.create_pipeline_layout(&vk::PipelineLayoutCreateInfo::default().set_layouts(&sets), None)?;
            let executables = ash::khr::pipeline_executable_properties::Device::new(&instance, &device);
            Ok(Self { _library: library, device, executables, layout })
        }
    }

    pub fn compile(&self, wgsl: &str) -> Result<Statistics> {
        let code = spir_v(wgsl)?;
        // SAFETY: as in `new`. The statistics that are read are all integers.
        unsafe {
            let module = self.device.create_shader_module(&vk::ShaderModuleCreateInfo::default().code(&code), None)?;
            let stage = vk::PipelineShaderStageCreateInfo::default().stage(vk::ShaderStageFlags::COMPUTE);
            let wanted = vk::ComputePipelineCreateInfo::default()
                .flags(vk::PipelineCreateFlags::CAPTURE_STATISTICS_KHR)
                .stage(stage.module(module).name(c"main"))
                .layout(self.layout);
            let pipelines = self.device.create_compute_pipelines(vk::PipelineCache::null(), &[wanted], None);
            let executable = vk::PipelineExecutableInfoKHR::default().pipeline(pipelines.map_err(|(_, why)| why)?[0]);
            let found = self.executables.get_pipeline_executable_statistics(&executable)?;
            let named = |name: &std::ffi::CStr| {
                let statistic = found.iter().find(|statistic| statistic.name_as_c_str() == Ok(name));
                statistic.map(|statistic| statistic.value.u64).ok_or(format!("the compiler has no statistic {name:?}"))
            };
            Ok(Statistics {
                instructions: named(c"Instructions")?,
                registers: named(c"VGPRs")?,
                spills: named(c"Spilled VGPRs")? + named(c"Spilled SGPRs")?,
            })
        }
    }
}

/// As `wgpu` translates it for a GPU that checks its own bounds, as today's do.
fn spir_v(wgsl: &str) -> Result<Vec<u32>> {
    let module = naga::front::wgsl::parse_str(wgsl)?;
    let info = naga::valid::Validator::new(Default::default(), naga::valid::Capabilities::all()).validate(&module)?;
    let options = spv::Options {
        lang_version: (1, 3),
        zero_initialize_workgroup_memory: spv::ZeroInitializeWorkgroupMemoryMode::None,
        fake_missing_bindings: true,
        bounds_check_policies: naga::proc::BoundsCheckPolicies {
            index: naga::proc::BoundsCheckPolicy::Restrict,
            buffer: naga::proc::BoundsCheckPolicy::Unchecked,
            ..Default::default()
        },
        ..Default::default()
    };
    Ok(spv::write_vec(&module, &info, &options, None)?)
}
