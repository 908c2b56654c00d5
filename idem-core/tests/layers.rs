//! The core's imports point one way.

use std::fs;
use std::path::{Path, PathBuf};

/// Lowest first.
const LAYERS: [&str; 7] = ["base", "model", "machine", "protocol", "store", "runtime", "api"];

fn files_in(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    entries.flat_map(|path| if path.is_dir() { files_in(&path) } else { vec![path] }).collect()
}

/// The paths in `source` that leave `layer` for anything but a lower one. `depth` is how many
/// modules lie between the file and its layer.
fn upward_paths(source: &str, layer: usize, depth: usize) -> Vec<String> {
    let mut found = Vec::new();
    for line in source.lines().filter(|line| !line.trim_start().starts_with("//")) {
        // A path to a name at the crate's root would hide the layer that it comes from.
        let is_allowed = |rest: &str| {
            LAYERS[..=layer]
                .iter()
                .any(|it| rest.strip_prefix(it).is_some_and(|rest| rest.starts_with([':', ';'])))
        };
        let mut from_root =
            line.match_indices("crate::").map(|(at, root)| &line[at + root.len()..]);
        let visibility_only = line.contains("(in crate::") && line.matches("crate::").count() == 1;
        // An indented `use super` is in a module of the file's own.
        let own_modules =
            usize::from(line.starts_with(' ') && line.trim_start().starts_with("use "));
        let climbs_out = line.contains(&"super::".repeat(depth + own_modules + 1));
        if climbs_out || (!visibility_only && !from_root.all(is_allowed)) {
            found.push(line.trim().to_owned());
        }
    }
    found
}

#[test]
fn no_layer_imports_from_one_above_it() {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let mut upward = Vec::new();
    for file in files_in(&source) {
        let path = file.strip_prefix(&source).unwrap();
        if path == Path::new("lib.rs") {
            continue;
        }
        let layer = LAYERS.iter().position(|layer| path.starts_with(layer));
        let layer = layer.unwrap_or_else(|| panic!("{} is in no layer", path.display()));
        let depth = path.components().count() - 1 - usize::from(path.ends_with("mod.rs"));
        let lines = upward_paths(&fs::read_to_string(&file).unwrap(), layer, depth);
        upward.extend(lines.into_iter().map(|line| format!("{}: {line}", path.display())));
    }
    assert_eq!(upward, [""; 0]);
}

#[test]
fn each_way_of_reaching_upwards_is_caught() {
    let machine = LAYERS.iter().position(|layer| *layer == "machine").unwrap();
    let upward = [
        "use crate::store::Store;",
        "use crate::{base::KeyId, api::Ledger};",
        "use crate::Ledger;",
        "    let engine = crate::runtime::Engine::new(crate::base::KeyId::of());",
        "use super::super::protocol::Call;",
    ];
    for line in upward {
        assert_eq!(upward_paths(line, machine, 1), [line.trim()]);
    }
    let downward = "use crate::model::Record;\nuse super::txn::Txn;\n/// See [`crate::Ledger`].";
    assert_eq!(upward_paths(downward, machine, 1), [""; 0]);
}
