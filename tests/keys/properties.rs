//! What holds for the canonical form of any JSON text.

use std::collections::BTreeMap;

use idem::Key;
use idem::limits::MAX_DEPTH;
use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use proptest::test_runner::{RngSeed, TestRng};
use serde::Serialize;
use serde_json::Value;

use crate::{canonical, raw, refusal};

pub fn seeded() -> ProptestConfig {
    ProptestConfig {
        rng_seed: RngSeed::Fixed(0x1de3),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

/// A JSON value. No number fits two variants, so `==` means "the same value".
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(untagged)]
enum Tree {
    Null,
    Bool(bool),
    Integer(i64),
    Fraction(f64),
    Text(String),
    List(Vec<Tree>),
    Object(BTreeMap<String, Tree>),
}

fn text() -> impl Strategy<Value = String> {
    vec(any::<char>(), 0..5).prop_map(String::from_iter)
}

fn trees_of(
    leaf: impl Strategy<Value = Tree> + 'static,
    name: BoxedStrategy<String>,
) -> impl Strategy<Value = Tree> {
    leaf.prop_recursive(4, 32, 5, move |inner| {
        prop_oneof![
            vec(inner.clone(), 0..5).prop_map(Tree::List),
            btree_map(name.clone(), inner, 0..5).prop_map(Tree::Object),
        ]
    })
}

fn tree() -> impl Strategy<Value = Tree> {
    let fraction = prop_oneof![any::<f64>(), -1e3..1e3];
    let leaf = prop_oneof![
        Just(Tree::Null),
        any::<bool>().prop_map(Tree::Bool),
        prop_oneof![any::<i64>(), -1000..1000i64].prop_map(Tree::Integer),
        fraction.prop_filter("whole", |x| x.fract().abs() > 0.0).prop_map(Tree::Fraction),
        text().prop_map(Tree::Text),
    ];
    trees_of(leaf, text().boxed())
}

/// Values made of so few pieces that a careless form would confuse some of them.
fn lookalike() -> impl Strategy<Value = Tree> {
    let piece = prop::sample::select(&["", "1", "null", "\"", "\\", ",", "\",\"", "[]"][..]);
    let piece = piece.prop_map(str::to_owned);
    let leaf =
        prop_oneof![Just(Tree::Null), Just(Tree::Integer(1)), piece.clone().prop_map(Tree::Text)];
    trees_of(leaf, piece.boxed())
}

/// Writes a value with a random member order, white space, escapes and spelling of numbers.
#[derive(Debug)]
struct Speller(TestRng);

impl Speller {
    fn below(&mut self, bound: usize) -> usize {
        self.0.next_u32() as usize % bound
    }

    fn pad(&mut self, token: &str) -> String {
        let [before, after] = [(); 2].map(|()| ["", "", " ", "\t", "\r\n"][self.below(5)]);
        format!("{before}{token}{after}")
    }

    fn string(&mut self, text: &str) -> String {
        let spelt = text.chars().map(|c| {
            let units = c.encode_utf16(&mut [0; 2]).to_vec();
            match self.below(3) {
                0 => units.iter().map(|unit| format!("\\u{unit:04x}")).collect(),
                1 => units.iter().map(|unit| format!("\\u{unit:04X}")).collect(),
                _ => {
                    let quoted = serde_json::to_string(&c).unwrap();
                    quoted[1..quoted.len() - 1].to_owned()
                }
            }
        });
        let spelt: String = spelt.collect();
        self.pad(&format!("\"{spelt}\""))
    }

    fn value(&mut self, tree: &Tree) -> String {
        let token = match (tree, self.below(4)) {
            (Tree::Integer(n), 0) if n.unsigned_abs() < 1 << 53 => format!("{n}.00"),
            (Tree::Integer(n), 1) if n.unsigned_abs() < 1 << 53 => format!("{n:e}"),
            (Tree::Fraction(x), 0) => format!("{x}0"),
            (Tree::Fraction(x), 1) => format!("{x:.25E}"),
            (Tree::Text(text), _) => self.string(text),
            (Tree::List(items), _) => {
                let items: Vec<_> = items.iter().map(|item| self.value(item)).collect();
                format!("[{}]", self.pad(&items.join(",")))
            }
            (Tree::Object(members), _) => {
                let mut shuffled = Vec::new();
                for (name, value) in members {
                    let member = format!("{}:{}", self.string(name), self.value(value));
                    shuffled.insert(self.below(shuffled.len() + 1), member);
                }
                format!("{{{}}}", self.pad(&shuffled.join(",")))
            }
            (scalar, _) => serde_json::to_string(scalar).unwrap(),
        };
        self.pad(&token)
    }
}

fn spelt() -> impl Strategy<Value = (Tree, String)> {
    tree().prop_perturb(|tree, rng| {
        let text = Speller(rng).value(&tree);
        (tree, text)
    })
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn order_spacing_escapes_and_spelling_do_not_count((tree, text) in spelt()) {
        let expected = canonical(&tree);
        prop_assert_eq!(&canonical(raw(&text)), &expected);
        prop_assert_eq!(&canonical(serde_json::from_str::<Value>(&text)?), &expected);
        prop_assert_eq!(Key::step("echo", raw(&text))?, Key::step("echo", &tree)?);
    }

    #[test]
    fn canonical_text_is_a_fixed_point((_, text) in spelt()) {
        let once = canonical(raw(&text));
        prop_assert_eq!(canonical(raw(&once)), once);
    }

    #[test]
    fn different_values_have_different_text(trees in vec(prop_oneof![tree(), lookalike()], 8)) {
        let texts: Vec<_> = trees.iter().map(canonical).collect();
        for (tree, text) in trees.iter().zip(&texts) {
            for (other, other_text) in trees.iter().zip(&texts) {
                prop_assert_eq!(tree == other, text == other_text, "{} and {}", text, other_text);
            }
        }
    }

    #[test]
    fn a_string_reads_back_unchanged(text in text()) {
        prop_assert_eq!(serde_json::from_str::<String>(&canonical(&text))?, text);
    }

    #[test]
    fn a_double_reads_back_unchanged_from_plain_decimal(x in any::<f64>()) {
        let text = canonical(x);
        prop_assert!(!text.contains(['e', 'E']));
        prop_assert_eq!(text.parse::<f64>()?, x);
        prop_assert_eq!(canonical(raw(&text)), text);
    }

    #[test]
    fn an_integer_is_exact_at_any_width(digits in "-?[1-9][0-9]{0,400}") {
        prop_assert_eq!(canonical(raw(&digits)), digits);
    }

    #[test]
    fn a_duplicate_member_is_refused_wherever_it_stands(
        names in vec(text(), 1..6)
            .prop_map(|names| [&names[..1], &names].concat())
            .prop_shuffle(),
        mut speller in Just(()).prop_perturb(|(), rng| Speller(rng)),
    ) {
        let members: Vec<_> = names.iter().map(|name| speller.string(name) + ":0").collect();
        let text = format!("[{{{}}}]", members.join(","));
        prop_assert!(refusal(raw(&text)).contains("twice"));
    }

    #[test]
    fn nesting_is_refused_just_past_the_limit(levels in vec(any::<bool>(), MAX_DEPTH)) {
        let deepest = levels.iter().fold("0".to_owned(), |inner, &is_list| {
            if is_list { format!("[{inner}]") } else { format!(r#"{{"a":{inner}}}"#) }
        });
        let value: Value = serde_json::from_str(&deepest)?;
        prop_assert_eq!(Key::step("echo", raw(&deepest))?, Key::step("echo", &value)?);
        prop_assert!(refusal([raw(&deepest)]).contains("nests deeper"));
        prop_assert!(refusal([value]).contains("nests deeper"));
    }
}
