//! The store against real servers. Run it with
//! `scripts/with-postgres cargo test -p idem-postgres -- --include-ignored`.

#![cfg(target_os = "linux")]

mod support;

// Every test that needs a server has `postgres` in its name, which is how CI selects them.
#[path = "."]
mod postgres {
    mod calls;
    mod crashes;
    mod cuts;
    mod passwords;
    mod pgbouncer;
    mod schemas;
    mod tls;
}
