#[idem::idempotent]
async fn charge(cents: u64) -> Result<String, String> {
    Ok(cents)
}

fn main() {}
