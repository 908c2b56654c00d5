//! The canonical form of Rust values.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use idem::Key;
use idem::limits::MAX_JSON_BYTES;
use proptest::prelude::*;
use serde::Serialize;

use crate::properties::seeded;
use crate::{canonical, raw, refusal};

#[derive(Serialize)]
struct Order {
    wide: (u128, i128),
    weight: f64,
    ratio: f32,
    grade: char,
    note: Option<String>,
    by_line: BTreeMap<i16, bool>,
    payments: [Payment; 4],
    #[serde(flatten)]
    extra: BTreeMap<String, ()>,
}

#[derive(Serialize)]
enum Payment {
    Cash,
    Voucher(u64),
    Split(u8, i32),
    Card { last4: u16, brand: String },
}

prop_compose! {
    fn order_text_and_form()(
        (wide, weight, ratio, grade) in any::<((u128, i128), f64, f32, char)>(),
        (note, by_line) in any::<(Option<String>, BTreeMap<i16, bool>)>(),
        (voucher, first, second, last4, brand) in any::<(u64, u8, i32, u16, String)>(),
        extra in prop::collection::btree_map("[a-z]{1,3}", Just(()), 0..3),
    ) -> (String, String) {
        let payments = [
            Payment::Cash,
            Payment::Voucher(voucher),
            Payment::Split(first, second),
            Payment::Card { last4, brand },
        ];
        let order = Order { wide, weight, ratio, grade, note, by_line, payments, extra };
        (serde_json::to_string(&order).unwrap(), canonical(&order))
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_typed_value_has_the_form_of_its_json((text, form) in order_text_and_form()) {
        prop_assert_eq!(canonical(raw(&text)), form);
    }

    #[test]
    fn a_hash_set_is_sorted_behind_any_wrapper(set in any::<HashSet<u16>>()) {
        #[derive(Serialize)]
        #[serde(transparent)]
        struct Tags(HashSet<u16>);

        let mut sorted = Vec::from_iter(set.clone());
        sorted.sort_by_key(u16::to_string);
        let expected = canonical(&sorted);
        prop_assert_eq!(&canonical(&set), &expected);
        prop_assert_eq!(&canonical(Some(Arc::new(set.clone()))), &expected);
        prop_assert_eq!(&canonical(Tags(set.clone())), &expected);
        prop_assert_eq!(canonical(vec![set]), canonical([sorted]));
    }

    #[test]
    fn a_hash_map_has_the_form_of_a_sorted_one(map in any::<HashMap<i16, u8>>()) {
        let sorted: BTreeMap<_, _> = map.iter().map(|(k, v)| (k.to_string(), v)).collect();
        prop_assert_eq!(canonical(&map), serde_json::to_string(&sorted)?);
    }
}

#[test]
fn a_list_of_hash_tables_keeps_its_order() {
    let sets = [2, 1].map(|n| HashSet::from([n]));
    assert_eq!(canonical(sets.as_slice()), "[[2],[1]]");
    assert_eq!(canonical(sets.to_vec()), "[[2],[1]]");

    let legs = ["B", "A"].map(|to| HashMap::from([("to", to)]));
    let in_order = r#"[{"to":"B"},{"to":"A"}]"#;
    assert_eq!(canonical(legs.as_slice()), in_order);
    assert_eq!(canonical(Box::<[_]>::from(legs)), in_order);
}

#[test]
fn a_number_that_is_not_finite_is_refused() {
    for x in [f64::NAN, f64::INFINITY, f64::NEG_INFINITY] {
        assert!(refusal([Some(x)]).contains("NaN or an infinite"));
        assert!(refusal(x as f32).contains("NaN or an infinite"));
    }
}

#[test]
fn a_flattened_member_that_shadows_a_field_is_refused() {
    #[derive(Serialize)]
    struct Charge {
        cents: u64,
        #[serde(flatten)]
        extra: HashMap<&'static str, u64>,
    }

    let charge = Charge { cents: 400, extra: HashMap::from([("cents", 4000)]) };
    assert!(refusal(charge).contains(r#""cents" twice"#));
}

#[test]
fn a_map_keyed_by_lists_is_refused() {
    assert!(refusal(BTreeMap::from([((1, 2), 3)])).contains("list of pairs"));
}

#[test]
fn size_is_refused_just_past_the_limit() {
    let largest = "a".repeat(MAX_JSON_BYTES - r#""""#.len());
    assert!(Key::step("echo", &largest).is_ok());
    assert!(refusal(largest + "a").contains("16 MiB"));
}

#[test]
fn short_numbers_cannot_expand_past_the_limit() {
    let text = format!("[{}0]", "1e308,".repeat(MAX_JSON_BYTES / 308));
    assert!(refusal(raw(&text)).contains("16 MiB"));
}

#[test]
fn a_member_that_serde_json_reserves_is_refused_wherever_it_stands() {
    for name in ["$serde_json::private::RawValue", "$serde_json::private::Number"] {
        let text = format!(r#"[{{"!":0,"z":0,"{name}":"1"}}]"#);
        for why in [refusal(raw(&text)), refusal(HashMap::from([(name, "1")]))] {
            assert!(why.contains("rename it"), "{why}");
        }
    }
}
