#[idem::idempotent(provider_dedupe = "24h")]
fn refund(#[idem(key)] _order: &str) -> Result<(), String> {
    Ok(())
}

// The function is still there, and so is not reported missing.
fn _caller() -> Result<(), String> {
    refund("O7")
}

fn main() {}
