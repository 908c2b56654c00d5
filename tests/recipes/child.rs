//! A worker that can be killed: the same test, run again in a process of its own.

use std::process::Stdio;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::process::{Child, Command};

const ORDERS: &str = "IDEM_RECIPE_ORDERS";

/// `test` is a path under `stories`. It must begin by looking for [`orders`].
pub fn spawn(test: &str, orders: impl Serialize) -> Child {
    Command::new(std::env::current_exe().unwrap())
        .args(["--exact", &format!("stories::{test}"), "--nocapture"])
        .env(ORDERS, serde_json::to_string(&orders).unwrap())
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
        .unwrap()
}

/// What [`spawn`] was given, if this is the child.
pub fn orders<T: DeserializeOwned>() -> Option<T> {
    Some(serde_json::from_str(&std::env::var(ORDERS).ok()?).unwrap())
}
