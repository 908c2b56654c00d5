use anyhow::Result;
use idem::{Key, transaction::Guard};
use rusqlite::Connection;

pub fn at_start_up(db: &Connection) -> Result<()> {
    Ok(db.execute_batch(idem::transaction::SQLITE_TABLE)?)
}

pub fn credit(db: &mut Connection, order: &str, cents: i64) -> Result<i64> {
    let key = Key::business("credit", order)?.with_args(serde_json::json!({"cents": cents}))?;
    let mut tx = db.transaction()?;
    let row = Guard::new("default")?.run_blocking(&mut tx, key, |tx| {
        tx.execute("INSERT INTO credits (order_id, cents) VALUES (?1, ?2)", (order, cents))?;
        anyhow::Ok(tx.last_insert_rowid())
    })?;
    tx.commit()?;
    Ok(row.value)
}
