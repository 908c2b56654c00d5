//! Stories that look inside the file: its layout, its damage and its migration.

mod damage;
mod layout;
mod migration;
mod restore;
mod search;
mod support;
mod version_1;
