use idem::idempotent;

#[idempotent(name = " ")]
fn tool() -> Result<(), String> {
    Ok(())
}

#[idempotent]
fn argument(#[idem(rename = "")] _cents: u64) -> Result<(), String> {
    Ok(())
}

fn main() {}
