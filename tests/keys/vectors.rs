//! Every vector of `docs/key-vectors.json`, which `reference.py` wrote.

use idem::{Arguments, Class, Error, Key, KeyId, Once, Role, blocking};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::{canonical, ledger, raw, refusal};

fn section<T: DeserializeOwned>(name: &str) -> Vec<T> {
    let file: Value = serde_json::from_str(include_str!("../../docs/key-vectors.json")).unwrap();
    let vectors = Vec::deserialize(&file[name]).unwrap();
    assert!(!vectors.is_empty(), "no vectors in `{name}`");
    vectors
}

fn value(text: &str) -> Value {
    serde_json::from_str(text).unwrap()
}

#[test]
fn each_input_has_its_canonical_text() {
    #[derive(Deserialize)]
    struct Vector {
        name: String,
        input: String,
        canonical: String,
        wide: bool,
    }

    let has_arbitrary_precision = value("18446744073709551617") != value("18446744073709551616");
    for Vector { name, input, canonical: expected, wide } in section("canonical") {
        assert_eq!(canonical(raw(&input)), expected, "{name}");
        if has_arbitrary_precision || !wide {
            assert_eq!(canonical(value(&input)), expected, "{name}, as a Value");
        }
    }
}

#[derive(Deserialize)]
struct Input {
    input: String,
}

#[test]
fn an_input_with_no_canonical_form_makes_no_key() {
    for Input { input } in section("refused") {
        assert!(refusal(raw(&input)).contains("is refused"), "{input}");
    }
}

#[test]
fn a_blank_value_makes_no_business_key() {
    for Input { input } in section("blank") {
        let mut arguments = Arguments::new();
        arguments.add("order", Role::Key, raw(&input)).add("line", Role::Key, &2);
        for key in [Key::business("charge", raw(&input)), Key::from_args("charge", arguments)] {
            assert!(key.unwrap_err().to_string().contains("null, empty or blank"), "{input}");
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct KeyVector {
    name: String,
    kind: String,
    namespace: Option<String>,
    conversation: Option<String>,
    turn: Option<String>,
    parent: Option<KeyId>,
    tool: String,
    label: String,
    step: u64,
    occurrence: u64,
    value: Option<String>,
    arguments: String,
    roles: Option<Vec<Argument>>,
    again: Option<String>,
    key: String,
    provider_keys: Vec<String>,
    keyed: Option<Keyed>,
}

#[derive(Deserialize)]
struct Keyed {
    salt: String,
    key: String,
    provider_keys: Vec<String>,
}

#[derive(Deserialize)]
struct Argument {
    name: String,
    role: String,
    secret: bool,
    json: String,
}

impl KeyVector {
    fn build<J: serde::Serialize>(&self, parse: fn(&str) -> J) -> Result<Key, Error> {
        let tool = &self.tool;
        let by_arguments = || match (&self.roles, &self.value) {
            (Some(roles), _) => Key::from_args(tool, with_roles(roles, parse)),
            (_, Some(value)) => Key::business(tool, parse(value)),
            _ => Key::step(tool, parse(&self.arguments)),
        };
        match self.kind.as_str() {
            "business" | "step" | "nested" => by_arguments(),
            "once-turn" => by_arguments()?.once(Once::Turn),
            "once-conversation" => by_arguments()?.once(Once::Conversation),
            "numbered" => {
                let conversation = self.conversation.as_ref().unwrap();
                Key::derive(conversation, self.step, tool, parse(&self.arguments))
            }
            "part" => Key::part(&self.label),
            other => panic!("unknown kind {other}"),
        }
    }

    /// Runs `key` in the vector's scope, and gives its record's name and its provider keys.
    fn run(&self, key: &Key) -> Result<(String, Vec<String>), Error> {
        let mut ledger = ledger();
        if let Some(namespace) = self.namespace.as_ref().filter(|name| *name != "default") {
            ledger = ledger.namespace(namespace)?;
        }
        self.keyed.iter().try_for_each(|keyed| blocking::block_on(ledger.use_salt(&keyed.salt)))?;
        let succeed = || blocking::run(key.clone(), || Ok::<_, Error>(()));
        if let Some(parent) = self.parent {
            return ledger.scope_blocking(|| {
                blocking::run(Key::business("charge", "O7")?, || {
                    assert_eq!(idem::current()?.key(), parent);
                    (0..self.occurrence).try_for_each(|_| succeed())?;
                    Ok(through_three_generations(key))
                })
            });
        }
        let [conversation, turn] =
            [&self.conversation, &self.turn].map(|id| id.as_deref().unwrap_or("not in the key"));
        let turn = ledger.turn(conversation, turn)?;
        for _ in 0..self.occurrence {
            let step = turn.step();
            step.scope_blocking(succeed)?;
            step.acknowledge();
        }
        Ok(turn.step().scope_blocking(|| match &self.again {
            Some(label) => blocking::again(label, || through_three_generations(key)),
            None => through_three_generations(key),
        }))
    }
}

fn with_roles<J: serde::Serialize>(roles: &[Argument], parse: fn(&str) -> J) -> Arguments {
    let mut arguments = Arguments::new();
    for Argument { name, role, secret, json } in roles {
        let role = match role.as_str() {
            "plain" => Role::Plain,
            "key" => Role::Key,
            "ignore" => Role::Ignore,
            other => panic!("unknown role {other}"),
        };
        let add = if *secret { Arguments::add_secret } else { Arguments::add };
        add(&mut arguments, name, role, &parse(json));
    }
    arguments
}

/// Two runs that are not applied, then one that succeeds.
fn through_three_generations(key: &Key) -> (String, Vec<String>) {
    let mut sent = Vec::new();
    let mut run = |result: Result<(), String>| {
        idem::call(key.clone()).classify(|_| Class::NotApplied).run_blocking(|| {
            sent.push(idem::current()?.provider_key());
            result
        })
    };
    for _ in 0..2 {
        assert_eq!(run(Err("busy".into())).unwrap_err(), "busy");
    }
    (run(Ok(())).unwrap().receipt.key.to_string(), sent)
}

#[test]
fn each_kind_of_call_has_its_key_and_provider_keys() {
    for mut vector in section::<KeyVector>("keys") {
        if let Some(Keyed { key, provider_keys, .. }) = &vector.keyed {
            let found = vector.run(&vector.build(value).unwrap()).unwrap();
            assert_eq!((&found.0, &found.1), (key, provider_keys), "{}", vector.name);
            // The plain names are those of format 1, in which `secret` changed none.
            vector.roles.iter_mut().flatten().for_each(|argument| argument.secret = false);
        }
        let expected = (vector.key.clone(), vector.provider_keys.clone());
        for key in [vector.build(|text| raw(text).to_owned()), vector.build(value)] {
            assert_eq!(vector.run(&key.unwrap()).unwrap(), expected, "{}", vector.name);
        }
    }
}

#[test]
fn occurrences_follow_what_was_acknowledged() {
    #[derive(Deserialize)]
    struct Attempt {
        name: String,
        steps: Vec<Step>,
    }
    #[derive(Deserialize)]
    struct Step {
        calls: Vec<Call>,
        acknowledged: bool,
        discarded: Vec<String>,
    }
    #[derive(Deserialize)]
    struct Call {
        id: String,
        arguments: String,
        key: KeyId,
    }

    for Attempt { name, steps } in section("occurrences") {
        let turn = ledger().turn("c", "t").unwrap();
        for Step { calls, acknowledged, discarded } in steps {
            let step = turn.step();
            for Call { id, arguments, key } in calls {
                let call = idem::call(Key::step("charge", raw(&arguments)).unwrap());
                let returned = step.call_blocking(id, || call.run_blocking(|| Ok::<_, Error>(())));
                assert_eq!(returned.unwrap().receipt.key, key, "{name}");
            }
            discarded.iter().for_each(|id| step.discard(id));
            if acknowledged {
                step.acknowledge();
            }
        }
    }
}
