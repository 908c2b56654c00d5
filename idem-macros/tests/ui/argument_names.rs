use idem::idempotent;

#[idempotent]
fn shared(_cents: u64, #[idem(rename = "_cents")] _amount: u64) -> Result<(), String> {
    Ok(())
}

#[idempotent]
fn wildcard(_: u64) -> Result<(), String> {
    Ok(())
}

#[idempotent]
fn several(#[idem(rename = "point")] (_x, _y): (u8, u8)) -> Result<(), String> {
    Ok(())
}

fn main() {}
