//! Each misuse of the macros is a compile error, on the right token, that says what to write.
//!
//! After a deliberate change of wording, run this with `TRYBUILD=overwrite` and read the diff.

#[test]
fn misuse_does_not_compile() {
    trybuild::TestCases::new().compile_fail("tests/ui/*.rs");
}
