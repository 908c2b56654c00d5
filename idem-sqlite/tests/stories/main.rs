//! Stories that look inside the file: its layout, its damage, its migration and its syncs.

mod damage;
mod layout;
mod migration;
#[cfg(all(target_os = "linux", target_pointer_width = "64"))]
mod power;
mod restore;
mod search;
mod support;
mod version_1;
