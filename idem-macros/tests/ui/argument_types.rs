struct Client;

#[idem::idempotent]
async fn not_serialize(client: &Client) -> Result<(), String> {
    Ok(())
}

#[idem::idempotent]
async fn not_args(#[idem(flatten)] request: Client) -> Result<(), String> {
    Ok(())
}

fn main() {}
