#[derive(serde::Serialize, idem::Args)]
struct Refund {
    #[idem(key)]
    order: String,
    #[idem(secret)]
    token: String,
}

#[idem::idempotent]
fn refund(request: &Refund) -> Result<(), idem::Error> {
    Ok(())
}

#[derive(idem::Args)]
struct Batch {
    refunds: Vec<Refund>,
}

fn main() {}
