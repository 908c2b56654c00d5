#[async_trait::async_trait]
trait Gateway {
    #[idem::idempotent]
    async fn charge(&self, _: u64) -> Result<(), String> {
        Ok(())
    }
}

fn main() {}
