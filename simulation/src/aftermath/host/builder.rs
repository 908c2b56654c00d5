//! `idem::call`.

use std::sync::Arc;

use idem::{Arguments, Key, Role, Run};

use super::{CURRENCY, as_json};
use crate::aftermath::errand::{Errand, sort, verify};
use crate::aftermath::model::Wording;
use crate::aftermath::plot::{Act, Currency, Release};
use crate::provider::ToolError;
use crate::tool::DEDUPE_WINDOW;

pub async fn call(
    errand: &Arc<Errand>,
    release: Release,
    act: Act,
    wording: Wording,
) -> Result<usize, ToolError> {
    let (stage, plot) = (&errand.stage, &errand.stage.plot);
    let key = Key::from_args(plot.tool(act), arguments(&wording, release))?;
    let mut call = idem::call(key).classify(sort).approval(plot.needs_approval());
    if let Some(tool) = plot.undone_by(act) {
        call = call.undoes(tool);
    }
    if plot.has_precondition {
        call = call.before(|| errand.has_funds());
    }
    if act == Act::Ship {
        call = call.resumable();
    } else if plot.provider_dedupes {
        call = call.provider_dedupes(DEDUPE_WINDOW);
    }
    let body = async || {
        // A closure has to fetch for itself the note that was approved, or first sent.
        let note = idem::current()?.first_run().arg("note")?;
        Arc::clone(errand).run(act, Wording { note, ..wording }).await
    };
    let verify = async |first: &Run| verify(Arc::clone(stage), first.provider_key()).await;
    let returned = match plot.verifies && act != Act::Ship {
        true => call.verify(verify).run(body).await,
        false => call.run(body).await,
    };
    Ok(returned?.value)
}

fn arguments(wording: &Wording, release: Release) -> Arguments {
    let mut arguments = Arguments::new();
    for (name, value) in as_json(wording, release).as_object().unwrap() {
        let role = match name.as_str() {
            "note" => Role::Ignore,
            name if release.keys.contains(&name) => Role::Key,
            _ => Role::Plain,
        };
        arguments.add(name, role, value);
    }
    if release.currency == Currency::Defaulted {
        arguments.default_to("currency", CURRENCY);
    }
    arguments
}
