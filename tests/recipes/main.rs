//! The code of `docs/recipes.md`, against fake services that keep the real ones' documented rules.

mod page {
    pub mod charge;
    pub mod http;
    pub mod mail;
    pub mod row;
    pub mod text;
    pub mod ticket;
}

mod fakes {
    pub mod gateway;
    pub mod keys;
    pub mod resend;
    pub mod server;
    pub mod stripe;
    pub mod tracker;
}

mod stories {
    mod charge;
    mod mail;
    mod row;
    mod text;
    mod ticket;
}

mod child;
mod verbatim;
mod world;
