//! Spans, events and metrics, as a log and a Prometheus scrape show them.
//!
//! The subscriber and the recorder are the process's, so each test has tool names of its own, and
//! only one turns the gauges on.

use std::fs;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use idem::agent::{Tool, ToolCall, Toolbox};
use idem::blocking::block_on;
use idem::store::{Command, MemoryStore, Reply, Store, StoreError, StoreErrorKind, StoreFuture};
use idem::{Class, Entry, HistoryQuery, Key, Ledger, Options, Page, Query, Record, Resolution};
use idem_core::testing::TestClock;
use idem_server::{Config, Role, Server, Tokens};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use serde_json::{Value, json};
use tempfile::NamedTempFile;
use tracing_subscriber::fmt::format::FmtSpan;

const HOUR: Duration = Duration::from_hours(1);
const OFTEN: Option<Duration> = Some(Duration::from_millis(10));

static CAPTURED: LazyLock<(PrometheusHandle, NamedTempFile)> = LazyLock::new(|| {
    let log = NamedTempFile::new().unwrap();
    let file = fs::File::options().append(true).open(&log).unwrap();
    let plain = tracing_subscriber::fmt().with_ansi(false);
    plain.with_span_events(FmtSpan::CLOSE).with_writer(file).init();
    (PrometheusBuilder::new().install_recorder().unwrap(), log)
});

fn scrape() -> String {
    CAPTURED.0.render()
}

fn value(series: &str) -> Option<f64> {
    scrape().lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok())
}

fn calls(tool: &str, outcome: &str) -> Option<f64> {
    value(&format!(r#"idem_calls_total{{tool="{tool}",outcome="{outcome}"}}"#))
}

fn open(store: impl Store, gauges_every: Option<Duration>) -> Ledger {
    LazyLock::force(&CAPTURED);
    let options = Options::new().lease(HOUR).wait(Duration::ZERO).gauges_every(gauges_every);
    Ledger::new(store, options).unwrap()
}

fn ledger() -> Ledger {
    open(MemoryStore::new(), None)
}

fn succeed(ledger: &Ledger, key: Key) -> Result<idem::Returned<u8>> {
    ledger.call(key).run_blocking(|| Ok(1))
}

fn fail(ledger: &Ledger, key: Key, class: Class) {
    let call = ledger.call::<u8, _>(key).classify(move |_| class.clone());
    assert!(call.run_blocking(|| -> Result<_> { bail!("no reply") }).is_err());
}

#[track_caller]
fn until(has_happened: impl Fn() -> bool) {
    let started = Instant::now();
    while !has_happened() {
        assert!(started.elapsed() < Duration::from_secs(60), "it hung at\n{}", scrape());
        std::thread::sleep(Duration::from_millis(5));
    }
}

#[test]
fn each_call_has_a_span_and_each_duplicate_an_event_with_no_arguments() -> Result<()> {
    const GEN_AI: &str = r#"otel.name=execute_tool traced gen_ai.operation.name="execute_tool" gen_ai.tool.name="traced" gen_ai.tool.call.id="call_1" gen_ai.conversation.id="conversation-42""#;
    let (ledger, key) = (ledger(), Key::step("traced", "an argument's value")?);
    let attempt = || {
        let step = ledger.turn("conversation-42", "message-7")?.step();
        step.call_blocking("call_1", || succeed(&ledger, key.clone()))
    };
    let id = attempt()?.receipt.key;
    attempt()?;

    let log = fs::read_to_string(&CAPTURED.1)?;
    let lines: Vec<_> = log.lines().filter(|line| line.contains("traced")).collect();
    let expected = [("ran", "close"), ("replayed", "duplicate suppressed"), ("replayed", "close")];
    assert_eq!(lines.len(), expected.len(), "{log}");
    for (line, (outcome, message)) in lines.iter().zip(expected) {
        let span = format!(
            r#"idem.call{{tool="traced" key={id} conversation="conversation-42" turn="message-7" {GEN_AI} outcome="{outcome}"}}: idem: {message}"#
        );
        assert!(line.contains(&span), "{line}");
    }
    assert!(!log.contains("an argument's value"));
    Ok(())
}

#[test]
fn a_call_with_no_value_is_an_error_to_opentelemetry() -> Result<()> {
    fail(&ledger(), Key::business("erring", "O7")?, Class::Unknown);
    let log = fs::read_to_string(&CAPTURED.1)?;
    let span = log.lines().find(|line| line.contains("erring")).unwrap();
    assert!(span.contains(r#"error.type="errored" otel.status_code="error""#), "{span}");
    Ok(())
}

#[tokio::test]
async fn the_server_puts_a_call_in_the_trace_that_its_request_names_if_that_is_well_formed()
-> Result<()> {
    LazyLock::force(&CAPTURED);
    let store = Arc::new(MemoryStore::new());
    let (token, _) = Tokens::new(store.clone())?.create("acme", Role::Agent, None).await?;
    let mut config = Config::default();
    config.options = Options::new().gauges_every(None);
    let listener = std::net::TcpListener::bind("127.0.0.1:0")?;
    let url = format!("http://{}/v1/calls", listener.local_addr()?);
    tokio::spawn(Server::new(store, config)?.serve(listener, std::future::pending()));

    let (trace, parent) = ("4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7");
    let headers = [
        (format!("00-{trace}-{parent}-01"), true),
        (format!("01-{trace}-{parent}-01-more"), true),
        (format!("00-{trace}-{parent}-01-more"), false),
        (format!("ff-{trace}-{parent}-01"), false),
        (format!("00-{trace}-{:016}-01", 0), false),
        (format!("00-{}-{parent}-01", trace.to_uppercase()), false),
    ];
    for (number, (header, is_valid)) in headers.into_iter().enumerate() {
        let tool = format!("in-a-trace-{number}");
        let claim = "c1a1c1a1-0000-4000-8000-000000000001";
        let call = json!({"claim": claim, "tool": tool, "arguments": {}, "business_key": 7});
        let request = reqwest::Client::builder().no_proxy().build()?.post(&url).json(&call);
        request
            .bearer_auth(&token)
            .header("traceparent", &header)
            .send()
            .await?
            .error_for_status()?;
        let log = fs::read_to_string(&CAPTURED.1)?;
        let span = log.lines().find(|line| line.contains(&tool)).unwrap();
        let within =
            format!(r#"idem.request{{trace_id="{trace}" parent_id="{parent}"}}:idem.call"#);
        assert_eq!(
            (span.contains(&within), span.contains("idem.request")),
            (is_valid, is_valid),
            "{header}"
        );
    }
    Ok(())
}

#[test]
fn calls_are_counted_and_timed_by_tool_and_outcome() -> Result<()> {
    let (ledger, key) = (ledger(), Key::business("timed", "O7")?);
    ledger.call(key.clone()).run_blocking(|| {
        std::thread::sleep(Duration::from_millis(20));
        anyhow::Ok(1)
    })?;
    succeed(&ledger, key.clone())?;
    succeed(&ledger, key)?;

    assert_eq!((calls("timed", "ran"), calls("timed", "replayed")), (Some(1.0), Some(2.0)));
    let duration = |part, outcome| {
        value(&format!(r#"idem_call_duration_seconds_{part}{{tool="timed",outcome="{outcome}"}}"#))
    };
    assert!(duration("sum", "ran") >= Some(0.02));
    assert_eq!(duration("count", "replayed"), Some(2.0));
    Ok(())
}

#[test]
fn parts_share_one_label_whatever_their_own_are() -> Result<()> {
    let part = |label| idem::call(Key::part(label).unwrap());
    ledger().call(Key::business("parent", "O7")?).run_blocking(|| {
        part("parcel-1").run_blocking(|| anyhow::Ok(()))?;
        part("parcel-2").run_blocking(|| part("parcel-3").run_blocking(|| Ok(())).map(drop))?;
        assert!(part("parcel-1").run_blocking(|| anyhow::Ok(())).is_err());
        anyhow::Ok(())
    })?;
    assert_eq!((calls("parent/*", "ran"), calls("parent/*", "refused")), (Some(3.0), Some(1.0)));
    assert!(!scrape().contains("parcel"));
    Ok(())
}

#[test]
fn calls_with_no_key_are_counted_but_never_under_a_name_that_a_model_made_up() -> Result<()> {
    let ledger = ledger();
    assert!(succeed(&ledger, Key::step("turnless", ())?).is_err());
    assert_eq!(calls("turnless", "refused"), Some(1.0));

    #[idem::idempotent]
    fn blank_key(#[idem(key)] order: &str) -> Result<()> {
        bail!("it ran for {order:?}")
    }
    assert!(ledger.scope_blocking(|| blank_key("")).is_err());

    let tool = Tool::write("registered", async |_: Value| anyhow::Ok(()));
    let asked = ["registered", "imagined"].map(|name| ToolCall::new(name, name, json!([])));
    let step = ledger.turn("conversation-42", "message-7")?.step();
    Toolbox::new(&ledger).register(tool)?.dispatch_blocking(&step, &asked);
    assert_eq!(calls("registered", "refused"), Some(1.0));
    assert_eq!(calls("(unknown)", "refused"), Some(2.0));
    assert!(!scrape().contains("imagined"));
    Ok(())
}

/// A store that lists nothing to this ledger.
#[derive(Default)]
struct Denying(AtomicUsize);

impl Store for Denying {
    fn apply(&self, _: Command) -> StoreFuture<Reply> {
        unreachable!()
    }

    fn records(&self, _: Query) -> StoreFuture<Page<Arc<Record>>> {
        self.0.fetch_add(1, Ordering::SeqCst);
        Box::pin(async { Err(StoreError::new(StoreErrorKind::Denied, "not for a tenant")) })
    }

    fn history(&self, _: HistoryQuery) -> StoreFuture<Page<Entry>> {
        unreachable!()
    }
}

/// One story, since the rules need the gauges, and the gauges sum up every ledger of the process.
#[test]
fn the_gauges_follow_doubt_and_the_alert_rules_use_what_is_emitted() -> Result<()> {
    let (clock, denying) = (TestClock::new(), Arc::new(Denying::default()));
    let _tenant = open(Arc::clone(&denying), OFTEN);
    let store = Arc::new(MemoryStore::with_clock(clock.clone()));
    let (worker, _watcher) = (open(Arc::clone(&store), None), open(Arc::clone(&store), OFTEN));
    let shows = |in_doubt: u32, oldest: Duration| {
        until(|| {
            value("idem_unknown_records") == Some(in_doubt.into())
                && value("idem_oldest_unknown_seconds") == Some(oldest.as_secs_f64())
        });
    };
    shows(0, Duration::ZERO);

    let key = Key::business("lapsing", "O7")?;
    worker.call(key.clone()).safe_to_repeat().run_blocking(|| {
        clock.advance(3 * HOUR);
        shows(1, 2 * HOUR);
        let resend = worker.call(key).safe_to_repeat().run_blocking(|| {
            clock.advance(HOUR / 2);
            shows(1, 5 * HOUR / 2);
            anyhow::Ok(())
        });
        resend.map(drop)
    })?;
    shows(0, Duration::ZERO);
    assert_eq!(value(r#"idem_warnings_total{kind="duplicate"}"#), Some(1.0));

    // More than a page, in another namespace, and then one in another ledger.
    for order in 0..1001 {
        fail(&worker.namespace("acme")?, Key::business("doubtful", order)?, Class::Unknown);
    }
    clock.advance(HOUR);
    let other = open(MemoryStore::with_clock(clock.clone()), OFTEN);
    fail(&other, Key::business("doubtful", 0)?, Class::Unknown);
    shows(1002, HOUR);
    drop(other);
    shows(1001, HOUR);
    assert_eq!(denying.0.load(Ordering::SeqCst), 1, "a store that said no is not asked again");

    suppress_in_every_way(&worker)?;
    worker.flush_blocking();
    assert_rules_match(&(scrape() + &scrape_a_server_on(store)?));
    Ok(())
}

/// The rules read a server's metrics as well as a program's.
#[tokio::main(flavor = "current_thread")]
async fn scrape_a_server_on(store: Arc<MemoryStore>) -> Result<String> {
    let (token, _) = Tokens::new(store.clone())?.create("default", Role::Operator, None).await?;
    let listener = std::net::TcpListener::bind("127.0.0.1:0")?;
    let url = format!("http://{}/metrics", listener.local_addr()?);
    tokio::spawn(Server::new(store, Config::default())?.serve(listener, std::future::pending()));
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build()?;
    Ok(client.get(url).bearer_auth(token).send().await?.error_for_status()?.text().await?)
}

fn suppress_in_every_way(ledger: &Ledger) -> Result<()> {
    let key = |order: &str| Key::business("suppressed", order).unwrap();
    let refuse = |key| assert!(succeed(ledger, key).is_err());
    ledger.call(key("done")).run_blocking(|| {
        refuse(key("done"));
        anyhow::Ok(1)
    })?;
    succeed(ledger, key("done"))?;
    refuse(key("done").with_args(1)?);
    for (order, class) in [("failed", Class::Failed), ("unknown", Class::Unknown)] {
        fail(ledger, key(order), class);
        refuse(key(order));
    }
    ledger.turn("conversation-41", "message-7")?.step().scope_blocking(|| {
        fail(ledger, key("rejected"), Class::Rejected);
        refuse(key("rejected"));
    });
    let import = key("partly").with_args(serde_json::json!({ "cents": 3 }))?;
    fail(ledger, import.clone(), Class::Unknown);
    let record = block_on(ledger.record(ledger.key_id(&import)?))?.unwrap();
    block_on(ledger.resolve(
        &record,
        Resolution::Partly(idem::Partial::new(1, serde_json::json!({ "cents": 2 }))?),
        "on-call",
        "half landed",
    ))?;
    refuse(import);
    ledger
        .call(Key::business("cancel", "done")?)
        .undoes("suppressed")
        .run_blocking(|| anyhow::Ok(1))?;
    refuse(key("done"));
    let record = block_on(ledger.record(ledger.key_id(&key("unknown"))?))?.unwrap();
    block_on(ledger.resolve(&record, Resolution::Done(None), "on-call", "it landed"))?;
    refuse(key("unknown"));
    for wording in ["first", "second"] {
        let step = ledger.turn("conversation-42", "message-7")?.step();
        let call = step.scope_blocking(|| succeed(ledger, Key::step("suppressed", wording)?));
        assert_eq!(call.is_ok(), wording == "first");
    }
    Ok(())
}

/// Checks each metric that the rules name, each label that they select and each that they group by.
fn assert_rules_match(scrape: &str) {
    let rules = include_str!("../ops/alerts.yml");
    let is_emitted = |metric: &str, label: &str| {
        let of_metric = |line: &&str| line.split(['{', ' ']).next() == Some(metric);
        scrape.lines().filter(of_metric).any(|line| line.contains(label))
    };
    let mut selectors = 0;
    for line in rules.lines() {
        let grouped_by = line.split_once("by (").and_then(|(_, rest)| rest.split_once(')'));
        for (at, _) in line.match_indices("idem_") {
            let end = line[at..].find(|c: char| !c.is_ascii_lowercase() && c != '_');
            let (metric, rest) = line[at..].split_at(end.unwrap_or(line.len() - at));
            // A label, and the names of the file's own recording rules.
            if metric == "idem_namespace" || line[..at].ends_with(':') {
                continue;
            }
            assert!(is_emitted(metric, ""), "{metric} is not in\n{scrape}");

            let groups = grouped_by.iter().flat_map(|(labels, _)| labels.split(", "));
            // Prometheus adds `job`.
            let mut labels: Vec<_> =
                groups.filter(|label| *label != "job").map(|label| format!("{label}=")).collect();
            let matchers = rest.strip_prefix('{').and_then(|rest| rest.split_once('}'));
            for matcher in matchers.iter().flat_map(|(matchers, _)| matchers.split(',')) {
                let (label, values) = matcher.trim().split_once('=').unwrap();
                let values = values.trim_matches(['~', '"']).split('|');
                labels.extend(values.map(|value| format!("{label}={value:?}")));
            }
            for label in labels {
                assert!(is_emitted(metric, &label), "{metric} has no {label} in\n{scrape}");
            }
            selectors += 1;
        }
    }
    assert!(selectors >= rules.matches("- alert:").count().max(1));
}
