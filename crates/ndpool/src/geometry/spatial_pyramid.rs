//! The bins of a spatial pyramid along one axis.

use super::axis::Axis;

/// *Atoms* are the pieces that an axis falls into when it is cut at the edges of every level's bins. The input is pooled into those once, and each
/// level is pooled from them.
#[derive(Clone, Debug)]
pub(crate) struct SpatialPyramid {
    pub atoms: Axis,
    /// Each level's bins: over the cells, and over the atoms.
    pub levels: Vec<(Axis, Axis)>,
}

impl SpatialPyramid {
    pub(super) fn new(len: usize, levels: Vec<Axis>) -> Self {
        let bins =
            |level: &Axis| (0..level.count).map(|bin| level.cells_with_halo(&(bin..bin + 1))).collect::<Vec<_>>();
        let mut edges: Vec<usize> = levels.iter().flat_map(bins).flat_map(|bin| [bin.start, bin.end]).collect();
        edges.sort_unstable();
        edges.dedup();
        let atoms = Axis::of_table(len, edges.windows(2).map(|pair| pair[0]..pair[1]).collect());
        let atom = |cell: usize| edges.partition_point(|&edge| edge < cell);
        let with_atoms = |level: Axis| {
            let over_atoms = bins(&level).into_iter().map(|bin| atom(bin.start)..atom(bin.end)).collect();
            (level, Axis::of_table(atoms.count, over_atoms))
        };
        Self { levels: levels.into_iter().map(with_atoms).collect(), atoms }
    }
}
