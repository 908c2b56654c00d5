use idem::idempotent;

#[idempotent]
fn context(_log: &mut Vec<String>) -> Result<(), String> {
    Ok(())
}

#[idempotent]
fn optional(#[idem(secret)] _log: Option<&mut String>) -> Result<(), String> {
    Ok(())
}

fn main() {}
