//! Runs idem, its peer and the bare database on the same work, and prints the ratios.
//!
//! With no arguments it runs every section; otherwise those that are named. `docs/evidence.md`
//! has the method.

mod hosted;
mod keys;
mod measure;
mod pages;
mod postgres;
mod proxy;
mod scale;
mod served;
mod sqlite;
mod tenants;
mod wake;
mod work;

use anyhow::{Result, bail};

const SECTIONS: [&str; 10] = [
    "sqlite",
    "postgres",
    "hosted",
    "tenants",
    "keys",
    "wake",
    "proxy",
    "scale",
    "pages",
    "pages-postgres",
];

#[tokio::main]
async fn main() -> Result<()> {
    let mut sections: Vec<_> = std::env::args().skip(1).collect();
    if let [flag, ledger] = sections.as_slice()
        && flag == scale::CHILD_FLAG
    {
        return scale::measure_in_this_process(ledger).await;
    }
    if sections == [proxy::SERVER_FLAG] {
        return proxy::serve();
    }
    if sections.is_empty() {
        sections = SECTIONS.map(str::to_owned).into();
    }
    for section in &sections {
        match section.as_str() {
            "sqlite" => sqlite::run().await?,
            "postgres" => postgres::run().await?,
            "hosted" => hosted::run().await?,
            "tenants" => tenants::run().await?,
            "keys" => keys::run()?,
            "wake" => wake::run().await?,
            "proxy" => proxy::run()?,
            "scale" => scale::run().await?,
            "pages" => pages::on_sqlite().await?,
            "pages-postgres" => pages::on_postgres().await?,
            other => bail!("there is no section `{other}`; name any of {SECTIONS:?}"),
        }
    }
    Ok(())
}
