//! The proxy, on a hosted ledger.

use crate::served::{Served, token};
use crate::support::{BRIDGE, Folder, assert_failure, charge};

#[test]
fn a_rerun_replays_from_the_hosted_ledger_and_nothing_is_written_without_it() {
    let folder = Folder::new();
    let token = token(&folder.path("."), "agent");
    let mut server = Served::start(&folder.path("."), &[]);
    let url = server.url();
    let proxy = || {
        let mut command = folder.idem(&["mcp", "--conversation", "c", "--turn", "t"]);
        folder.bridge(command.env("IDEM_LEDGER", &url).env("IDEM_TOKEN", &token), BRIDGE).listed()
    };
    let mut first = proxy();
    server.kill_and_restart(|| {
        first.client.say(charge(1));
        assert_failure(&first.client.hear(), 1);
        first.is_quiet();
    });
    first.charge_runs(2, "ch_1");
    first.end();
    proxy().charge_replays(1, "ch_1");
}
