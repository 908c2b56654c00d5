//! Maps serde's data model onto the canonical form, with the shapes that serde_json gives it.

use serde::ser::{self, Error as _, Serialize, Serializer};

use super::writer::Open;
use super::{Fault, Writer};

/// serde_json sends a `RawValue`, and under `arbitrary_precision` every number, as a struct with
/// one of these names and the JSON text in its only field.
const TEXT_STRUCTS: [&str; 2] = ["$serde_json::private::RawValue", "$serde_json::private::Number"];

/// Whether a Rust type yields its elements in an order that differs between processes. serde's
/// data model has no sets, so the type's name is the only witness.
fn is_hash_set(type_name: &str) -> bool {
    // A slice or a tuple of hash tables is a list, and its name starts with its first element's.
    let outer = type_name.split(['<', '[', '(']).next().unwrap_or_default();
    outer.ends_with("HashSet")
        || outer.ends_with("DashSet")
        || ["collections::hash::", "hashbrown::"].iter().any(|module| outer.contains(module))
}

pub(crate) struct Compound<'a> {
    writer: &'a mut Writer,
    shape: Shape,
    /// The object around an enum variant's content.
    variant: Option<Open>,
}

enum Shape {
    List(Open),
    Set(Open),
    Object(Open),
    Text,
}

impl Writer {
    fn list(&mut self, variant: Option<&str>) -> Result<Compound<'_>, Fault> {
        let variant = self.variant(variant)?;
        Ok(Compound { shape: Shape::List(self.open("[")?), writer: self, variant })
    }

    fn object(&mut self, variant: Option<&str>) -> Result<Compound<'_>, Fault> {
        let variant = self.variant(variant)?;
        Ok(Compound { shape: Shape::Object(self.open("{")?), writer: self, variant })
    }

    fn variant(&mut self, name: Option<&str>) -> Result<Option<Open>, Fault> {
        let Some(name) = name else { return Ok(None) };
        let open = self.open("{")?;
        self.name(open, name)?;
        Ok(Some(open))
    }
}

impl Compound<'_> {
    fn element(&mut self, value: &(impl Serialize + ?Sized)) -> Result<(), Fault> {
        match self.shape {
            Shape::Set(open) => self.writer.item(open, |writer| writer.value(value)),
            Shape::List(open) => {
                self.writer.separate(open)?;
                self.writer.value(value)
            }
            Shape::Object(_) | Shape::Text => self.writer.value(value),
        }
    }

    fn field(&mut self, name: &str, value: &(impl Serialize + ?Sized)) -> Result<(), Fault> {
        if let Shape::Object(open) = self.shape {
            self.writer.name(open, name)?;
            return self.writer.value(value);
        }
        let text = serde_json::to_value(value).map_err(Fault::custom)?;
        self.writer.json_text(text.as_str().unwrap_or_default())
    }

    fn close(self) -> Result<(), Fault> {
        match self.shape {
            Shape::List(open) | Shape::Set(open) => self.writer.close_list(open)?,
            Shape::Object(open) => self.writer.close_object(open)?,
            Shape::Text => {}
        }
        self.variant.map_or(Ok(()), |open| self.writer.close_object(open))
    }
}

macro_rules! scalars {
    ($write:ident: $($method:ident($type:ty)),*) => {$(
        fn $method(self, value: $type) -> Result<(), Fault> {
            self.$write(value)
        }
    )*};
}

type Name = &'static str;

impl<'a> Serializer for &'a mut Writer {
    type Ok = ();
    type Error = Fault;
    type SerializeSeq = Compound<'a>;
    type SerializeTuple = Compound<'a>;
    type SerializeTupleStruct = Compound<'a>;
    type SerializeTupleVariant = Compound<'a>;
    type SerializeMap = Compound<'a>;
    type SerializeStruct = Compound<'a>;
    type SerializeStructVariant = Compound<'a>;

    scalars!(integer: serialize_i8(i8), serialize_i16(i16), serialize_i32(i32), serialize_i64(i64));
    scalars!(integer: serialize_u8(u8), serialize_u16(u16), serialize_u32(u32), serialize_u64(u64));
    scalars!(integer: serialize_i128(i128), serialize_u128(u128));
    scalars!(float: serialize_f32(f32), serialize_f64(f64));
    scalars!(string: serialize_str(&str));

    fn serialize_bool(self, value: bool) -> Result<(), Fault> {
        self.raw(if value { "true" } else { "false" })
    }

    fn serialize_char(self, value: char) -> Result<(), Fault> {
        self.string(value.encode_utf8(&mut [0; 4]))
    }

    fn serialize_bytes(self, bytes: &[u8]) -> Result<(), Fault> {
        self.value(bytes)
    }

    fn serialize_none(self) -> Result<(), Fault> {
        self.serialize_unit()
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result<(), Fault> {
        self.value(value)
    }

    fn serialize_unit(self) -> Result<(), Fault> {
        self.raw("null")
    }

    fn serialize_unit_struct(self, _: Name) -> Result<(), Fault> {
        self.serialize_unit()
    }

    fn serialize_unit_variant(self, _: Name, _: u32, variant: Name) -> Result<(), Fault> {
        self.string(variant)
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(
        self,
        _: Name,
        value: &T,
    ) -> Result<(), Fault> {
        self.value(value)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: Name,
        _: u32,
        variant: Name,
        value: &T,
    ) -> Result<(), Fault> {
        let mut object = self.object(None)?;
        object.field(variant, value)?;
        object.close()
    }

    fn serialize_seq(self, _: Option<usize>) -> Result<Compound<'a>, Fault> {
        if !is_hash_set(self.type_name) {
            return self.list(None);
        }
        Ok(Compound { shape: Shape::Set(self.open("[")?), writer: self, variant: None })
    }

    fn collect_seq<I: IntoIterator<Item: Serialize>>(self, elements: I) -> Result<(), Fault> {
        // This name sees through a `Box`, an `Arc` or a transparent wrapper.
        if !is_hash_set(self.type_name) {
            self.type_name = std::any::type_name::<I>();
        }
        let mut list = self.serialize_seq(None)?;
        elements.into_iter().try_for_each(|element| list.element(&element))?;
        list.close()
    }

    fn serialize_tuple(self, _: usize) -> Result<Compound<'a>, Fault> {
        self.list(None)
    }

    fn serialize_tuple_struct(self, _: Name, _: usize) -> Result<Compound<'a>, Fault> {
        self.list(None)
    }

    fn serialize_tuple_variant(
        self,
        _: Name,
        _: u32,
        variant: Name,
        _: usize,
    ) -> Result<Compound<'a>, Fault> {
        self.list(Some(variant))
    }

    fn serialize_map(self, _: Option<usize>) -> Result<Compound<'a>, Fault> {
        self.object(None)
    }

    fn serialize_struct(self, name: Name, _: usize) -> Result<Compound<'a>, Fault> {
        if TEXT_STRUCTS.contains(&name) {
            return Ok(Compound { writer: self, shape: Shape::Text, variant: None });
        }
        self.object(None)
    }

    fn serialize_struct_variant(
        self,
        _: Name,
        _: u32,
        variant: Name,
        _: usize,
    ) -> Result<Compound<'a>, Fault> {
        self.object(Some(variant))
    }
}

macro_rules! compounds {
    ($($trait:ident::$method:ident($($name:ident)?) => $write:ident,)*) => {$(
        impl ser::$trait for Compound<'_> {
            type Ok = ();
            type Error = Fault;

            fn $method<T: Serialize + ?Sized>(&mut self, $($name: Name,)? value: &T) -> Result<(), Fault> {
                self.$write($($name,)? value)
            }

            fn end(self) -> Result<(), Fault> {
                self.close()
            }
        }
    )*};
}

compounds! {
    SerializeSeq::serialize_element() => element,
    SerializeTuple::serialize_element() => element,
    SerializeTupleStruct::serialize_field() => element,
    SerializeTupleVariant::serialize_field() => element,
    SerializeStruct::serialize_field(name) => field,
    SerializeStructVariant::serialize_field(name) => field,
}

impl ser::SerializeMap for Compound<'_> {
    type Ok = ();
    type Error = Fault;

    fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> Result<(), Fault> {
        let Shape::Object(open) = self.shape else { return Err(Fault::MemberName) };
        self.writer.map_key(open, key)
    }

    fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), Fault> {
        self.element(value)
    }

    fn end(self) -> Result<(), Fault> {
        self.close()
    }
}
