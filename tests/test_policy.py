import asyncio
import json
import logging
import traceback

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from guardtrace import BlockAction, FilterAction, GuardrailError, LogAction, load_policy
from guardtrace.policy.document import MAX_JSON_MEGABYTES
from tests.policies import (
    EXAMPLES,
    always,
    builtin,
    custom,
    escalating,
    filtering,
    parameter,
    rule,
    saved,
    tool_resource,
)

SAMPLE = (EXAMPLES / "agent.json").read_text(encoding="utf-8")
CANARY = "canary rule text"


def summary(guard):
    check = guard.check
    return check.name, check.validator, guard.scopes, guard.stages, guard.tools, guard.enabled_for_evals


def meaning(path):
    return [(summary(g), g.action, getattr(g.check, "parameters", None)) for g in load_policy(path)]


def refusal(path):
    with pytest.raises(GuardrailError) as caught:
        load_policy(path)
    assert caught.value.kind == "config"
    assert caught.value.__context__ is None
    assert CANARY not in "".join(traceback.format_exception(caught.value))
    return caught.value.message


@pytest.fixture
def load(tmp_path):
    return lambda guardrail, **fields: load_policy(saved(tmp_path, guardrail, **fields))[0]


def test_each_guardrail_becomes_one_guard_in_order():
    assert [summary(guard) for guard in load_policy(EXAMPLES / "agent.json")] == [
        ("No pay data", "llm_as_judge", {"agent"}, ("pre", "post"), None, True),
        ("Email addresses", "pii_detection", {"llm"}, ("pre", "post"), None, False),
        ("Large refunds", "rules", {"tool"}, ("pre",), {"Issue_refund"}, True),
        ("Hide card numbers", "rules", {"tool"}, ("post",), {"Issue_refund"}, True),
    ]


def respelled(text, change):
    words = (
        "builtInValidator custom llm_as_judge pii_detection text enum number enum-list map-enum Both Text "
        "Email block log escalate filter Info GroupName Agent Llm Tool specific input output greaterThan "
        "always"
    )
    for word in words.split():
        text = text.replace(f'"{word}"', f'"{change(word)}"')
    return text


@pytest.mark.parametrize(
    "data",
    [
        pytest.param(json.dumps(json.loads(SAMPLE)["guardrails"]).encode(), id="bare list"),
        pytest.param(SAMPLE.replace("\n", "\r\n").encode("utf-8-sig"), id="notepad"),
        pytest.param(SAMPLE.encode("utf-16"), id="powershell"),
        pytest.param(respelled(SAMPLE, str.upper).encode(), id="upper case"),
        pytest.param(respelled(SAMPLE, str.lower).encode(), id="lower case"),
        pytest.param(SAMPLE.replace("matchNames", "match_names").encode(), id="snake_case key"),
        pytest.param(SAMPLE.replace("enabledForEvals", "EnabledForEvals").encode(), id="PascalCase key"),
        pytest.param(SAMPLE.replace("false", '"false"').replace(": 2}", ': "2"}').encode(), id="quoted"),
    ],
)
def test_other_ways_to_save_a_policy_load_the_same(tmp_path, data):
    (tmp_path / "saved.json").write_bytes(data)
    assert meaning(tmp_path / "saved.json") == meaning(EXAMPLES / "agent.json")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
def test_a_policy_keeps_its_accents_in_any_encoding(tmp_path, encoding):
    (tmp_path / "agent.json").write_bytes(SAMPLE.replace("No pay data", "Gehälter").encode(encoding))
    assert load_policy(tmp_path / "agent.json")[0].check.name == "Gehälter"


@pytest.mark.parametrize(
    "agent", [{"type": "lowCode"}, {"version": "1.1.0", "messages": [], "settings": {}, "guardrails": None}]
)
def test_an_agent_without_guardrails_has_no_guards_and_one_warning(tmp_path, caplog, agent):
    (tmp_path / "agent.json").write_text(json.dumps(agent))
    assert load_policy(tmp_path / "agent.json") == []
    assert [(each.levelname, "has no guardrails" in each.message) for each in caplog.records] == [
        ("WARNING", True)
    ]


def test_a_byo_name_beside_a_built_in_type_names_both_readings(tmp_path, load):
    message = refusal(saved(tmp_path, builtin(byoValidatorName="mine")))
    assert "set validatorType to 'byo'" in message
    assert "remove byoValidatorName" in message
    assert load(builtin(byoValidatorName="")).check.validator == "llm_as_judge"


@pytest.mark.parametrize(("kind", "operator"), [("word", "contains"), ("number", "equals")])
def test_a_rule_with_operator_and_value_swapped_is_refused_without_the_value(tmp_path, kind, operator):
    message = refusal(saved(tmp_path, custom(rule(kind, "Phoenix", operator))))
    assert "rules[0].operator must be one of" in message
    assert "Phoenix" not in message


def test_the_order_of_thresholds_does_not_change_the_version(load):
    orders = {"Email": 0.5, "Person": 1}, {"Person": 1, "Email": 0.5}
    guardrails = [
        builtin(parameter("map-enum", "entityThresholds", each), validator="pii_detection") for each in orders
    ]
    assert len({load(each).check.version for each in guardrails}) == 1


def test_the_version_of_rules_follows_their_meaning(load):
    def version(*rules, **fields):
        return load(custom(*rules), **fields).check.version

    different = [
        version(),
        version(always("input")),
        version(always("output")),
        version(rule("word", "contains", "a")),
        version(rule("word", "contains", "b")),
        version(rule("word", "matchesRegex", "a")),
        version(rule("word", "matchesRegex", "b")),
        version(rule("word", "contains", "a", "input:x")),
        version(rule("word", "contains", "a", "output:x")),
        version(rule("word", "contains", "a"), resources=[tool_resource("echo", "output")]),
        version(rule("number", "equals", 1)),
    ]
    assert len(set(different)) == len(different)
    assert version(rule("Number", "EQUALS", "1.0")) == different[-1]


def test_an_unknown_validator_and_its_parameters_go_to_the_service_as_written(load, client, service):
    parameters = [parameter("boolean", "strict", True), parameter("enum-list", "entities", ["email"])]
    guard = load(builtin(*parameters, validator="Sentiment"))
    with pytest.raises(GuardrailError, match="feature_disabled"):
        client.evaluate_sync(guard.check, "hello")
    assert service.requests[0].body["validator"] == "Sentiment"
    assert service.requests[0].body["parameters"] == parameters


def test_a_lone_surrogate_in_a_policy_can_be_sent(load, client):
    guard = load(builtin(parameter("text-list", "positiveExamples", ["\ud83d"]), name="Judge \ud83d"))
    assert client.evaluate_sync(guard.check, "hello").passed


@pytest.mark.parametrize(
    ("selector", "scopes", "tools"),
    [
        ({}, {"tool"}, None),
        ({"matchNames": ["Send  mail (v2)"]}, {"tool"}, {"Send_mail_v2"}),
        ({"scopes": ["Agent"], "matchNames": ["echo"]}, {"agent"}, None),
        ({"scopes": ["Llm", "Tool"], "matchNames": []}, {"llm"}, None),
        ({"scopes": ["Llm", "Tool"]}, {"llm", "tool"}, None),
    ],
)
def test_the_selector_decides_scopes_and_tools(load, selector, scopes, tools):
    guard = load(builtin(selector=selector))
    assert (guard.scopes, guard.tools) == (scopes, tools)


@pytest.mark.parametrize(
    ("scopes", "stated", "expected"),
    [
        (["Tool"], "Files", True),
        (["Agent", "Tool"], "both", True),
        (["Tool"], "Text", False),
        (["Tool"], "Everything", False),
        (["Tool"], None, False),
        (["Agent"], "Both", False),
    ],
)
def test_tools_send_files_only_under_an_explicit_detection_scope(load, scopes, stated, expected):
    parameters = [parameter("enum", "detectionScope", stated)] if stated else []
    assert load(builtin(*parameters, scopes=scopes)).tool_files is expected


@pytest.mark.parametrize(
    ("action", "expected"),
    [
        ({"$actionType": "block", "reason": "No."}, BlockAction(detail="No.")),
        ({"$actionType": "log", "severityLevel": "Info"}, LogAction(logging.INFO)),
        ({"$actionType": "log", "severityLevel": "Warning"}, LogAction(logging.WARNING)),
        ({"$actionType": "log", "severityLevel": "Error", "message": "Hm"}, LogAction(logging.ERROR, "Hm")),
        (filtering("input:a", "output:b.c"), FilterAction(input_fields=("a",), output_fields=("b.c",))),
    ],
)
def test_an_action_keeps_its_settings(load, action, expected):
    assert load(builtin(scopes=["Tool"], action=action)).action == expected


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        (3, ("UserEmail", "value", None)),
        ("staticGroupName", ("GroupName", "value", None)),
        ("RoundRobin", ("RoundRobin", "shown", None)),
        (11, ("Workload", "value", ["value"])),
    ],
)
def test_an_escalation_goes_to_its_app_and_recipient(load, kind, expected):
    action = load(builtin(action=escalating(type=kind, value="value", displayName="shown"))).action
    assert (action.app_name, action.app_folder_path) == ("Review", "Shared")
    assert (action.recipient.type, action.recipient.value, action.recipient.values) == expected


@pytest.mark.parametrize("folder", ["solution_folder", ".", ""])
def test_a_placeholder_for_the_folder_of_an_app_means_none(load, folder):
    action = escalating(type=3, value="a@example.com")
    action["app"]["folderName"] = folder
    assert load(builtin(action=action)).action.app_folder_path is None


@pytest.mark.parametrize(
    ("resources", "sources", "stages"),
    [
        ([], None, ("pre",)),
        ([], ["Output"], ("post",)),
        ([tool_resource("other", "output")], None, ("pre",)),
        ([tool_resource("echo", "input", "output")], None, ("post",)),
        ([tool_resource("echo", "input")], ["output"], ("pre",)),
    ],
)
def test_all_fields_means_those_that_the_tool_is_known_to_have(load, resources, sources, stages):
    everywhere = rule("word", "contains", "x")
    everywhere["fieldSelector"]["sources"] = sources
    assert load(custom(everywhere), resources=resources).stages == stages


def beside(folder, name, content):
    path = folder / "resources" / name / "resource.json"
    path.parent.mkdir(parents=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content), encoding="utf-8-sig")
    return path


@pytest.mark.parametrize("kind", ["tool", " Tool ", None])
def test_a_tool_in_the_resources_folder_counts_as_if_it_were_inline(load, tmp_path, client, kind):
    guardrail, tool = (
        custom(rule("word", "contains", "x"), tools=["Look up"]),
        tool_resource("Look up", "output"),
    )
    inline = load(guardrail, resources=[tool])
    beside(tmp_path, "Context", {"$resourceType": "context", "name": "Look up"})
    beside(tmp_path, "List", [])
    beside(tmp_path, "Look up", tool | {"$resourceType": kind})
    guard = load(guardrail)
    assert (guard.stages, guard.check.version) == (("post",), inline.check.version)
    assert not client.evaluate_sync(guard.check, {"a": "x"}, scope="tool", stage="post").passed


def test_a_damaged_resource_is_an_error_only_where_it_could_be_the_tool(load, tmp_path):
    damaged = beside(tmp_path, "Damaged", '{"name": ')
    beside(tmp_path, "Sound", tool_resource("sound", "output"))
    assert load(custom(rule("word", "contains", "x", "input:a"))).stages == ("pre",)
    assert load(custom(rule("word", "contains", "x"), tools=["sound"])).stages == ("post",)
    assert refusal(saved(tmp_path, custom(rule("word", "contains", "x")))).startswith(
        f"{damaged}: not valid JSON"
    )


def test_nested_repeats_in_a_pattern_get_an_answer(load, client):
    check = load(custom(rule("word", "matchesRegex", r"^(\w+\s?)+$"))).check
    sentence = "Please refund the order that I placed last May"
    assert client.evaluate_sync(check, {"a": sentence + "!"}, scope="tool").passed
    assert not client.evaluate_sync(check, {"a": sentence}, scope="tool").passed


async def test_a_runaway_pattern_is_a_rule_error_and_the_loop_runs_meanwhile(load, client):
    check = load(custom(rule("word", "matchesRegex", "(a|aa)+$", "input:rows[*]"))).check
    evaluating = asyncio.create_task(client.evaluate(check, {"rows": ["a" * 80 + "!"] * 1000}, scope="tool"))
    turns = 0
    while not evaluating.done():
        turns += 1
        await asyncio.sleep(0)
    with pytest.raises(GuardrailError, match="matchesRegex rule took over") as caught:
        await evaluating
    assert (caught.value.kind, turns > 20) == ("rule_error", True)
    assert not (await client.evaluate(check, {"rows": ["aaa"]}, scope="tool")).passed


@pytest.mark.parametrize(
    ("guardrail", "message"),
    [
        (builtin(**{"$guardrailType": "neural"}), "$guardrailType is 'neural', but must be one of"),
        (builtin(**{"$guardrailType": CANARY}), "$guardrailType must be one of"),
        (builtin(action={"$actionType": "redact"}), "action.$actionType is 'redact'"),
        (builtin(action=None), "action is missing"),
        (builtin(action={"$actionType": "log", "severityLevel": "Fatal"}), "action.severityLevel is 'Fatal'"),
        (builtin(action=filtering("input:a")), "action is a filter, which works at Tool scope only"),
        (builtin(action=escalating(type=4, assetName="Boss")), "action.recipient is read from an asset"),
        (builtin(action=escalating(type=1, source="toolOutput")), "action.recipient is read from"),
        (builtin(action=escalating(type=99, value="x")), "action.recipient.type must be one of"),
        (builtin(selector=None), "selector is missing"),
        (builtin(scopes=[]), "selector.scopes is empty"),
        (builtin(scopes=["Agent", "Flow"]), "selector.scopes[1] is 'Flow'"),
        (builtin(scopes=["Tool"], tools=[]), "selector.matchNames is empty"),
        (builtin(validator="byo"), "byoValidatorName is missing"),
        (builtin(byoValidatorName="mine"), "byoValidatorName stands beside the validatorType 'llm_as_judge'"),
        (builtin(enabledForEvals="sometimes"), "enabledForEvals must be true or false"),
        (builtin(enabledForEvals=True, enabled_for_evals=False), "enabledForEvals is given twice"),
        (builtin(parameter("number", "threshold", CANARY)), "validatorParameters[2].value must be a number"),
        (custom(selector={"scopes": ["Tool", "Llm"]}), "selector.scopes must be Tool alone"),
        (custom({"$ruleType": "date"}), "rules[0].$ruleType is 'date'"),
        (custom(rule("number", "contains", 1)), "rules[0].operator is 'contains'"),
        (custom(rule("word", "contains", None)), "rules[0].value is missing"),
        (custom(rule("word", "matchesRegex", f"(?P<{CANARY}>a)")), "rules[0].value is not a regular"),
        (custom(rule("word", "matchesRegex", "a{99999999999}")), "rules[0].value is not a regular"),
        (custom(rule("word", "matchesRegex", "(?a)(?u)")), "rules[0].value is not a regular"),
        (custom(rule("word", "isEmpty", None), tools=["bare"]), "rules[0].fieldSelector selects all fields"),
        (
            custom(
                rule("word", "isEmpty", None) | {"fieldSelector": {"$selectorType": "specific", "fields": []}}
            ),
            "rules[0].fieldSelector.fields is empty",
        ),
        (custom(always("input"), always("output")), "rules has an always rule on input"),
        (custom(always("input"), action=filtering("output:a")), "action.fields has no input field"),
    ],
)
def test_a_guardrail_that_cannot_work_is_named_with_its_place(tmp_path, guardrail, message):
    path = saved(tmp_path, builtin(), guardrail | {"name": "Odd"}, resources=[tool_resource("bare")])
    assert refusal(path).startswith(f"{path}: guardrail 'Odd': $.guardrails[1].{message}")


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "not valid JSON at column 1"),
        (f'[\n"{CANARY}",\n,]'.encode(), "not valid JSON at line 3, column 1"),
        (f'["{CANARY}"]'.encode("utf-16-le"), "UTF-16 without a byte-order mark"),
        (b'{"type": "lowCode", "guardrail": []}', "'guardrail' looks like a misspelling"),
        (json.dumps(tool_resource("echo", "input")).encode(), "$.guardrails is missing"),
        (json.dumps(builtin()).encode(), "$.guardrails is missing"),
        (b'{"name": "package"}', "$.guardrails is missing"),
        (b"7", "$ must be a list"),
        (b"[{}]", "$[0].name is missing"),
        (b'{"guardrails": [7], "guardrails": []}', "the key 'guardrails' twice"),
        (b"[" * 300 + b"]" * 300, "nested over 200 levels"),
        (b"[" * 100_000, "nested over 200 levels"),
        (b"1" * 5000, "too many digits"),
        (b" " * (MAX_JSON_MEGABYTES * 2**20 + 1), "over the limit of 8 MB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_is_no_policy_is_refused_with_the_cause(tmp_path, data, message):
    (tmp_path / "agent.json").write_bytes(data)
    assert message in refusal(tmp_path / "agent.json")


def test_a_missing_file_is_named(tmp_path):
    assert refusal(tmp_path / "gone.json") == f"{tmp_path / 'gone.json'}: No such file or directory"


def places(value):
    """Every container and key in a document."""
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places(value[key])


WORDS = st.sampled_from(
    ["all", "always", "word", "boolean", "matchesRegex", "byo", "Tool", "output", "filter"]
)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=6) | WORDS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=3), inner, max_size=2),
    max_leaves=3,
)


@settings(max_examples=150)
@given(edits=st.lists(st.tuples(st.integers(0, 500), VALUES), min_size=1, max_size=3))
def test_a_damaged_policy_loads_whole_or_is_refused_with_a_place(tmp_path, edits):
    document = json.loads(SAMPLE) | {"resources": [tool_resource("Issue refund", "input")]}
    for at, value in edits:
        spots = list(places(document))
        container, key = spots[at % len(spots)]
        container[key] = value
    path = tmp_path / "agent.json"
    path.write_text(json.dumps(document))
    try:
        guards = load_policy(path)
    except GuardrailError:
        guards = None
    if guards is None:
        assert ": $." in refusal(path)
    else:
        assert len(guards) == len(document["guardrails"] or [])
