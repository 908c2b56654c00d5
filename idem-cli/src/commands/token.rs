//! `idem token`

use idem_server::{Grant, Role, Tokens};
use serde_json::json;

use crate::exit::{Exit, Result};
use crate::location::{Access, Location};
use crate::output::{Cell, Output};

#[derive(clap::Subcommand)]
pub enum Token {
    /// Create a token for --namespace, and print it this once
    Create {
        /// What it may do
        #[arg(long)]
        role: RoleName,

        /// Whom or what it is for
        #[arg(long, value_name = "TEXT")]
        label: Option<String>,
    },
    /// List the tokens of --namespace, or else of all, newest first
    List,
    /// Revoke a token, on every server within a second
    Revoke {
        /// Its id, as `list` shows it
        id: String,
    },
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum RoleName {
    /// Makes calls
    Agent,
    /// Also searches the ledger and resolves records
    Operator,
}

impl Token {
    pub async fn run(self, location: &Location, out: &mut Output) -> Result {
        let open =
            |access| -> Result<_> { Ok(Tokens::new(location.or_servers().own_store(access)?)?) };
        match self {
            Self::Create { role, label } => {
                let role = match role {
                    RoleName::Agent => Role::Agent,
                    RoleName::Operator => Role::Operator,
                };
                let tokens = open(Access::Create)?;
                let (token, grant) =
                    tokens.create(location.namespace(), role, label.as_deref()).await?;
                if out.wants_json() {
                    return out.json(&json!({ "token": token, "grant": grant }));
                }
                out.line(token)?;
                out.note(&format!("Created {}. It will not be shown again.", describe(&grant)))
            }
            Self::List => {
                let mut grants = open(Access::Read)?.list().await?;
                let named = location.named_namespace();
                grants.retain(|grant| named.is_none_or(|name| name == grant.namespace));
                list(grants, out)
            }
            Self::Revoke { id } => {
                // The id is not quoted, since a token may have been pasted in its place.
                let grant = open(Access::Write)?.revoke(id.trim()).await?.ok_or_else(|| {
                    Exit::NotFound.because("no token has this id; see `idem token list`")
                })?;
                if out.wants_json() {
                    return out.json(&json!({ "grant": grant }));
                }
                out.line(format!("Revoked {}.", describe(&grant)))
            }
        }
    }
}

fn describe(Grant { id, namespace, role, .. }: &Grant) -> String {
    format!("the {role} token {id} of the namespace {namespace}")
}

fn list(grants: Vec<Grant>, out: &mut Output) -> Result {
    if out.wants_json() {
        return out.json(&json!({ "grants": grants }));
    }
    if grants.is_empty() {
        return out.note("There are no tokens; `idem token create --role agent` makes one.");
    }
    let mut rows = vec![Cell::headings(&["ID", "NAMESPACE", "ROLE", "STATUS", "LABEL"])];
    rows.extend(grants.into_iter().map(|grant| {
        let status = if grant.revoked { "revoked" } else { "active" }.to_owned();
        let label = grant.label.unwrap_or_default();
        [grant.id, grant.namespace, grant.role.to_string(), status, label].map(Cell::from).into()
    }));
    out.table(&rows)
}
