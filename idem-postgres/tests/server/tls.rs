//! Every `sslmode`, against certificates made for the test.

use idem::store::{PostgresStore, StoreError, StoreErrorKind::Misconfigured};

use crate::support::*;

const NEW_CERTIFICATE: &str =
    "req -x509 -nodes -days 2 -newkey ec -pkeyopt ec_paramgen_curve:P-256";

/// A server named `db.test`, and a role `worker` that must show a certificate.
fn server_with_tls() -> Cluster {
    let mut cluster = Cluster::create();
    for ca in ["ca", "other-ca"] {
        cluster
            .openssl(&format!("{NEW_CERTIFICATE} -subj /CN={ca} -keyout {ca}.key -out {ca}.crt"));
    }
    for (file, name, ca) in
        [("db", "db.test", "ca"), ("worker", "worker", "ca"), ("stranger", "worker", "other-ca")]
    {
        cluster.openssl(&format!(
            "{NEW_CERTIFICATE} -subj /CN={name} -keyout {file}.key -out {file}.crt -CA {ca}.crt -CAkey {ca}.key
             -addext subjectAltName=DNS:{name} -addext basicConstraints=CA:FALSE"
        ));
    }
    cluster.configure("ssl = on\nssl_cert_file = '../db.crt'\nssl_key_file = '../db.key'\nssl_ca_file = '../ca.crt'");
    cluster.write(
        "data/pg_hba.conf",
        "hostssl all worker 127.0.0.1/32 cert\nhost all postgres 127.0.0.1/32 trust\nlocal all postgres trust\n",
    );
    cluster.start();
    Sql::connect(&cluster.url()).run("CREATE ROLE worker LOGIN SUPERUSER");
    cluster
}

/// Opens a store, and returns whether the server says that its connection is encrypted.
/// `@/` in `query` stands for the cluster's folder. With `hostaddr`, no name is looked up.
fn connect(cluster: &Cluster, user_and_host: &str, query: &str) -> Result<bool, StoreError> {
    let (name, port) = (fresh_name(), cluster.port);
    let query = query.replace("@/", cluster.path("").to_str().unwrap());
    let url = format!(
        "postgres://{user_and_host}:{port}/postgres?hostaddr=127.0.0.1&application_name={name}&{query}"
    );
    let _store = PostgresStore::builder(url).timeout(DEADLINE).open()?;
    let sql = format!(
        "SELECT ssl FROM pg_stat_ssl JOIN pg_stat_activity USING (pid) WHERE application_name = '{name}'"
    );
    Ok(Sql::connect(&cluster.url()).run(&sql)[0] == "t")
}

#[test]
#[ignore = "needs scripts/with-postgres and openssl"]
fn each_mode_checks_what_it_promises() {
    let cluster = server_with_tls();
    let (clear, encrypted) = (Ok(false), Ok(true));
    let (unknown, misnamed) = (Err("UnknownIssuer"), Err("not valid for name"));
    let cases = [
        ("postgres@db.test", "sslrootcert=@/ca.crt"),
        ("postgres@db.test", "sslrootcert=@/other-ca.crt"),
        ("postgres@other.test", "sslrootcert=@/ca.crt"),
        ("postgres@db.test", ""),
    ];
    for (mode, expected) in [
        ("disable", [clear; 4]),
        ("allow", [encrypted; 4]),
        ("prefer", [encrypted; 4]),
        ("require", [encrypted, unknown, encrypted, encrypted]),
        ("verify-ca", [encrypted, unknown, encrypted, Err("needs `sslrootcert`")]),
        ("verify-full", [encrypted, unknown, misnamed, unknown]),
    ] {
        for ((host, roots), expected) in cases.into_iter().zip(expected) {
            println!("sslmode={mode} {host} {roots}");
            let found = connect(&cluster, host, &format!("sslmode={mode}&{roots}"));
            match expected {
                Ok(is_encrypted) => assert_eq!(found.unwrap(), is_encrypted),
                Err(phrase) => assert_refused(found, Misconfigured, phrase),
            }
        }
    }

    let with = |query| connect(&cluster, "postgres@db.test", query);
    assert!(with("").unwrap());
    assert_refused(with("sslrootcert=system"), Misconfigured, "UnknownIssuer");
    assert_refused(with("sslrootcert=system&sslmode=require"), Misconfigured, "verify-full");
    assert_refused(with("sslmode=verify-full&sslrootcert=@/none.crt"), Misconfigured, "none.crt");
    assert_refused(with("sslmode=verify_full"), Misconfigured, "`sslmode` must be");
}

#[test]
#[ignore = "needs scripts/with-postgres and openssl"]
fn a_client_certificate_logs_in_only_if_the_server_trusts_its_issuer() {
    let cluster = server_with_tls();
    let with = |identity: &str| {
        connect(
            &cluster,
            "worker@db.test",
            &format!("sslmode=verify-full&sslrootcert=@/ca.crt&{identity}"),
        )
    };
    assert!(with("sslcert=@/worker.crt&sslkey=@/worker.key").unwrap());
    assert_refused(with(""), Misconfigured, "client certificate");
    assert_refused(with("sslcert=@/worker.crt"), Misconfigured, "set both");
    assert_refused(
        with("sslcert=@/worker.crt&sslkey=@/stranger.key"),
        Misconfigured,
        "certificates",
    );
    // The server's alert races its reset of the connection, so the cause may be either.
    with("sslcert=@/stranger.crt&sslkey=@/stranger.key").unwrap_err();
}

#[test]
#[ignore = "needs scripts/with-postgres and openssl"]
fn a_server_without_tls_is_used_only_by_the_modes_that_allow_it() {
    let cluster = Cluster::started("");
    cluster.openssl(&format!("{NEW_CERTIFICATE} -subj /CN=ca -keyout ca.key -out ca.crt"));
    let with = |mode| {
        connect(&cluster, "postgres@db.test", &format!("sslmode={mode}&sslrootcert=@/ca.crt"))
    };
    for mode in ["disable", "allow", "prefer"] {
        assert!(!with(mode).unwrap());
    }
    for mode in ["require", "verify-ca", "verify-full"] {
        assert_refused(with(mode), Misconfigured, "does not support TLS");
    }

    let socket = format!(
        "postgres://postgres@/postgres?host={}&port={}",
        cluster.path("").display(),
        cluster.port
    );
    assert!(!Bank::default().pay(&worker(&socket), "O1").unwrap().replayed);
}
