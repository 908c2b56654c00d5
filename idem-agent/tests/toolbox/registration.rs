use idem::Once;
use idem::agent::Tool;
use serde_json::Value;

use crate::support::*;

#[test]
fn a_contract_that_cannot_be_kept_is_refused_with_its_cause() {
    let toolbox = Agent::with(Bank::default().tool()).toolbox;
    let named = |name| Tool::write(name, async |_: Value| anyhow::Ok(()));
    for (tool, cause) in [
        (named("charge"), "another tool has its name"),
        (named(" "), "tool name"),
        (named("pay").key("order").ignore("order"), "both a key and ignored"),
        (named("pay").key("order").once(Once::Turn), "`once`"),
        (named("pay").provider_dedupes(31 * DAY), "`provider_dedupes`"),
        (named("pay").timeout(31 * DAY), "`timeout`"),
        (named("pay").retry(AT_ONCE.budget(31 * DAY)), "retry budget"),
    ] {
        let error = toolbox.clone().register(tool).unwrap_err().to_string();
        assert!(error.contains("cannot be registered") && error.contains(cause), "{error}");
    }
}
