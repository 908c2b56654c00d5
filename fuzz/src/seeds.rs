//! Runs each target over its seeds, with no fuzzer.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;

/// The entries of a folder of this package, which may be built from the workspace's root.
fn entries(folder: &str) -> Vec<PathBuf> {
    let package = if env!("CARGO_PKG_NAME") == "idem-fuzz" { "." } else { "fuzz" };
    let folder = PathBuf::from_iter([env!("CARGO_MANIFEST_DIR"), package, folder]);
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect()
}

fn run(name: &str, target: fn(&[u8])) {
    let seeds = entries(&format!("seeds/{name}"));
    assert!(!seeds.is_empty());
    for seed in seeds {
        println!("{}", seed.display());
        target(&fs::read(seed).unwrap());
    }
}

macro_rules! targets {
    ($($name:ident),*) => {
        $(#[test]
        fn $name() {
            run(stringify!($name), crate::$name);
        })*

        #[test]
        fn every_target_is_run_here() {
            let files: BTreeSet<_> = entries("fuzz_targets").iter().map(|file| file.file_stem().unwrap().to_owned()).collect();
            assert_eq!(files, [$(stringify!($name).into()),*].into());
        }
    };
}

targets!(
    anthropic,
    bedrock,
    canonical_text,
    canonical_value,
    framing,
    gemini,
    marker,
    message,
    ollama,
    openai_chat,
    openai_responses,
    stamp,
    written_stream
);
