//! Each folder of the source imports only from those before it.

use std::path::Path;

const LAYERS: [&str; 18] = [
    "array",
    "op",
    "geometry",
    "ir",
    "lower",
    "cpu::tuning",
    "cpu::floats",
    "cpu::bounds",
    "cpu::threads",
    "cpu::simd",
    "cpu::numbers",
    "cpu::reducers",
    "cpu::tile",
    "cpu::maps",
    "cpu::schedule",
    "cpu::exec",
    "cpu::loops",
    "api",
];

fn layer(path: &str) -> Option<usize> {
    LAYERS
        .iter()
        .position(|layer| path.strip_prefix(layer).is_some_and(|rest| rest.is_empty() || rest.starts_with("::")))
}

/// Checks the files under a folder, and returns how many paths they name.
fn check(folder: &Path, parent: &str) -> usize {
    let in_entry = |entry: std::io::Result<std::fs::DirEntry>| {
        let file = entry.unwrap().path();
        let module = format!("{parent}{}", file.file_stem().unwrap().display());
        if file.is_dir() {
            return check(&file, &format!("{module}::"));
        }
        let (Some(own), text) = (layer(&module), std::fs::read_to_string(&file).unwrap()) else { return 0 };
        let code = text.lines().filter(|line| !line.trim_start().starts_with("//"));
        let paths =
            code.flat_map(|line| line.split(|letter: char| !letter.is_alphanumeric() && !"_:".contains(letter)));
        let absolute = |path: &str| {
            path.strip_prefix("crate::")
                .map(String::from)
                .or(path.strip_prefix("super::").map(|rest| format!("{parent}{rest}")))
        };
        paths.filter_map(absolute).inspect(|path| assert!(layer(path) <= Some(own), "{module} imports {path}")).count()
    };
    std::fs::read_dir(folder).unwrap().map(in_entry).sum()
}

#[test]
fn no_file_imports_from_a_later_layer() {
    assert!(check(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"), "") > 100);
}
