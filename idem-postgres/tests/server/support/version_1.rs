//! Ledgers as release 0.1.0 left them, and processes that open one.

use std::process::{Child, Command, Stdio};

use idem::blocking::block_on;
use idem::store::{MemoryStore, PostgresStore};
use idem::{Ledger, Query};

use super::{Bank, Sql, fresh_name, key, options, shared_server, shared_url, worker};

/// In every hundredth record's result, which makes it a payload.
const PADDING: usize = 3000;

pub struct Version1 {
    pub schema: String,
    pub url: String,
    pub admin: Sql,
    records: usize,
}

impl Version1 {
    /// Settled step calls, each with two entries. Record `n` has the id `3n`.
    pub fn with(records: usize) -> Self {
        let (schema, admin) = (fresh_name(), Sql::connect(&shared_server()));
        let tables =
            include_str!("../../../src/schema-1.sql").replace("idem.", &format!("{schema}."));
        admin.run(&format!(
            "CREATE SCHEMA {schema}; {tables}; UPDATE {schema}.ledger SET version = 1"
        ));
        // The places are stand-ins, which the migration replaces.
        admin.run(&format!(
            r#"INSERT INTO {schema}.records OVERRIDING SYSTEM VALUE
            SELECT 3 * n, n, 4102444800000, key, key || int8send(1), NULL, format(
                '{{"key":"%1$s","version":2,"state":"done","kind":"step","namespace":"default","tool":"charge",'
                '"origin":{{"conversation":"c%2$s","turn":"1","attempt":"874581e7735e","worker":"worker-1"}},'
                '"arguments":{{"shown":{{"cents":%2$s}},"fingerprint":"%1$s"}},"result":"%2$s%3$s",'
                '"created_at":1699997002000,"changed_at":1699997002000,"retention_secs":2592000,'
                '"expires_at":4102444800000,"runs":1,"first_run_at":1699997002000,'
                '"latest_run":{{"token":"752e3b99-ee3c-4ea4-bdf7-94afef53efa1"}},'
                '"succeeded_by":"752e3b99-ee3c-4ea4-bdf7-94afef53efa1","position":1}}',
                encode(key, 'hex'), n, CASE n % 100 WHEN 0 THEN repeat('.', {PADDING}) END)
            FROM generate_series(1, {records}) AS n, sha256(int8send(n)) AS key;
            INSERT INTO {schema}.history OVERRIDING SYSTEM VALUE
            SELECT 5 * n + later, 1699997002000, key, CASE n % 7 WHEN 0 THEN substr(key, 1, 16) END, format(
                '{{"at":1699997002000,"event":"%s","key":"%s","namespace":"default","tool":"charge",'
                '"state":"%s","runs":1,"origin":{{"worker":"請求"}}}}', event, encode(key, 'hex'), state)
            FROM generate_series(1, {records}) AS n, sha256(int8send(n)) AS key,
                (VALUES (0, 'claimed', 'pending'), (1, 'settled', 'done')) AS entry (later, event, state);
            SELECT setval('{schema}.records_id_seq', 3 * {records}), setval('{schema}.history_id_seq', 5 * {records} + 1)"#
        ));
        Self { url: shared_url(&schema), schema, admin, records }
    }

    /// Adds the record of a payment that [`Bank::pay`] would find.
    pub fn add_payment(&self, order: &str) {
        let scratch = Ledger::new(MemoryStore::new(), options()).unwrap();
        let record = Bank::default().pay(&scratch, order).unwrap().receipt.record.unwrap();
        let (id, record) = (scratch.key_id(&key(order)).unwrap(), serde_json::json!(*record));
        let body = serde_json::json!({
            "key": id, "version": 2, "state": "done", "kind": "business", "namespace": "default",
            "tool": "pay", "origin": {}, "arguments": record["arguments"], "result": format!("paid {order}"),
            "created_at": 1, "changed_at": 1, "retention_secs": 60, "expires_at": 4_102_444_800_000_u64,
            "runs": 1, "first_run_at": 1,
        });
        self.run(&format!(
            "INSERT INTO idem.records (stamp, expires_at, key, body) VALUES (1, 4102444800000, '\\x{id}', '{body}')"
        ));
    }

    pub fn qualify(&self, sql: &str) -> String {
        sql.replace("idem.", &format!("{}.", self.schema))
    }

    pub fn run(&self, sql: &str) -> Vec<String> {
        self.admin.run(&self.qualify(sql))
    }

    /// The version, and a hash of every column of every row.
    pub fn contents(&self) -> Vec<String> {
        self.run(
            "SELECT version FROM idem.ledger;
             SELECT md5(string_agg(records::text, '' ORDER BY id)) FROM idem.records;
             SELECT md5(string_agg(history::text, '' ORDER BY id)) FROM idem.history",
        )
    }

    /// Every record that [`Version1::with`] made is in the new form, whole, and under its old id.
    pub fn assert_migrated(&self) {
        let records = self.records;
        let counts = self.run(
            r#"SELECT version FROM idem.ledger;
            SELECT count(*) FROM idem.records WHERE key = sha256(int8send(id / 3)) AND body LIKE '{"format":2,%';
            SELECT count(*) FROM idem.history WHERE key = sha256(int8send(id / 5));
            SELECT count(*) FROM idem.payloads"#,
        );
        assert_eq!(counts, [2, records, 2 * records, records / 100].map(|it| it.to_string()));
        let (ledger, mut query, mut expected) = (worker(&self.url), Query::default(), records);
        (query.tool, query.limit) = (Some("charge".into()), Some(1000));
        while expected > 0 {
            let page = block_on(ledger.records(query.clone())).unwrap();
            assert!(page.damaged.is_empty() && !page.items.is_empty(), "{:?}", page.damaged);
            for record in page.items {
                let padding = ".".repeat(if expected % 100 == 0 { PADDING } else { 0 });
                assert_eq!(record.result().unwrap().as_str(), format!("\"{expected}{padding}\""));
                expected -= 1;
            }
            query.cursor = page.cursor;
        }
    }
}

const URL: &str = "IDEM_TEST_OPENER_URL";

/// A process that opens a ledger and exits: the running test again, which must start with
/// [`Opener::act`].
pub struct Opener(Child);

impl Opener {
    /// Whether this process is an opener, and has done its work.
    pub fn act() -> bool {
        let Ok(url) = std::env::var(URL) else { return false };
        PostgresStore::builder(url).existing().timeout(super::DEADLINE).open().unwrap();
        let status = std::fs::read_to_string("/proc/self/status").unwrap();
        println!("\n{}", status.lines().find(|line| line.starts_with("VmHWM:")).unwrap());
        true
    }

    pub fn start(url: &str) -> Self {
        let test = std::thread::current().name().unwrap().to_owned();
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args([&test, "--exact", "--ignored", "--nocapture"]).env(URL, url);
        Self(command.stdout(Stdio::piped()).spawn().unwrap())
    }

    pub fn has_ended(&mut self) -> bool {
        self.0.try_wait().unwrap().is_some()
    }

    /// Waits for it to succeed, and gives its peak resident memory in KiB.
    pub fn finish(mut self) -> usize {
        let output = std::io::read_to_string(self.0.stdout.take().unwrap()).unwrap();
        assert!(self.0.wait().unwrap().success(), "{output}");
        output.split_once("VmHWM:").unwrap().1.split_whitespace().next().unwrap().parse().unwrap()
    }
}

/// Sends SIGKILL.
impl Drop for Opener {
    fn drop(&mut self) {
        self.0.kill().unwrap();
        self.0.wait().unwrap();
    }
}
