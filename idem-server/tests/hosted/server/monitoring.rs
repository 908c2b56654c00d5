use std::time::Duration;

use idem_core::Options;
use idem_server::Role;
use metrics_exporter_prometheus::PrometheusBuilder;

use super::*;

async fn scrape(hosted: &Hosted, token: &str) -> String {
    get(hosted, token, "/metrics").send().await.unwrap().text().await.unwrap()
}

#[tokio::test]
async fn metrics_count_each_event_once_however_often_they_are_read() {
    let hosted = Hosted::start().await;
    let token = hosted.token("acme", Role::Agent).await;
    for (lost, order) in [(1, "order-1"), (2, "order-2")] {
        lose(&hosted.ledger("acme"), "refund", order).await;
        let text = scrape(&hosted, &token).await;
        let has = |line: String| assert!(text.lines().any(|found| found == line), "{line}\n{text}");
        has(format!(
            r#"idem_events_total{{idem_namespace="acme",tool="refund",event="claimed"}} {lost}"#
        ));
        has(format!(r#"idem_unknown_records{{idem_namespace="acme"}} {lost}"#));
        for first_scrape in [r#"status="200"} 1"#, r#"le="+Inf"} 1"#] {
            let series = format!(r#"route="/metrics",{first_scrape}"#);
            assert_eq!(text.contains(&series), lost == 2, "{text}");
        }
    }
}

/// One alert rule reads a gauge from either.
#[tokio::test]
async fn a_server_and_an_embedded_ledger_name_their_gauges_alike() {
    fn gauges(text: &str) -> Vec<String> {
        let mut gauges: Vec<_> =
            text.lines().filter(|line| line.ends_with(" gauge")).map(str::to_owned).collect();
        gauges.sort();
        gauges
    }
    let hosted = Hosted::start().await;
    let served = gauges(&scrape(&hosted, &hosted.token("acme", Role::Agent).await).await);
    assert_eq!(served.len(), 2);

    let embedded = PrometheusBuilder::new().install_recorder().unwrap();
    let often = Duration::from_millis(10);
    let _open = Ledger::new(MemoryStore::new(), Options::new().gauges_every(Some(often))).unwrap();
    while gauges(&embedded.render()).len() < served.len() {
        tokio::time::sleep(often).await;
    }
    assert_eq!(gauges(&embedded.render()), served);
}
