use idem::idempotent;

#[idempotent(undoes = "book")]
fn cancel(seat: &str) -> anyhow::Result<()> {
    Ok(())
}

#[derive(serde::Serialize)]
struct Currency(String);

#[idempotent]
fn pay(#[idem(default)] currency: Currency) -> anyhow::Result<()> {
    Ok(())
}

#[idempotent]
fn send(#[idem(skip, default)] client: u8) -> anyhow::Result<()> {
    Ok(())
}

#[idempotent(replay_errors)]
fn refund(order: &str) -> anyhow::Result<()> {
    Ok(())
}

fn main() {}
