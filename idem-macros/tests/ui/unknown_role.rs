use idem::idempotent;

#[idempotent]
fn mistyped(#[idem(ignored)] _memo: &str) -> Result<(), String> {
    Ok(())
}

#[idempotent]
fn empty(#[idem] _memo: &str) -> Result<(), String> {
    Ok(())
}

#[idempotent(key = "order")]
fn as_an_option(_order: u8) -> Result<(), String> {
    Ok(())
}

fn main() {}
