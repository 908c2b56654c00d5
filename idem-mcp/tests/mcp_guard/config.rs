use idem_mcp::Config;
use idem_mcp::config::{ListedTool, starter};
use idem_mcp::guard::{Guard, Scope, Server};
use serde_json::{Value, json};

fn tool(name: &str, annotations: Value) -> ListedTool {
    let schema = json!({
        "properties": {"order": {}},
        "anyOf": [{"$ref": "#/$defs/more"}, {"$ref": "#"}],
        "$defs": {"more": {"properties": {"reason": {}}}},
    });
    serde_json::from_value(json!({"name": name, "inputSchema": schema, "annotations": annotations}))
        .unwrap()
}

fn contract(config: &str, annotations: Value) -> Result<String, String> {
    let contract = config.parse().and_then(|it: Config| it.contract(&tool("refund", annotations)));
    contract.map(|contract| contract.to_string()).map_err(|error| error.to_string())
}

#[test]
fn hints_decide_unless_the_entry_does() {
    let (read, idempotent) = (json!({"readOnlyHint": true}), json!({"idempotentHint": true}));
    for (config, annotations, expected) in [
        ("", read.clone(), "passes through: hinted read-only"),
        ("[tools.refund]", idempotent.clone(), "passes through: hinted idempotent"),
        ("", json!({"readOnlyHint": "true"}), "write"),
        ("", json!(null), "write"),
        ("tools.refund.kind = 'write'", read, "write"),
        ("tools.refund.key = 'order'", idempotent, "write; key \"order\""),
        (
            "tools.pay.key = 'order'\ntools.refund = { key = 'order', undoes = 'pay', approval = true }",
            json!({}),
            "write; key \"order\"; undoes \"pay\"; needs approval",
        ),
        ("tools.refund.kind = 'read'", json!({}), "passes through: configured as a read"),
    ] {
        assert_eq!(contract(config, annotations).unwrap(), expected, "{config}");
    }
    assert!(Config::default().unlisted("refund").is_write());
}

#[test]
fn a_file_from_windows_loads() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("idem.toml");
    assert!(Config::load(&path).unwrap_err().to_string().contains("idem.toml cannot be read"));
    let text =
        "\u{feff}[tools.refund]\r\nignore = 'reason'\r\ncancel = 'forward'\r\nwait = '90s'\r\n";
    std::fs::write(&path, text).unwrap();
    assert_eq!(
        Config::load(&path).unwrap().contract(&tool("refund", json!({}))).unwrap().to_string(),
        "write; ignore \"reason\"; cancellation is forwarded; wait 1m 30s"
    );
}

#[test]
fn a_mistake_is_named_with_its_line() {
    for (config, line, named) in [
        ("\n[tool.refund]", 2, "`tool`"),
        ("[tools.refund]\n\nkeys = 'order'", 3, "`keys`"),
        ("\u{feff}[tools.refund]\r\nkind = 'wirte'", 2, "`wirte`"),
        ("[tools.refund]\nreplan = 'halt'", 2, "`halt`"),
        ("[tools.refund]\ntimeout = 30", 2, "a duration in quotes"),
        ("[tools.refund]\nwait = 'soon'", 2, "soon"),
        ("[tools.refund]\nkey = 7", 2, "a field's name"),
        ("[tools]\nrefund = 'write'", 2, "a table of options"),
        ("[tools.refund]\nkey = 'order'\nignore = ['raeson']", 3, "no field \"raeson\""),
        ("[tools.refund]\nkey = 'order'\nignore = 'order'", 1, "both a key and ignored"),
        ("[tools.refund]\nkey = 'order'\nonce = 'turn'", 1, "keep `key` or `once`"),
        ("[tools.refund]\nkind = 'read'\nkey = 'order'", 1, "a read takes no other option"),
        ("[tools.refund]\nkey = []", 1, "an empty `key`"),
        ("[tools.refund]\nprovider_dedupes = '0s'", 1, "cannot be zero"),
        ("[tools.refund]\nsafe_to_repeat = true\non_unknown = 'refuse'", 1, "remove `on_unknown`"),
        ("[tools.refund]\n[tools.refund]", 2, "duplicate"),
        ("[tools.refund]\nkey = 'order'\nundoes = 'refund'", 3, "undoes itself"),
        ("[tools.refund]\nkey = 'order'\nundoes = 'pya'", 3, "\"pya\", which has no entry"),
        ("[tools.pay]\n[tools.refund]\nundoes = 'pay'", 3, "has no key and undoes"),
        (
            "[tools.pay]\nkey = 'id'\n[tools.refund]\nundoes = 'pay'\nkey = 'order'",
            4,
            "the key `id`",
        ),
        (
            "[tools.pay]\nkey = 'id'\nsecret = 'id'\n[tools.refund]\nundoes = 'pay'\nkey = 'id'",
            5,
            "whose key `id` is secret",
        ),
        ("[tools.refund]\napproval = 'yes'", 2, "a boolean"),
        ("server = 'a/b'", 1, "`server` takes"),
        ("repeats = 'always'", 1, "`always`"),
        ("[tools.refund]\nkey = 'order'\nrepeats = 'run'", 1, "keep that, or `repeats`"),
        ("[tools.refund]\nignore = '/raeson/at'", 2, "no field \"/raeson/at\""),
        ("[tools.refund]\nrejections = [' ']", 1, "would match every error"),
        ("[tools.refund]\nrejections = [true]", 2, "a phrase in quotes"),
        ("[tools.refund]\nsettle = '1m'", 1, "add `verify`"),
        ("[tools.refund]\nverify = 'list'", 2, "a table with `tool`"),
        (
            "[tools.refund]\nverify = { tool = 'list', find = { paid = true } }",
            1,
            "tell this run from others",
        ),
        (
            "[tools.refund]\nverify = { tool = 'list', find = '{order}' }",
            1,
            "the words of a success",
        ),
        (
            "[tools.refund]\nverify = { tool = 'list', find = 'paid {ordre}' }",
            1,
            "no field \"ordre\"",
        ),
        (
            "[tools.refund]\nsecret = 'order'\nverify = { tool = 'list', find = 'paid {order}' }",
            1,
            "a secret field",
        ),
    ] {
        let error = contract(config, json!({})).unwrap_err();
        assert!(error.contains(&format!("line {line} ")) && error.contains(named), "{error}");
    }
}

#[test]
fn an_entry_that_could_never_work_stops_the_guard() {
    let start = |config: &str| {
        let scope = Scope {
            server: Server::from_command(&["x"]),
            conversation: None,
            turn: None,
            has_many_users: false,
        };
        Guard::new(idem::open("memory:").unwrap(), config.parse().unwrap(), scope)
    };
    let error = start("\n[tools.refund]\ntimeout = '90d'").err().unwrap().to_string();
    assert!(error.contains("line 2 ") && error.contains("retention"), "{error}");
    assert_eq!(start("server = 'bank'").unwrap().server().as_str(), "bank");
}

#[test]
fn the_starter_has_an_entry_for_each_write_whatever_its_name() {
    let odd = "a.b\"]\nkind = 'read' \u{7f}";
    let read = tool("search\n[tools.x]", json!({"readOnlyHint": true}));
    let text = starter(&[tool("refund", json!({})), tool(odd, json!({})), read]);
    let config: Config = text.parse().unwrap();
    assert_eq!(config.tools().collect::<Vec<_>>(), [odd, "refund"]);
    assert!(text.contains("[tools.refund]\nkind = \"write\"\n# fields: \"order\", \"reason\"\n"));
}

#[test]
fn the_starters_suggestions_are_comments_that_load_once_they_are_not() {
    let listed = |name, schema| {
        serde_json::from_value(json!({"name": name, "inputSchema": schema})).unwrap()
    };
    let fields = json!({"orderId": {}, "customer_id": {}, "reason": {}, "card_number": {}, "idempotency_token": {},
        "meta": {"properties": {"sent_at": {}}}});
    let tools: [ListedTool; 2] = [
        listed("refund", json!({"properties": fields, "required": ["orderId"]})),
        listed("browser_click", json!({})),
    ];
    let contracts = |text: &str| {
        let config: Config = text.parse().unwrap();
        tools.each_ref().map(|tool| config.contract(tool).unwrap().to_string())
    };
    let text = starter(&tools);
    assert_eq!(contracts(&text), ["write", "write"]);
    let taken = ["key", "ignore", "secret", "repeats"]
        .iter()
        .fold(text, |text, it| text.replace(&format!("# {it} ="), &format!("{it} =")));
    let refund = r#"write; key "orderId"; ignore "/meta/sent_at", "reason"; secret "card_number""#;
    assert_eq!(contracts(&taken), [refund, "write; a repeat runs"]);
}

#[test]
fn verify_must_name_a_read_that_the_server_has() {
    let config: Config =
        "tools.refund.verify = { tool = 'list', find = 'paid {order}' }".parse().unwrap();
    let contract = config.contract(&tool("refund", json!({}))).unwrap();
    let check =
        |tools: &[ListedTool]| config.check_lookup(&contract, tools).map_err(|it| it.to_string());
    assert!(check(&[]).unwrap_err().contains("not one of the server's tools"));
    assert!(check(&[tool("list", json!({}))]).unwrap_err().contains("which is a write"));
    check(&[tool("list", json!({"readOnlyHint": true}))]).unwrap();
}
