//! The canonical form, against a second implementation of `docs/formats.md`.

mod parse;
mod tree;
mod typed;

use std::cell::RefCell;

use arbitrary::Unstructured;
use fastrand::Rng;
use serde_json::value::RawValue;

use crate::canonical::encode;
use crate::chunks::rng_for;
pub use parse::parse;
pub use tree::Tree;
use typed::Typed;

/// The input is JSON text, or nearly.
pub fn canonical_text(input: &[u8]) {
    let Ok(text) = str::from_utf8(input) else { return };
    match (form_of(text), parse(text)) {
        (Some(form), Some(tree)) => check(&form, tree, &mut rng_for(input)),
        (form, tree) => assert_eq!(form.is_some(), tree.is_some(), "one side alone refuses {text}"),
    }
}

/// The input describes a value, which is then given Rust types at random.
pub fn canonical_value(input: &[u8]) {
    let Ok(tree) = Tree::arbitrary(&mut Unstructured::new(input), 0) else { return };
    let mut rng = RefCell::new(rng_for(input));
    let form = encode(&Typed(&tree, &rng), 0).unwrap();
    check(&form, tree, rng.get_mut());
}

fn form_of(text: &str) -> Option<String> {
    encode(serde_json::from_str::<&RawValue>(text).ok()?, 0).ok()
}

fn check(form: &str, mut tree: Tree, rng: &mut Rng) {
    assert_eq!(form_of(form).as_deref(), Some(form), "the form is not its own form");

    let respelt = tree.respell(rng);
    assert_eq!(form_of(&respelt).as_deref(), Some(form), "the spelling counts in {respelt}");

    let specified = tree.form();
    tree.nudge(rng);
    let other = tree.respell(rng);
    assert_ne!(form_of(&other).unwrap(), form, "another value shares the form: {other}");

    assert_eq!(form, specified, "the form is not the one specified");
}
