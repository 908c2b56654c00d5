use idem::idempotent;

#[idempotent]
struct Shop;

impl Shop {
    #[idempotent]
    fn on_self(#[idem(key)] &self) -> Result<(), String> {
        Ok(())
    }

    #[idempotent]
    #[idem(name = "refund")]
    fn on_the_function() -> Result<(), String> {
        Ok(())
    }

    #[idempotent]
    const fn constant() -> Result<(), String> {
        Ok(())
    }
}

trait Gateway {
    #[idempotent]
    fn required(&self, #[idem(key)] order: &str) -> Result<(), String>;
}

fn main() {}
