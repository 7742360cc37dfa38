// Workgroups are numbered through a box where one side of a dispatch is too short for them.
@compute @workgroup_size(GROUP)
fn main(
    @builtin(workgroup_id) id: vec3<u32>,
    @builtin(num_workgroups) grid: vec3<u32>,
    @builtin(local_invocation_index) thread: u32,
) {
    work(id.x + select(0u, grid.x * (id.y + grid.y * id.z), IS_BOX), thread);
}
