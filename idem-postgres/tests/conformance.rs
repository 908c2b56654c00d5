//! The store conformance suite, on a real server.

use idem_postgres::PostgresStore;

#[test]
#[ignore = "needs IDEM_TEST_POSTGRES; see scripts/with-postgres"]
fn postgres_conforms() {
    let server = std::env::var("IDEM_TEST_POSTGRES").unwrap();
    idem_core::testing::conformance(|clock| {
        let url = format!("{server}?schema=conformance_{}", fastrand::u64(..));
        move || PostgresStore::builder(&url).clock(clock.clone()).open().unwrap()
    });
}
