//! Everything that a host asks of a ledger, other than a guarded call.

use std::sync::Arc;
use std::time::SystemTime;

use idem::{Arguments, Key, KeyId, Obstacle, Query, Record, Role, State, StatsQuery, Timestamp};
use idem_server::shapes;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::call::verify;
use crate::problem::{Problem, Result, Span, parse, raw};
use crate::run::Word;
use crate::shapes::json;
use crate::task::{End, Ending, Port};
use crate::{Ledger, Task};

#[derive(Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
enum Request {
    Flush {},
    Confirm {
        provider_key: String,
        word: Word,
    },
    Reconcile {
        tools: Vec<String>,
    },
    Recap {
        conversation: String,
        turn: String,
    },
    Records(Filter),
    Record {
        key: KeyId,
    },
    /// `value` is JSON text.
    Latest {
        tool: String,
        value: String,
    },
    Parts {
        key: KeyId,
    },
    History {
        key: KeyId,
    },
    Stats {
        period: Span,
    },
    Decide {
        seen: Seen,
        decision: Decision,
        by: String,
        reason: String,
    },
    Erase {
        conversation: String,
    },
    Purge {},
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Filter {
    #[serde(default)]
    state: Vec<State>,
    tool: Option<String>,
    conversation: Option<String>,
    turn: Option<String>,
    key: Option<String>,
    text: Option<String>,
    since: Option<Timestamp>,
    before: Option<Timestamp>,
    cursor: Option<String>,
    limit: Option<usize>,
}

/// A record as the operator read it.
#[derive(Deserialize)]
struct Seen {
    key: KeyId,
    runs: u32,
    approval_request: Option<u32>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Decision {
    Resolve(Word),
    Approve,
    Deny,
    Reopen,
}

#[derive(Serialize)]
struct Page<'a> {
    records: Vec<shapes::Record<'a>>,
    cursor: Option<String>,
}

#[derive(Serialize)]
struct Recap<'a> {
    text: String,
    ran: Vec<shapes::Record<'a>>,
    running: Vec<shapes::Record<'a>>,
    unknown: Vec<shapes::Record<'a>>,
    awaiting_approval: Vec<shapes::Record<'a>>,
}

impl Ledger {
    /// Starts a request, which is given as JSON.
    pub fn operate(&self, request: &str) -> Result<Task> {
        let (request, ledger) = (parse(request)?, self.clone());
        Ok(Task::new(|port| async move {
            let end = End::from(serve(&ledger.core, request, port).await);
            Ending { warnings: ledger.take_warnings(), ..end.into() }
        }))
    }
}

async fn serve(ledger: &idem::Ledger, request: Request, port: Port) -> Result<String> {
    let shown = |record: Option<Arc<Record>>| json(&record.as_deref().map(shapes::Record::of));
    Ok(match request {
        Request::Flush {} => json(&ledger.flush().await),
        Request::Confirm { provider_key, word } => {
            shown(Some(ledger.confirm(provider_key, word.resolution()?).await?))
        }
        Request::Reconcile { tools } => {
            let verifier = |tool: String| {
                let port = port.clone();
                (tool.clone(), move |first| verify(port.clone(), tool.clone(), first))
            };
            let it = ledger.reconcile_once(tools.into_iter().map(verifier).collect()).await?;
            json!({"settled": it.settled, "undecided": it.undecided, "deferred": it.deferred, "unverifiable": it.unverifiable})
                .to_string()
        }
        Request::Recap { conversation, turn } => {
            let it = ledger.recap(conversation, turn).await?;
            let [ran, running, unknown, awaiting_approval] =
                [&it.ran, &it.running, &it.unknown, &it.awaiting_approval]
                    .map(|it| shapes::Record::all(it));
            json(&Recap { text: it.to_string(), ran, running, unknown, awaiting_approval })
        }
        Request::Records(filter) => {
            let page = ledger.records(filter.query()?).await?;
            let cursor = page.cursor.filter(|_| page.more).map(|it| it.to_string());
            json(&Page { records: shapes::Record::all(&page.items), cursor })
        }
        Request::Record { key } => shown(ledger.record(key).await?),
        Request::Latest { tool, value } => {
            let (value, mut secret) = (raw(&value)?, Arguments::new());
            secret.add_secret("key", Role::Key, &value);
            shown(match ledger.latest(&Key::business(&tool, value)?).await? {
                None => ledger.latest(&Key::from_args(tool, secret)?).await?,
                found => found,
            })
        }
        Request::Parts { key } => {
            json(&shapes::Record::all(&ledger.parts(&*find(ledger, key).await?).await?.records))
        }
        Request::History { key } => {
            json(&Vec::from_iter(ledger.history(key).await?.iter().map(shapes::Entry::of)))
        }
        Request::Stats { period } => stats(ledger, period).await?,
        Request::Decide { seen, decision, by, reason } => {
            shown(Some(decide(ledger, seen, decision, &by, &reason).await?))
        }
        Request::Erase { conversation } => {
            json(&shapes::Removed::of(ledger.erase(conversation).await?))
        }
        Request::Purge {} => json(&shapes::Removed::of(ledger.purge(drop).await?)),
    })
}

impl Filter {
    fn query(self) -> Result<Query> {
        let mut query = Query::default();
        (query.states, query.tool, query.key, query.text) =
            (self.state, self.tool, self.key, self.text);
        (query.conversation, query.turn, query.limit) = (self.conversation, self.turn, self.limit);
        (query.since, query.before) = (self.since, self.before);
        let cursor = self.cursor.map(|it| it.parse()).transpose();
        query.cursor = cursor.map_err(|_| {
            Problem::invalid("the cursor is refused; pass that of the previous page")
        })?;
        Ok(query)
    }
}

async fn find(ledger: &idem::Ledger, key: KeyId) -> Result<Arc<Record>> {
    let fix = || {
        format!(
            "there is no record {key:.12} in this namespace; use the ledger that it was read from"
        )
    };
    ledger.record(key).await?.ok_or_else(|| Problem::invalid(fix()))
}

async fn decide(
    ledger: &idem::Ledger,
    seen: Seen,
    decision: Decision,
    by: &str,
    reason: &str,
) -> Result<Arc<Record>> {
    let record = find(ledger, seen.key).await?;
    let obstacle = match decision {
        Decision::Resolve(_) => (record.runs() != seen.runs).then_some(Obstacle::Changed),
        Decision::Approve | Decision::Deny => record
            .approval_request()
            .filter(|it| Some(*it) != seen.approval_request)
            .map(|_| Obstacle::OtherArguments),
        Decision::Reopen => None,
    };
    if let Some(obstacle) = obstacle {
        return Err(Problem::about(
            "Unresolvable",
            &record,
            format!("{:.12} was left as it is: {obstacle}", seen.key),
        ));
    }
    Ok(match decision {
        Decision::Resolve(word) => ledger.resolve(&record, word.resolution()?, by, reason).await?,
        Decision::Approve => ledger.approve(&record, by, reason).await?,
        Decision::Deny => ledger.deny(&record, by, reason).await?,
        Decision::Reopen => ledger.reopen(&record, by, reason).await?,
    })
}

async fn stats(ledger: &idem::Ledger, Span(period): Span) -> Result<String> {
    let since = SystemTime::now().checked_sub(period).unwrap_or(SystemTime::UNIX_EPOCH);
    let tools = ledger.stats(StatsQuery::since(since)).await?.tools.into_iter().map(|it| {
        json!({
            "tool": it.tool, "ran": it.total.ran, "resent": it.total.resent, "replayed": it.total.replayed,
            "held": it.total.held, "conflicts": it.total.conflicts, "in_doubt": it.total.in_doubt,
            "in_flight": it.total.in_flight, "barred": it.total.barred, "succeeded_twice": it.total.succeeded_twice,
            "unknown": it.unknown,
        })
    });
    Ok(json(&Vec::from_iter(tools)))
}
