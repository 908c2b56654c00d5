//! The #[idempotent] attribute and derive(Args) of idem.
