use idem::idempotent;

#[idempotent(once = "turn")]
fn once(#[idem(key)] _order: u8) -> Result<(), String> {
    Ok(())
}

#[idempotent(replan = "run")]
fn replan(#[idem(key)] _order: u8) -> Result<(), String> {
    Ok(())
}

#[idempotent(safe_to_repeat, on_unknown = "refuse")]
fn on_unknown() -> Result<(), String> {
    Ok(())
}

fn main() {}
