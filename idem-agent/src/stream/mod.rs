//! The stream boundary.
