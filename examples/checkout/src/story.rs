//! What goes wrong in each checkout, and the queue that hands it to worker processes.

use std::process::Stdio;

use anyhow::{Result, ensure};
use tokio::process::Command;

use crate::shop::{Counts, DECLINED_CARD, Fault, Shop};
use crate::tools;
use crate::wire::Book;
use crate::worker::{self, Delivery, TRY_LATER, Task};

const GOOD_CARD: &str = "tok_visa_4242";
const MOST_DELIVERIES: u32 = 2;

pub struct Story {
    pub title: &'static str,
    /// It goes in the ledger that `--ledger` keeps, which `docs/runbook.md` shows call by call.
    pub is_kept: bool,
    faults: &'static [(Book, Fault)],
    /// The queue delivers it again although it was finished.
    is_delivered_twice: bool,
    cards: &'static [&'static str],
    instalments: u64,
    wants_text: bool,
}

const SMOOTH: Story = Story {
    title: "",
    is_kept: true,
    faults: &[],
    is_delivered_twice: false,
    cards: &[GOOD_CARD],
    instalments: 1,
    wants_text: false,
};

pub const STORIES: [Story; 7] = [
    Story {
        title: "Replies are lost",
        faults: &[
            (Book::Orders, Fault::LoseReply),
            (Book::Charges, Fault::LoseReply),
            (Book::Emails, Fault::LoseReply),
        ],
        ..SMOOTH
    },
    Story {
        title: "Worker killed after the charge",
        faults: &[(Book::Charges, Fault::Stall)],
        ..SMOOTH
    },
    Story { title: "Task delivered twice", is_delivered_twice: true, ..SMOOTH },
    Story { title: "A real second charge", instalments: 2, ..SMOOTH },
    Story {
        title: "A text's reply is lost",
        faults: &[(Book::Texts, Fault::LoseReply)],
        wants_text: true,
        ..SMOOTH
    },
    Story {
        title: "A second card, delivered twice",
        is_kept: false,
        cards: &[DECLINED_CARD, GOOD_CARD],
        is_delivered_twice: true,
        ..SMOOTH
    },
    Story {
        title: "A webhook settles a charge",
        is_kept: false,
        faults: &[(Book::Charges, Fault::InternalError)],
        ..SMOOTH
    },
];

/// How a story ended.
pub struct Ending {
    pub counts: Counts,
    /// What the workers said of their calls.
    pub log: Vec<String>,
}

impl Story {
    pub fn intended(&self) -> Counts {
        Book::ALL.map(|book| match book {
            Book::Orders | Book::Emails => 1,
            Book::Declines => self.cards.len() - 1,
            Book::Charges => self.instalments as usize,
            Book::Texts => usize::from(self.wants_text),
        })
    }

    pub fn task(&self, number: usize) -> Task {
        Task {
            conversation: format!("conversation-{number}"),
            message: "message-1".to_owned(),
            order: format!("order-{number}"),
            cards: self.cards.iter().map(|card| card.to_string()).collect(),
            instalments: self.instalments,
            wants_text: self.wants_text,
        }
    }

    /// Plays the story against a new shop, with a new process for each delivery.
    pub async fn play(&self, task: &Task, ledger: Option<&str>) -> Result<Ending> {
        let shop = Shop::open(self.faults).await?;
        let mut log = Vec::new();
        for number in 1..=MOST_DELIVERIES {
            let delivery = Delivery {
                task: task.clone(),
                is_first: number == 1,
                shop_port: shop.port,
                ledger: ledger.map(str::to_owned),
            };
            let (said, is_finished) = deliver(&delivery, &shop).await?;
            log.extend(said.lines().map(|line| format!("worker {number}  {line}")));
            if let Some(ledger) = ledger {
                for event in shop.take_webhooks() {
                    let record = tools::on_charged(&worker::open_ledger(ledger)?, &event).await?;
                    log.push(format!("webhook   {:<13} now {}", record.tool(), record.state()));
                }
            }
            if is_finished && !self.is_delivered_twice {
                break;
            }
        }
        ensure!(shop.has_spent_its_faults(), "a fault in {:?} never struck", self.title);
        Ok(Ending { counts: shop.counts(), log })
    }
}

/// Runs a worker to its end, or kills it at the moment when the shop stalls it. Returns what it
/// said, and whether it finished the task.
async fn deliver(delivery: &Delivery, shop: &Shop) -> Result<(String, bool)> {
    let mut worker = Command::new(std::env::current_exe()?)
        .arg("--worker")
        .arg(serde_json::to_string(delivery)?)
        .stdout(Stdio::piped())
        .kill_on_drop(true)
        .spawn()?;
    let epitaph = tokio::select! {
        status = worker.wait() => {
            let status = status?;
            if status.code() == Some(TRY_LATER) {
                "gave the task back, with its charge in doubt".to_owned()
            } else {
                ensure!(status.success(), "the worker for {} failed: {status}", delivery.task.order);
                String::new()
            }
        }
        () = shop.stalled() => {
            worker.kill().await?;
            format!("killed while waiting for the shop's reply, {}", worker.wait().await?)
        }
    };
    let output = worker.wait_with_output().await?;
    Ok((String::from_utf8(output.stdout)? + &epitaph, output.status.success()))
}
