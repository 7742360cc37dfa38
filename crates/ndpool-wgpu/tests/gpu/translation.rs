//! Every shader that a test compiles is also translated for the back ends that the test does not run on.

use naga::back::{hlsl, msl, spv};
use std::cell::Cell;

thread_local!(pub static SHADERS: Cell<usize> = const { Cell::new(0) });

pub fn translate(source: &str) {
    SHADERS.set(SHADERS.get() + 1);
    let module = naga::front::wgsl::parse_str(source).unwrap_or_else(|why| panic!("{}", why.emit_to_string(source)));
    let mut validator = naga::valid::Validator::new(Default::default(), naga::valid::Capabilities::all());
    let info = validator.validate(&module).unwrap_or_else(|why| panic!("{}", why.emit_to_string(source)));

    spv::write_vec(&module, &info, &Default::default(), None).expect("SPIR-V");
    let options = hlsl::Options { shader_model: hlsl::ShaderModel::V6_2, ..Default::default() };
    let names = hlsl::Writer::new(&mut String::new(), &options, &Default::default()).write(&module, &info, None);
    assert!(matches!(names.expect("HLSL").entry_point_names[..], [Ok(_)]));
    let options = msl::Options { lang_version: (2, 0), ..Default::default() };
    let (_, names) = msl::write_string(&module, &info, &options, &Default::default()).expect("MSL");
    assert!(matches!(names.entry_point_names[..], [Ok(_)]));
}
