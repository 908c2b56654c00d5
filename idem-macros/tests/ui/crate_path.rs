#[derive(idem::Args)]
#[idem(crate = missing)]
struct Request;

#[idem::idempotent(crate = absent)]
fn charge() -> Result<(), String> {
    Ok(())
}

fn main() {}
