//! A JSON value, as any of the Rust types that serde could give that shape.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashSet};
use std::hash::{BuildHasherDefault, DefaultHasher};

use fastrand::Rng;
use serde::ser::{SerializeStruct, SerializeStructVariant, SerializeTuple, SerializeTupleVariant};
use serde::{Serialize, Serializer};
use serde_json::value::RawValue;

use super::tree::{NAMES, Tree};

pub struct Typed<'a>(pub &'a Tree, pub &'a RefCell<Rng>);

impl Serialize for Typed<'_> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let choice = self.1.borrow_mut().u8(..10);
        match (self.0, choice) {
            (tree, 0) => {
                let text = tree.respell(&mut self.1.borrow_mut());
                RawValue::from_string(text).unwrap().serialize(to)
            }
            (_, 1) => to.serialize_some(self),
            (_, 2) => to.serialize_newtype_struct("Wrapper", self),
            (Tree::Null, ..6) => to.serialize_none(),
            (Tree::Null, _) => to.serialize_unit_struct("Unit"),
            (Tree::Bool(value), _) => to.serialize_bool(*value),
            (Tree::Integer(digits), _) => match choice {
                3 if let Ok(n) = digits.parse() => to.serialize_i8(n),
                4 if let Ok(n) = digits.parse::<i16>() => to.serialize_f32(n.into()),
                5 if let Ok(n) = digits.parse::<i32>() => to.serialize_f64(n.into()),
                6 if let Ok(n) = digits.parse() => to.serialize_i64(n),
                7 if let Ok(n) = digits.parse() => to.serialize_u64(n),
                _ if let Ok(n) = digits.parse() => to.serialize_i128(n),
                _ => to.serialize_u128(digits.parse().unwrap()),
            },
            (Tree::Double(x), _) => to.serialize_f64(*x),
            (Tree::Text(text), ..6) if let Ok(c) = text.parse() => to.serialize_char(c),
            (Tree::Text(text), _) => to.serialize_str(text),
            (Tree::List(elements), _) => self.list(elements, choice, to),
            (Tree::Object(members), _) => self.object(members, choice, to),
        }
    }
}

impl Typed<'_> {
    fn list<S: Serializer>(&self, elements: &[Tree], choice: u8, to: S) -> Result<S::Ok, S::Error> {
        let forms: Vec<_> = elements.iter().map(Tree::form).collect();
        let bytes: Result<Vec<u8>, _> = forms.iter().map(|form| form.parse()).collect();
        let mut typed = elements.iter().map(|element| Typed(element, self.1));
        match choice {
            3 if let Ok(bytes) = bytes => to.serialize_bytes(&bytes),
            4 | 5 if forms.is_sorted_by(|a, b| a < b) => {
                // A fixed hasher, so that a finding repeats.
                let set: HashSet<_, BuildHasherDefault<DefaultHasher>> =
                    forms.into_iter().map(Element).collect();
                set.serialize(to)
            }
            6 => {
                let mut tuple = to.serialize_tuple(elements.len())?;
                typed.try_for_each(|element| tuple.serialize_element(&element))?;
                tuple.end()
            }
            _ => to.collect_seq(typed),
        }
    }

    fn object<S: Serializer>(
        &self,
        members: &BTreeMap<String, Tree>,
        choice: u8,
        to: S,
    ) -> Result<S::Ok, S::Error> {
        match (self.fields(members).as_deref(), choice) {
            (Some([(name, Typed(Tree::List(elements), _))]), ..7) => {
                let mut variant = to.serialize_tuple_variant("Enum", 0, name, elements.len())?;
                elements
                    .iter()
                    .try_for_each(|each| variant.serialize_field(&Typed(each, self.1)))?;
                variant.end()
            }
            (Some([(name, Typed(Tree::Object(inner), _))]), ..7)
                if let Some(fields) = self.fields(inner) =>
            {
                let mut variant = to.serialize_struct_variant("Enum", 0, name, fields.len())?;
                fields.iter().try_for_each(|(name, value)| variant.serialize_field(name, value))?;
                variant.end()
            }
            (Some([(name, value)]), ..7) => to.serialize_newtype_variant("Enum", 0, name, value),
            (Some(fields), ..9) => {
                let mut object = to.serialize_struct("Struct", fields.len())?;
                fields.iter().try_for_each(|(name, value)| object.serialize_field(name, value))?;
                object.end()
            }
            _ => to.collect_map(self.shuffled(members).map(|(name, value)| (MapKey(name), value))),
        }
    }

    /// The members as a struct's fields, if they all have such names.
    fn fields<'a>(
        &'a self,
        members: &'a BTreeMap<String, Tree>,
    ) -> Option<Vec<(&'static str, Typed<'a>)>> {
        let fixed = |name| NAMES.into_iter().find(|fixed| *fixed == name);
        self.shuffled(members).map(|(name, value)| Some((fixed(name)?, value))).collect()
    }

    fn shuffled<'a>(
        &'a self,
        members: &'a BTreeMap<String, Tree>,
    ) -> impl Iterator<Item = (&'a str, Typed<'a>)> {
        let mut members: Vec<_> = members.iter().collect();
        self.1.borrow_mut().shuffle(&mut members);
        members.into_iter().map(|(name, value)| (name.as_str(), Typed(value, self.1)))
    }
}

/// A set's element, given as JSON text.
#[derive(PartialEq, Eq, Hash)]
struct Element(String);

impl Serialize for Element {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        serde_json::from_str::<&RawValue>(&self.0).unwrap().serialize(to)
    }
}

/// A map's key, which is a number if it can be.
struct MapKey<'a>(&'a str);

impl Serialize for MapKey<'_> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        match self.0.parse::<i64>() {
            Ok(number) if number.to_string() == self.0 => to.serialize_i64(number),
            _ => to.serialize_str(self.0),
        }
    }
}
