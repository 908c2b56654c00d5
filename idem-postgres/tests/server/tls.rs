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

/// Made as the Postgres manual shows. Each is checked against what psql does with it.
#[test]
#[ignore = "needs scripts/with-postgres and openssl"]
fn a_self_signed_or_version_1_certificate_is_taken_wherever_psql_takes_it() {
    let request = "req -new -nodes -newkey rsa:2048 -subj /CN=db.test -keyout db.key -out db.csr";
    let kinds = [
        ("db", vec!["req -new -x509 -days 2 -nodes -subj /CN=db.test -keyout db.key -out db.crt"]),
        ("db", vec![request, "x509 -req -days 2 -in db.csr -signkey db.key -out db.crt"]),
        ("ca", vec![request, "x509 -req -days 2 -in db.csr -CA ca.crt -CAkey ca.key -out db.crt"]),
    ];
    for (root, commands) in kinds {
        let mut cluster = Cluster::create();
        // The impostor has the name of the real root.
        for (file, name) in
            [("ca", "ca"), ("impostor", if root == "ca" { "ca" } else { "db.test" })]
        {
            cluster.openssl(&format!(
                "{NEW_CERTIFICATE} -subj /CN={name} -keyout {file}.key -out {file}.crt"
            ));
        }
        commands.iter().for_each(|command| cluster.openssl(command));
        cluster.configure("ssl = on\nssl_cert_file = '../db.crt'\nssl_key_file = '../db.key'");
        cluster.start();
        for (host, query, is_taken) in [
            ("db.test", "sslmode=require".to_owned(), true),
            ("db.test", "sslmode=require&ssl_max_protocol_version=TLSv1.2".to_owned(), true),
            ("other.test", format!("sslmode=verify-ca&sslrootcert=@/{root}.crt"), true),
            ("db.test", format!("sslmode=verify-full&sslrootcert=@/{root}.crt"), true),
            ("other.test", format!("sslmode=verify-full&sslrootcert=@/{root}.crt"), false),
            ("db.test", "sslmode=verify-ca&sslrootcert=@/impostor.crt".to_owned(), false),
            ("db.test", "sslmode=verify-full".to_owned(), false),
        ] {
            let found = connect(&cluster, &format!("postgres@{host}"), &query);
            let url = format!(
                "postgres://postgres@{host}:{}/postgres?hostaddr=127.0.0.1&{query}",
                cluster.port
            );
            let psql = cluster
                .command("psql")
                .env("HOME", cluster.path(""))
                .args([&url.replace("@/", ""), "-c", ""])
                .output()
                .unwrap();
            assert_eq!(
                [found.is_ok(), psql.status.success()],
                [is_taken; 2],
                "{commands:?} {host} {query}: {found:?} {psql:?}"
            );
        }
    }
}

#[test]
#[ignore = "needs scripts/with-postgres and openssl"]
fn the_strings_of_managed_services_connect_as_they_do_in_psql() {
    let cluster = server_with_tls();
    Sql::connect(&cluster.url()).run("CREATE DATABASE \"shop 'eu'\"");
    let port = cluster.port;
    let url = format!("postgresql://postgres@127.0.0.1:{port}/postgres");
    for string in [
        format!(
            "{url}?sslmode=require&channel_binding=prefer&options=-c%20statement_timeout%3D5000"
        ),
        format!(
            "{url}?ssl=true&connect_timeout=10&client_encoding=utf8&fallback_application_name=me@shop"
        ),
        format!(
            "{url}?sslmode=require&gssencmode=disable&sslcompression=0&sslsni=1&ssl_min_protocol_version=TLSv1.2"
        ),
        format!(
            "{url}?keepalives=1&keepalives_idle=30&keepalives_interval=10&keepalives_count=5&tcp_user_timeout=9000"
        ),
        format!("{url}?target_session_attrs=primary&krbsrvname=postgres&sslrootcert=&password="),
        format!("postgres://postgres@127.0.0.1:1,127.0.0.1:{port}/postgres"),
        format!(
            "host=127.0.0.1 port = {port} dbname='shop \\'eu\\'' user=postgres sslmode=require"
        ),
        format!("hostaddr=127.0.0.1 port={port} user=postgres sslmode=require"),
        format!("host={} port={port} user=postgres sslmode=require", cluster.path("").display()),
    ] {
        assert!(
            cluster
                .command("psql")
                .env("HOME", cluster.path(""))
                .args([&string, "-c", ""])
                .status()
                .unwrap()
                .success(),
            "{string}"
        );
        let ledger = idem::open(&string).unwrap_or_else(|error| panic!("{string}: {error}"));
        Bank::default().pay(&ledger, &fresh_name()).unwrap();
    }
    for (parameter, phrase) in [
        ("gssencmode=require", "`gssencmode`"),
        ("sslcrl=revoked.crl", "`sslcrl`"),
        ("pgbouncer=true", "pgbouncer"),
    ] {
        assert_refused(PostgresStore::open(format!("{url}?{parameter}")), Misconfigured, phrase);
    }
}
