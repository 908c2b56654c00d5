//! What goes wrong in each checkout, and the queue that hands it to worker processes.

use std::process::Stdio;

use anyhow::{Result, ensure};
use tokio::process::Command;

use crate::shop::{Counts, Fault, Shop};
use crate::wire::Book;
use crate::worker::{Delivery, Task};

pub struct Story {
    pub title: &'static str,
    faults: &'static [(Book, Fault)],
    deliveries: u32,
    instalments: u64,
    wants_text: bool,
}

const SMOOTH: Story =
    Story { title: "", faults: &[], deliveries: 1, instalments: 1, wants_text: false };

pub const STORIES: [Story; 5] = [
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
        deliveries: 2,
        ..SMOOTH
    },
    Story { title: "Task delivered twice", deliveries: 2, ..SMOOTH },
    Story { title: "A real second charge", instalments: 2, ..SMOOTH },
    Story {
        title: "A text's reply is lost",
        faults: &[(Book::Texts, Fault::LoseReply)],
        wants_text: true,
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
            Book::Charges => self.instalments as usize,
            Book::Texts => usize::from(self.wants_text),
        })
    }

    pub fn task(&self, number: usize) -> Task {
        Task {
            conversation: format!("conversation-{number}"),
            message: "message-1".to_owned(),
            order: format!("order-{number}"),
            instalments: self.instalments,
            wants_text: self.wants_text,
        }
    }

    /// Plays the story against a new shop, with a new process for each delivery.
    pub async fn play(&self, task: &Task, ledger: Option<&str>) -> Result<Ending> {
        let shop = Shop::open(self.faults).await?;
        let mut log = Vec::new();
        for number in 1..=self.deliveries {
            let delivery = Delivery {
                task: task.clone(),
                is_first: number == 1,
                shop_port: shop.port,
                ledger: ledger.map(str::to_owned),
            };
            let said = deliver(&delivery, &shop).await?;
            log.extend(said.lines().map(|line| format!("worker {number}  {line}")));
        }
        ensure!(shop.has_spent_its_faults(), "a fault in {:?} never struck", self.title);
        Ok(Ending { counts: shop.counts(), log })
    }
}

/// Runs a worker to its end, or kills it at the moment when the shop stalls it.
async fn deliver(delivery: &Delivery, shop: &Shop) -> Result<String> {
    let mut worker = Command::new(std::env::current_exe()?)
        .arg("--worker")
        .arg(serde_json::to_string(delivery)?)
        .stdout(Stdio::piped())
        .kill_on_drop(true)
        .spawn()?;
    let epitaph = tokio::select! {
        status = worker.wait() => {
            let status = status?;
            ensure!(status.success(), "the worker for {} failed: {status}", delivery.task.order);
            String::new()
        }
        () = shop.stalled() => {
            worker.kill().await?;
            format!("killed while waiting for the shop's reply, {}", worker.wait().await?)
        }
    };
    Ok(String::from_utf8(worker.wait_with_output().await?.stdout)? + &epitaph)
}
