use idem_agent::ToolCall;
use idem_agent::stream::{Format::OpenAiResponses, Reason};
use serde_json::{Value, json};

use crate::wire::{charge, event, halves, read, reason, values};

fn item(call: &ToolCall, status: &str) -> Value {
    json!({"type": "function_call", "call_id": call.id, "namespace": call.namespace, "name": call.tool, "arguments": call.arguments, "status": status})
}

fn done(index: usize, item: Value) -> String {
    event(json!({"type": "response.output_item.done", "output_index": index, "item": item}))
}

/// Everything but the item's end.
fn arguments(index: usize, call: &ToolCall) -> String {
    let empty = item(&ToolCall::new(&call.id, &call.tool, ""), "in_progress");
    let delta = |piece| {
        event(
            json!({"type": "response.function_call_arguments.delta", "output_index": index, "delta": piece}),
        )
    };
    event(json!({"type": "response.output_item.added", "output_index": index, "item": empty}))
        + &halves(&call.arguments).map(delta).concat()
        + &event(json!({"type": "response.function_call_arguments.done", "output_index": index}))
}

pub fn call(index: usize, call: &ToolCall, status: &str) -> String {
    arguments(index, call) + &done(index, item(call, status))
}

fn end(name: &str, response: Value) -> String {
    event(json!({"type": format!("response.{name}"), "response": response}))
}

pub fn completed(output: &[Value]) -> String {
    end("completed", json!({"status": "completed", "error": null, "output": output}))
}

#[test]
fn whole_arguments_are_withheld_after_an_unsafe_ending() {
    let created = end("created", json!({}));
    let refusal = json!({"type": "message", "content": [{"type": "refusal", "refusal": "No."}]});
    for (ending, expected) in [
        (
            end("incomplete", json!({"incomplete_details": {"reason": "max_output_tokens"}})),
            Reason::Truncated,
        ),
        (end("completed", json!({"status": "incomplete"})), Reason::Truncated),
        (call(1, &charge("b", 2), "incomplete") + &completed(&[]), Reason::Truncated),
        (arguments(1, &charge("b", 2)) + &completed(&[]), Reason::Truncated),
        (completed(&[item(&charge("a", 1), "incomplete")]), Reason::Truncated),
        (
            end("incomplete", json!({"incomplete_details": {"reason": "content_filter"}})),
            Reason::Refused,
        ),
        (
            event(json!({"type": "response.refusal.delta", "delta": "No."})) + &completed(&[]),
            Reason::Refused,
        ),
        (completed(&[refusal]), Reason::Refused),
        (end("failed", json!({"error": {"message": "busy"}})), Reason::ProviderError),
        (end("failed", Value::Null), Reason::ProviderError),
        (end("completed", json!({"status": "something_new"})), Reason::UnknownEnding),
        (completed(&[item(&charge("a", 100), "completed")]), Reason::Malformed),
        (completed(&["b", "a"].map(|id| item(&charge(id, 1), "completed"))), Reason::Malformed),
        (
            call(0, &charge("a", 1), "completed")
                + &completed(&[item(&charge("a", 1), "completed")]),
            Reason::Malformed,
        ),
        (created.clone() + &completed(&[]), Reason::Malformed),
    ] {
        let body = created.clone() + &call(0, &charge("a", 1), "completed") + &ending;
        assert_eq!(reason(OpenAiResponses, body), expected, "{ending}");
    }
}

#[test]
fn a_call_is_released_once_however_many_events_report_it() {
    let calls = [charge("a", 1), charge("b", 2)];
    let items = calls.each_ref().map(|call| item(call, "completed"));
    let dones = done(0, items[0].clone()) + &done(1, items[1].clone());
    let starts = arguments(0, &calls[0]) + &arguments(1, &calls[1]);
    for body in [
        completed(&items),
        dones.clone() + &completed(&[]),
        starts.clone() + &completed(&items),
        arguments(0, &calls[0]) + &starts + &dones + &completed(&items),
        starts + &dones + &dones + &completed(&items),
        call(0, &calls[0], "completed") + &call(0, &calls[1], "completed") + &completed(&items),
    ] {
        assert_eq!(read(OpenAiResponses, &body).unwrap().calls, calls, "{body}");
    }
}

#[test]
fn the_providers_own_tools_are_not_released_and_text_comes_once() {
    let mcp = json!({"type": "mcp_call", "name": "charge", "arguments": "{}", "status": "failed"});
    let message = json!({"type": "message", "content": [{"type": "output_text", "text": "Done."}]});
    let ending = done(0, mcp.clone()) + &completed(&[mcp, message]);
    for streamed in
        [String::new(), event(json!({"type": "response.output_text.delta", "delta": "Done."}))]
    {
        let reply = read(OpenAiResponses, streamed + &ending).unwrap();
        assert_eq!((reply.text.as_str(), reply.all_calls()), ("Done.", vec![]));
    }
}

#[test]
fn a_namespace_that_changes_is_malformed() {
    let [eu, us] = ["eu", "us"].map(|namespace| {
        let mut call = charge("a", 1);
        call.namespace = Some(namespace.to_owned());
        item(&call, "completed")
    });
    assert_eq!(reason(OpenAiResponses, done(0, eu) + &completed(&[us])), Reason::Malformed);
}

#[test]
fn a_custom_call_has_its_text_as_the_argument_input() {
    let custom =
        |input| json!({"type": "custom_tool_call", "call_id": "a", "name": "sql", "input": input});
    let text = r#""{ not JSON""#;
    let streamed = event(
        json!({"type": "response.output_item.added", "output_index": 0, "item": custom("")}),
    ) + &event(
        json!({"type": "response.custom_tool_call_input.delta", "output_index": 0, "delta": text}),
    );
    let mut expected = ToolCall::new("a", "sql", json!({"input": text}));
    expected.is_custom = true;
    for body in [
        completed(&[custom(text)]),
        streamed.clone() + &done(0, custom("")) + &completed(&[]),
        streamed.clone() + &done(0, custom(text)) + &completed(&[custom(text)]),
    ] {
        assert_eq!(read(OpenAiResponses, body).unwrap().calls, [expected.clone()]);
    }
    assert_eq!(reason(OpenAiResponses, streamed + &completed(&[])), Reason::Truncated);
    let function = done(0, item(&ToolCall::new("a", "sql", text), "completed"));
    assert_eq!(reason(OpenAiResponses, function + &completed(&[custom(text)])), Reason::Malformed);
}

#[test]
fn reasoning_and_other_work_for_the_client_are_handed_on_once() {
    let items = [
        json!({"type": "reasoning", "id": "r", "summary": [], "encrypted_content": "e"}),
        json!({"type": "computer_call", "call_id": "a", "status": "completed"}),
        json!({"type": "tool_search_call", "execution": "client", "arguments": {}}),
        json!({"type": "shell_call", "environment": {"type": "local"}}),
        json!({"type": "shell_call", "environment": {"type": "container_reference"}}),
        json!({"type": "tool_search_call", "execution": "server"}),
    ];
    let dones: String =
        items.iter().cloned().enumerate().map(|(at, item)| done(at, item)).collect();
    for body in [completed(&items), dones.repeat(2) + &completed(&[]), dones + &completed(&items)] {
        let reply = read(OpenAiResponses, body).unwrap();
        assert_eq!(values(&reply.reasoning), items[..1]);
        assert_eq!(values(&reply.unread), items[1..4]);
    }
    let added = event(json!({"type": "response.output_item.added", "item": items[1]}));
    let cut = done(0, json!({"type": "computer_call", "status": "incomplete"}));
    for unfinished in [added, cut] {
        assert_eq!(reason(OpenAiResponses, unfinished + &completed(&[])), Reason::Truncated);
    }
}

#[test]
fn arguments_encoded_twice_are_one_whole_call() {
    let twice = ToolCall::new("a", "charge", json!(charge("a", 1).arguments));
    let body = call(0, &twice, "completed") + &completed(&[item(&twice, "completed")]);
    assert_eq!(read(OpenAiResponses, body).unwrap().calls, [charge("a", 1)]);
}
