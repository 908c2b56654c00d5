type Pending = std::pin::Pin<Box<dyn Future<Output = Result<(), String>>>>;

#[idem::idempotent]
fn charge() -> Pending {
    Box::pin(async { Ok(()) })
}

fn main() {}
