#[derive(serde::Serialize)]
struct Receipt;

#[idem::idempotent]
async fn not_deserialize() -> Result<Receipt, String> {
    Ok(Receipt)
}

#[idem::idempotent]
async fn not_from() -> Result<(), std::fmt::Error> {
    Ok(())
}

#[idem::idempotent(map_err = drop)]
async fn not_display() -> Result<(), ()> {
    Ok(())
}

fn main() {}
