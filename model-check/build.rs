//! Copies the core's four lowest layers, which do no I/O, and plants a switch for each old fault.

use std::path::{Path, PathBuf};
use std::{env, fs};

const LAYERS: [&str; 4] = ["base", "model", "machine", "protocol"];

/// A fault, a file, an expression in it, and what that expression is while the fault is back.
const SWITCHES: [[&str; 4]; 8] = [
    [
        "ReturningIsDelivery",
        "machine/transition.rs",
        "=> Delivery::Awaited,",
        "Delivery::Delivered",
    ],
    ["NoRetryWindow", "machine/survey.rs", "record.age(txn.now) < self.begin.window", "true"],
    ["UnreadKeyIsTrusted", "protocol/run.rs", "!report.has_read_provider_key", "false"],
    ["HoldsLeaveNoLink", "machine/claim.rs", "meeting == Meeting::Holds", "false"],
    ["HoldsAreNeverSeen", "machine/sight.rs", "has(record.mention_as_twin())", "false"],
    ["TurnsAreNotPinned", "machine/rounds.rs", "is_implicitly_pinned(&first, caller)", "false"],
    [
        "ApprovalOutlivesArguments",
        "machine/answer.rs",
        "(Life::UNTOUCHED, false)",
        "(Life::UNTOUCHED, record.approval.is_granted)",
    ],
    ["EachTurnHasARemainder", "machine/survey.rs", "!is_known && !self.terms.is_resend", "false"],
];

fn main() {
    let (core, out) = (Path::new("../idem-core/src"), PathBuf::from(env::var("OUT_DIR").unwrap()));
    let mut modules = String::new();
    for layer in LAYERS {
        println!("cargo::rerun-if-changed={}", core.join(layer).display());
        copy(&core.join(layer), &out.join(layer));
        let path = out.join(layer).join("mod.rs");
        modules += &format!("#[allow(unused, clippy::all)] #[path = {path:?}] mod {layer};\n");
    }
    fs::write(out.join("layers.rs"), modules).unwrap();

    for [fault, file, found, faulty] in SWITCHES {
        let source = fs::read_to_string(out.join(file)).unwrap();
        assert_eq!(source.matches(found).count(), 1, "`{found}` must stand once in {file}");
        let sound = found.trim_start_matches("=> ").trim_end_matches(',');
        let switch =
            format!("(if crate::Fault::{fault}.is_back() {{ {faulty} }} else {{ {sound} }})");
        fs::write(out.join(file), source.replace(found, &found.replace(sound, &switch))).unwrap();
    }
}

fn copy(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        if entry.path().is_dir() {
            copy(&entry.path(), &to.join(entry.file_name()));
        } else {
            // The core's unit tests are not this package's, and need other crates.
            let source = fs::read_to_string(entry.path()).unwrap();
            let source = source.replace("#[cfg(test)]", "#[cfg(any())]");
            fs::write(to.join(entry.file_name()), source).unwrap();
        }
    }
}
