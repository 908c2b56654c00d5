//! Through PgBouncer in transaction mode, where each statement may get another session.

use std::process::{Child, Stdio};
use std::thread;

use crate::support::*;

struct Bouncer {
    url: String,
    process: Child,
    _cluster: Cluster,
}

impl Bouncer {
    fn start() -> Self {
        let (cluster, port) = (Cluster::started(""), free_port());
        cluster.write("users", r#""postgres" """#);
        // Fewer sessions than clients, and each wiped after every transaction.
        let settings = format!(
            "[databases]\npostgres = host=127.0.0.1 port={}\n\
             [pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n\
             auth_type = trust\nauth_file = users\nmax_client_conn = 200\n\
             pool_mode = transaction\ndefault_pool_size = 3\nserver_reset_query_always = 1\n",
            cluster.port
        );
        cluster.write("pgbouncer.ini", &settings);
        let mut command = cluster.command("/usr/sbin/pgbouncer");
        let process = command.arg("pgbouncer.ini").stderr(Stdio::null()).spawn().unwrap();
        let url = format!("postgres://postgres@127.0.0.1:{port}/postgres");
        let mut bouncer = Self { url, process, _cluster: cluster };
        until(|| {
            assert!(bouncer.process.try_wait().unwrap().is_none(), "is pgbouncer installed?");
            Sql::try_connect(&bouncer.url).is_ok()
        });
        bouncer
    }
}

impl Drop for Bouncer {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

#[test]
#[ignore = "needs scripts/with-postgres and pgbouncer"]
fn the_store_conforms() {
    assert_conforms(&Bouncer::start().url);
}

#[test]
#[ignore = "needs scripts/with-postgres and pgbouncer"]
fn workers_that_start_together_and_race_pay_each_order_once() {
    let (bouncer, bank) = (Bouncer::start(), Bank::default());
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                let (ledger, bank) = (&worker(&bouncer.url), &bank);
                thread::scope(|scope| {
                    for caller in 0..8 {
                        scope.spawn(move || {
                            for order in 0..20 {
                                bank.pay(ledger, &format!("{caller}-{order}")).unwrap();
                            }
                        });
                    }
                });
            });
        }
    });
    bank.assert_each_paid_once(8 * 20);
}
