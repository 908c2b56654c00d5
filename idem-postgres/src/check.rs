//! Damage that lies between rows: a broken index, or what is left of a record that was lost.

use idem_core::Damage;
use idem_core::store::{StoreError, StoreErrorKind};
use tokio_postgres::types::Type;

use crate::queries::SCAN_TIME;
use crate::server::{Param, Server};

const CHUNK_ROWS: i64 = 4096;
/// A table that has lost its records must not fill the memory with reports.
const MAX_REPORTS: usize = 1000;

pub(crate) async fn check(server: &Server) -> Result<Vec<Damage>, StoreError> {
    let sql = server.qualify("SELECT * FROM idem.check_rows($1, $2, $3)");
    let mut all = Vec::new();
    for table in ["records", "payloads", "history"] {
        let (mut after, mut found) = (Vec::<u8>::new(), Vec::new());
        while found.len() < MAX_REPORTS {
            let params: [Param<'_>; _] =
                [(&table, Type::TEXT), (&after, Type::BYTEA), (&CHUNK_ROWS, Type::INT8)];
            let rows = server.run(&sql, &params, SCAN_TIME).await?;
            for row in &rows {
                if let Some(problem) = Server::column::<Option<&str>>(row, 2)? {
                    let place = format!("row {} of {table}", Server::column::<&str>(row, 1)?);
                    let error = StoreError::new(StoreErrorKind::Corrupt, problem);
                    found.push(Damage::new(None, place, &error));
                }
            }
            let Some(last) = rows.last() else { break };
            after = Server::column(last, 0)?;
        }
        all.extend(found.into_iter().take(MAX_REPORTS));
    }
    Ok(all)
}
