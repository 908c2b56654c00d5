use idem::idempotent;

#[idempotent(wait = "1s", wait = "2s")]
fn option() -> Result<(), String> {
    Ok(())
}

#[idempotent]
fn role(#[idem(key, key)] _order: u8) -> Result<(), String> {
    Ok(())
}

#[idempotent]
#[idempotent(safe_to_repeat)]
fn attribute() -> Result<(), String> {
    Ok(())
}

fn main() {}
