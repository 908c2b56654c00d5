use idem::idempotent;

#[idempotent]
fn key(#[idem(key, ignore)] _order: u8) -> Result<(), String> {
    Ok(())
}

#[idempotent]
fn skip(#[idem(skip, secret)] _token: u8) -> Result<(), String> {
    Ok(())
}

#[idempotent]
fn flatten(#[idem(flatten, rename = "r")] _request: u8) -> Result<(), String> {
    Ok(())
}

fn main() {}
