// Workgroups are numbered through a box, because one side of a dispatch is too short for large arrays.
@compute @workgroup_size(GROUP)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    work(id.x + GRID_X * (id.y + GRID_Y * id.z), thread);
}
