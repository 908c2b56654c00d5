#[idem::idempotent]
async fn nothing() {}

#[idem::idempotent]
async fn number() -> u64 {
    7
}

#[idem::idempotent]
fn opaque() -> Result<impl Sized, String> {
    Ok(7)
}

fn main() {}
