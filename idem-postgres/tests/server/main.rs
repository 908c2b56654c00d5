//! The store against real servers. Run it with
//! `scripts/with-postgres cargo test --workspace --test server -- --ignored postgres`.

#![cfg(target_os = "linux")]

mod million;
mod support;

// Every test that needs a server has `postgres` in its name, which is how CI selects them.
#[path = "."]
mod postgres {
    mod calls;
    mod crashes;
    mod cuts;
    mod damage;
    mod migration;
    mod passwords;
    mod payloads;
    mod pgbouncer;
    mod schemas;
    mod search;
    mod tls;
}
