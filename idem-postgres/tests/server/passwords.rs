//! No message shows a password, or a piece of one, however the location is mistyped.

use std::error::Error;
use std::net::TcpListener;
use std::path::Path;

use idem::store::PostgresStore;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use crate::support::*;

const PIECES: [&str; 2] = ["hunter", "swordfish"];

fn passwords() -> [String; 12] {
    ["", "@", "/", "?", "#", "%", "%zz", ":", "&", " ", "://", "&x"]
        .map(|mark| PIECES.join(mark) + "=1")
}

#[track_caller]
fn assert_discreet(text: &str) {
    assert!(!PIECES.iter().any(|piece| text.contains(piece)), "{text}");
}

#[track_caller]
fn assert_fails_discreetly(location: &str) {
    let error = idem::open(location).expect_err(location);
    for cause in std::iter::successors(Some(&error as &dyn Error), |cause| (*cause).source()) {
        assert_discreet(&format!("{cause} {cause:?} {cause:#?}"));
    }
    assert_discreet(&format!("{:?}", PostgresStore::builder(location)));
    assert!(!Path::new(location).exists());
}

/// The right and the wrong places for a password in a URL of `server`, a host and a port.
fn assert_every_url_fails_discreetly(server: &str) {
    // However a URL is misread, these keep the connection on the test's own port.
    let pinned = format!("hostaddr={}", server.replace(':', "&port="));
    for password in passwords() {
        for url in [
            format!("postgres://app:{password}@{server}/postgres"),
            format!("postgres://{server}/postgres?user=app&password={password}"),
            format!("postgres://app:{password}@{server}/postgres?no_such_parameter=1"),
            format!("postgres://app:{password}@/postgres?{pinned}"),
            format!("postgres://app@{server}/postgres&password={password}"),
            format!("postgres://app@{server}/postgres password={password}"),
            format!("postgres://{server}/postgres?user=app;password={password}"),
        ] {
            assert_fails_discreetly(&url);
        }
    }
}

#[test]
fn a_server_that_hangs_up_or_a_bad_url_shows_no_password() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let server = listener.local_addr().unwrap().to_string();
    std::thread::spawn(move || listener.incoming().for_each(drop));
    assert_every_url_fails_discreetly(&server);
}

#[test]
#[ignore = "needs scripts/with-postgres"]
fn a_refused_login_shows_no_password() {
    assert_every_url_fails_discreetly(shared_server().split(['@', '/']).nth(3).unwrap());
}

#[test]
fn a_connection_string_is_neither_shown_nor_taken_for_a_file() {
    for password in passwords() {
        for location in [
            format!("host=db.test user=app password={password} dbname=shop"),
            format!("password = '{password}' host = db.test"),
            format!("Server=db.test;User Id=app;Password={password}"),
            format!("postgres:/app:{password}@db.test/shop"),
            format!("postgres:app:{password}@db.test"),
            format!("app:{password}@db.test"),
            format!("postgresql+psycopg://app:{password}@db.test/shop"),
            format!("jdbc:postgresql://db.test/shop?password={password}"),
            format!("DATABASE_URL=postgres://app:{password}@db.test/shop"),
        ] {
            assert_fails_discreetly(&location);
        }
    }
    assert_fails_discreetly("host=db.test dbname=shop");

    let folder = tempfile::tempdir().unwrap();
    idem::open(folder.path().join("host=a user:b@c.db")).unwrap();
}

#[test]
#[ignore = "needs scripts/with-postgres"]
fn any_password_logs_in_once_it_is_percent_encoded() {
    let (admin, role, url) =
        (Sql::connect(&shared_server()), fresh_name(), shared_url(&fresh_name()));
    let password = PIECES.join("@/?#%&: =");
    admin.run(&format!("CREATE ROLE {role} LOGIN SUPERUSER PASSWORD '{password}'"));
    let encoded = utf8_percent_encode(&password, NON_ALPHANUMERIC);
    for url in [
        as_user(&url, &format!("{role}:{encoded}")),
        format!("{}&password={encoded}", as_user(&url, &role)),
    ] {
        assert_discreet(&format!(
            "{:?} {:?}",
            PostgresStore::open(&url).unwrap(),
            idem::open(&url).unwrap()
        ));
    }
}
