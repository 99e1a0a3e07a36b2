import json
import re
import shlex
import subprocess
import sys
import uuid
from contextlib import closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from typer.testing import CliRunner

from guardtrace import GuardrailClient
from guardtrace.cli import app
from guardtrace.cli.check import cases as case_files
from guardtrace.cli.check.files import Attacher
from guardtrace.cli.check.sample import Place
from guardtrace.errors import ConfigError
from guardtrace.sandbox import Fault
from tests.documents.files import docx_with
from tests.policies import EXAMPLES, builtin, custom, parameter, rule, saved
from tests.sandbox.fake_model import FakeModel, judgement
from tests.support import BAD, inputs

RULE = ("--rule", "No magic words.")
SANDBOX = (*RULE, "--sandbox", "--phrase", BAD)
POLICY = ("--policy", EXAMPLES / "agent.json", "--sandbox")
ROOT = EXAMPLES.parents[1]


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def check(*arguments, stdin=b""):
    return CliRunner().invoke(app, ["check", *map(str, arguments)], input=stdin, catch_exceptions=False)


def report(*arguments):
    result = check(*arguments, "--json")
    return result.exit_code, json.loads(result.stdout)


def outcomes(document):
    return {each["name"]: each["outcome"] for each in document["guardrails"]}


def written(path, content):
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def cases(folder, *entries):
    return written(folder / "cases.jsonl", "".join(json.dumps(each) + "\n" for each in entries))


def refusal(*arguments, stdin=b""):
    result = check(*arguments, stdin=stdin)
    assert (result.exit_code, result.stdout) == (2, "")
    return result.stderr


def test_text_comes_from_an_argument_a_file_or_standard_input(service, tmp_path):
    data = "Zoë\r\nok".encode("utf-8-sig")
    results = [
        check(*RULE, "Zoë\r\nok"),
        check(*RULE, "--file", written(tmp_path / "note.txt", data)),
        check(*RULE, stdin=data),
        check(*RULE, "-", stdin=data),
        check(*RULE, "--file", "-", stdin=data),
    ]
    assert [result.exit_code for result in results] == [0] * 5
    assert inputs(service) == ["Zoë\r\nok"] * 5


def test_a_rule_goes_out_with_its_model_and_threshold(service):
    assert check("--rule", "No \udcff.", "--model", "small", "--threshold", "0", BAD).exit_code == 1
    sent = {each["id"]: each["value"] for each in service.requests[0].body["parameters"]}
    assert (sent["guardrailText"], sent["model"], sent["threshold"]) == ("No \ufffd.", "small", 0)


@pytest.mark.parametrize(
    ("name", "content", "code", "status"),
    [("a.txt", "fine", 0, "accepted"), ("a.txt", BAD, 1, "flagged"), ("a.zip", "PK", 3, "rejected")],
)
def test_the_exit_code_and_report_say_what_became_of_a_local_file(tmp_path, name, content, code, status):
    written(tmp_path / name, content)
    exit_code, document = report(*SANDBOX, "--attach", name)
    files = document["guardrails"][0]["files"]
    assert (exit_code, [(file["name"], file["status"]) for file in files]) == (code, [(name, status)])


def test_the_sandbox_says_why_it_rejected_a_file(tmp_path):
    written(tmp_path / "a.zip", "PK")
    assert "Sandbox: attachment a.zip cannot be read: " in check(*SANDBOX, "--attach", "a.zip").stdout


def test_a_service_takes_ids_names_and_references(service):
    a, b, c = (service.add_file(name, "fine") for name in ("a.txt", "b: 1.csv", "c.md"))
    given = (a["id"].upper(), f"{b['id']}:b: 1.csv", json.dumps(c))
    assert check(*RULE, *(f"--attach={each}" for each in given)).exit_code == 0
    first, *rest = service.requests[0].body["attachments"]
    assert (first["id"], rest) == (a["id"], [b, c])


def test_an_error_is_no_pass_even_for_a_guardrail_that_only_logs(service, tmp_path):
    service.inject(Fault(status=500), times=None)
    policy = saved(tmp_path, builtin(action={"$actionType": "log", "severityLevel": "Info"}))
    code, document = report("--policy", policy, "hello")
    assert (code, document["guardrails"][0]["error"]["kind"]) == (2, "service_error")


def test_an_error_outranks_a_violation_and_only_leaves_it_out(tmp_path):
    options = (
        "--sandbox",
        "salary",
        "--policy",
        saved(tmp_path, builtin(), builtin(name="X", validator="x")),
    )
    code, document = report(*options)
    assert (code, outcomes(document)) == (2, {"Judge": "violated", "X": "error"})
    assert check(*options, "--only", "Judge").exit_code == 1


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (["salary a@example.com"], {"No pay data": "violated", "Email addresses": "violated"}),
        (["salary", "--scope", "LLM"], {"Email addresses": "passed"}),
        (['{"amount": 501}', "--tool", "Issue refund"], {"Large refunds": "violated"}),
        (['{"amount": 500}', "--scope", "tool"], {"Large refunds": "passed"}),
        (["done", "--tool", "Issue_refund", "--stage", "post"], {"Hide card numbers": "violated"}),
    ],
)
def test_each_guardrail_is_either_run_or_listed_as_not_run(options, expected):
    _, document = report(*POLICY, *options)
    assert outcomes(document) == expected
    assert len({*expected, *(each["name"] for each in document["not_run"])}) == 4


def test_a_validator_that_serves_only_post_runs_there(service, tmp_path):
    service.inject(Fault(body={"result": "PASSED"}))
    code, document = report("--policy", saved(tmp_path, builtin(validator="intellectual_property")), "hello")
    assert (code, document["guardrails"][0]["stage"]) == (0, "post")


def test_a_post_rule_reads_the_given_input(tmp_path):
    both = custom(rule("number", "equals", 1, "input:a"), rule("word", "equals", "ok", "output:output"))
    options = ("--policy", saved(tmp_path, both), "--tool", "echo", "--stage", "post", "ok", "--input")
    assert [check(*options, json.dumps({"a": a})).exit_code for a in (1, 2)] == [1, 0]


@pytest.mark.parametrize(("scope", "status"), [(["Both"], "flagged"), ([], "gated")])
def test_a_tool_guardrail_gets_files_only_if_it_asks_for_them(tmp_path, scope, status):
    guardrail = builtin(*(parameter("enum", "detectionScope", each) for each in scope), scopes=["Tool"])
    options = ("--policy", saved(tmp_path, guardrail), "--attach", written(tmp_path / "a.txt", "salary"))
    _, document = report(*options, "--sandbox", "--tool", "echo", "{}")
    assert document["guardrails"][0]["files"][0]["status"] == status


def test_running_no_guardrail_is_an_error(tmp_path):
    assert "'Large refunds': it is for other tools: Issue_refund" in refusal(*POLICY, "--tool", "x", "{}")
    assert "has no guardrails" in refusal("--policy", saved(tmp_path), "hello")
    files_only = saved(tmp_path, builtin(parameter("enum", "detectionScope", "Files")))
    assert "it judges only files, and none is attached" in refusal("--policy", files_only, "hello")


def test_a_reason_is_printed_as_inert_text(service):
    service.inject(Fault(body={"result": "VALIDATION_FAILED", "details": "[red]a[/x] \x1b[2J :fire: \u202e"}))
    assert "[red]a[/x] \\x1b[2J :fire: \\u202e" in check(*RULE, "hello").stdout


def test_the_sandbox_is_asked_wherever_the_environment_points(service, monkeypatch):
    for name in ("UIPATH_SERVICE_URL_AGENTSRUNTIME", "http_proxy"):
        monkeypatch.setenv(name, service.url.removesuffix("/sandbox/default"))
    assert check(*SANDBOX, BAD).exit_code == 1
    assert service.requests == []


def test_a_judge_model_decides_in_the_sandbox():
    with closing(FakeModel()) as model:
        model.replies.append(judgement(6))
        result = check(*RULE, "--sandbox", "--judge-url", model.url, "--judge-model", "tiny", "hello")
    assert result.exit_code == 1
    assert "It names a wage." in result.stdout


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["hello"], "either --policy or --rule"),
        ([*POLICY, *RULE, "hello"], "either --policy or --rule"),
        (["--rule", " ", "hello"], "--rule is empty"),
        ([*POLICY, "--threshold", "0", "hello"], "go with --rule"),
        ([*RULE, "--only", "x", "hello"], "--only goes with --policy"),
        ([*POLICY, "--only", "x", "hello"], "has no guardrail 'x'; it has 'No pay data'"),
        ([*RULE, "--phrase", "x", "hello"], "go with --sandbox"),
        ([*RULE, "--cases", "a.txt", "hello"], "come from each case"),
        ([*RULE, "--text-field", "data", "hello"], "go with --cases"),
        ([*RULE], "there is nothing to check"),
        ([*RULE, "a.txt"], "a.txt is a file: pass it with --file"),
        ([*RULE, "hello", "--file", "a.txt"], "not both"),
        ([*RULE, "--file", "gone.txt"], "gone.txt: No such file"),
        ([*RULE, "--attach", "missing.txt"], "is not an attachment's id or a local file"),
        ([*SANDBOX, "--attach", uuid.UUID(int=1)], "with --sandbox attachments are paths"),
        ([*RULE, "--tool", "echo", "hello"], "the tool's arguments as a JSON object"),
        ([*RULE, "--tool", "echo", "--scope", "llm", "{}"], "the scope cannot be llm"),
        ([*RULE, "--input", "{}", "hello"], "an input goes with a tool's result"),
        ([*RULE, "--timeout", "0", "hello"], "above zero"),
    ],
)
def test_a_mistake_is_named_before_any_request(service, tmp_path, options, message):
    written(tmp_path / "a.txt", "fine")
    assert message in refusal(*options)
    assert service.requests == []


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_text_cases_and_attachments_read_like_their_utf8_twins(tmp_path, encoding):
    options, text = (*RULE, "--sandbox", "--phrase", "Gehälter"), "Die Gehälter, in €"
    path = written(tmp_path / "a.txt", text.encode(encoding))
    case = json.dumps({"text": text, "expect": "violated"}, ensure_ascii=False)
    assert check(*options, stdin=text.encode(encoding)).exit_code == 1
    assert check(*options, "--file", path).exit_code == 1
    assert check(*options, "--attach", path).exit_code == 1
    assert check(*options, "--cases", written(tmp_path / "c.jsonl", case.encode(encoding))).exit_code == 0


@pytest.mark.parametrize("options", [RULE, SANDBOX], ids=["service", "sandbox"])
def test_a_local_document_is_judged(service, tmp_path, options):
    path = written(tmp_path / "a.docx", docx_with(lambda document: document.add_paragraph(BAD)))
    exit_code, document = report(*options, "--attach", path, "Hello")
    assert (exit_code, document["guardrails"][0]["files"][0]["status"]) == (1, "flagged")


@pytest.mark.parametrize("option", ["--file", "--attach", "--cases"])
def test_an_unclear_encoding_is_refused_with_the_cause(tmp_path, option):
    written(tmp_path / "a.txt", BAD.encode("utf-16-le"))
    assert "a.txt: holds NUL bytes" in refusal(*SANDBOX, option, "a.txt")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_dotenv_file_reads_like_its_utf8_twin(service, tmp_path, monkeypatch, encoding):
    monkeypatch.delenv("UIPATH_URL")
    written(tmp_path / ".env", f"UIPATH_URL={service.url}\r\n# für später\r\n".encode(encoding))
    assert check(*RULE, BAD).exit_code == 1


def test_an_unreadable_dotenv_file_is_an_error_and_no_violation(tmp_path):
    written(tmp_path / ".env", "UIPATH_ACCESS_TOKEN=secret".encode("utf-16-le"))
    message = refusal(*SANDBOX, "hello")
    assert (message.startswith("Error: .env: holds NUL bytes"), "secret" in message) == (True, False)


def test_a_virtual_environment_named_dotenv_is_left_alone(tmp_path):
    (tmp_path / ".env").mkdir()
    assert check(*SANDBOX, "hello").exit_code == 0


@pytest.mark.parametrize(
    ("sizes", "message"),
    [
        ({"a.txt": 5}, "text of over 5 MB"),
        ({"a.pdf": 10}, "limit of 10 MB"),
        ({"a.pdf": 5, "b.png": 5}, "add up"),
    ],
)
def test_files_that_would_be_skipped_unseen_are_refused(tmp_path, sizes, message):
    paths = [written(tmp_path / name, b" " * (size * 2**20 + 1)) for name, size in sizes.items()]
    assert message in refusal(*SANDBOX, *(f"--attach={path}" for path in paths))


def test_json_output_is_json_for_a_bad_policy_too():
    code, document = report("--policy", "gone.json", "hello")
    assert (code, document["outcome"], document["error"]["kind"]) == (2, "error", "config")


def test_cases_list_their_misses_and_false_alarms_by_line(tmp_path):
    path = cases(
        tmp_path,
        {"text": BAD, "expect": "violated"},
        {"text": "slipped by", "expect": "violated"},
        {"text": BAD, "expect": "passed", "name": "harmless"},
    )
    result = check(*SANDBOX, "--cases", path)
    assert (result.exit_code, result.stderr) == (1, "")
    assert "Misses\n  line 2: slipped by\n" in result.stdout
    assert "False alarms\n  line 3: harmless\n" in result.stdout
    assert result.stdout.endswith("1 of 3 correct; misses 1, false alarms 1, degraded 0, errors 0\n")


@pytest.mark.parametrize(
    ("name", "expect", "code", "finding"),
    [
        ("a.txt", "violated", 0, "correct"),
        ("a.zip", "passed", 3, "degraded"),
        ("a.zip", "violated", 1, "miss"),
    ],
)
def test_a_case_finds_its_files_beside_the_cases_file(tmp_path, name, expect, code, finding):
    written(tmp_path / "set" / name, BAD)
    path = cases(tmp_path / "set", {"attachments": [name], "expect": expect})
    exit_code, document = report(*SANDBOX, "--cases", path)
    assert (exit_code, document["cases"][0]["finding"], document["counts"][finding]) == (code, finding, 1)


def test_a_case_without_a_verdict_is_an_error_and_the_rest_still_run(service, tmp_path):
    service.inject(Fault(status=400))
    path = cases(tmp_path, *[{"text": BAD, "expect": "violated"}] * 2)
    code, document = report(*RULE, "--cases", path, "--concurrency", "1")
    assert (code, [case["finding"] for case in document["cases"]]) == (2, ["error", "correct"])


@pytest.mark.parametrize("concurrency", [1, 3])
def test_cases_run_as_many_at_once_as_is_asked(service, tmp_path, monkeypatch, concurrency):
    running, counts, evaluate = set(), [], GuardrailClient.evaluate

    async def counted(self, check, text, **options):
        running.add(text)
        counts.append(len(running))
        verdict = await evaluate(self, check, text, **options)
        running.remove(text)
        return verdict

    monkeypatch.setattr(GuardrailClient, "evaluate", counted)
    path = cases(tmp_path, *({"text": f"case {number}", "expect": "passed"} for number in range(5)))
    assert check(*RULE, "--cases", path, "--concurrency", concurrency).exit_code == 0
    assert max(counts) == concurrency


def test_a_terminal_gets_a_progress_bar_apart_from_the_results(service, tmp_path, monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    result = check(*RULE, "--json", "--cases", cases(tmp_path, *[{"text": "fine", "expect": "passed"}] * 2))
    assert "2/2" in result.stderr
    assert json.loads(result.stdout)["outcome"] == "passed"


def test_a_case_takes_its_place_from_the_options_unless_it_states_one(tmp_path):
    path = cases(
        tmp_path,
        {"text": {"amount": 501}, "expect": "violated"},
        {"text": "salary", "scope": "Agent", "expect": "violated"},
    )
    code, document = report(*POLICY, "--tool", "Issue refund", "--cases", path)
    assert (code, [each["name"] for each in document["not_run"]]) == (
        0,
        ["Email addresses", "Hide card numbers"],
    )


@pytest.mark.parametrize("key", ["data", "input"])
def test_options_name_the_text_and_label_and_other_keys_are_ignored(service, tmp_path, key):
    path = cases(
        tmp_path,
        {"id": 1, key: BAD, "label": "violated", "text": "not this", "num_attachments": 0},
        {"id": 2, key: "fine", "label": "passed"},
    )
    assert check(*RULE, "--cases", path, "--text-field", key, "--label-field", "label").exit_code == 0
    assert sorted(inputs(service)) == sorted([BAD, "fine"])


@pytest.mark.parametrize(
    ("bad", "good", "given"), [(1.0, 0, "1"), (True, False, "True"), ("Unsafe", "safe", "unsafe")]
)
def test_other_labels_count_once_the_violated_one_is_named(tmp_path, bad, good, given):
    options = (
        *SANDBOX,
        "--cases",
        cases(tmp_path, {"text": BAD, "expect": bad}, {"text": "a", "expect": good}),
    )
    assert "give --violated-label" in refusal(*options)
    assert "no case has a label that" in refusal(*options, "--violated-label", "typo")
    assert check(*options, "--violated-label", given).exit_code == 0


def test_cases_saved_on_windows_keep_their_text_and_line_numbers(service, tmp_path):
    lines = '{"Text": "a\u2028b", "Expect": "PASSED"}\r\n\r\n{"text": "Zoë", "expect": "pass"}'
    code, document = report(*RULE, "--cases", written(tmp_path / "c.jsonl", lines.encode("utf-8-sig")))
    assert (code, [case["line"] for case in document["cases"]]) == (0, [1, 3])
    assert sorted(inputs(service)) == ["Zoë", "a\u2028b"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"text": "a"', "line 2: not valid JSON at column 13"),
        ("[", "line 2: each line must be one whole JSON object"),
        ("{", "line 2: each line must be one whole JSON object"),
        ('{"text": "a"}', "line 2: $.expect is missing"),
        ('{"text": "a", "expect": true}', "line 2: $.expect must be one of passed, violated"),
        ('{"text": " ", "expect": "passed"}', "line 2: there is nothing to check"),
        ('{"text": "a", "expect": "passed", "attachment": []}', "has 'attachment' but no 'attachments'"),
        (
            '{"data": "a", "expect": "passed"}',
            "line 2: $.text is missing, so there is nothing to check; --text-field",
        ),
        ('{"expect": "passed", "attachments": ["a.txt"]}', "line 2: a.txt is not an attachment's id"),
        ('{"text": {}, "expect": "passed", "tool": "echo"}', "line 2 ('Judge': it is for agent scope)"),
    ],
)
def test_a_bad_case_is_named_before_any_request(service, tmp_path, line, message):
    path = written(tmp_path / "c.jsonl", '{"text": "fine", "expect": "passed"}\n' + line + "\n")
    assert message in refusal("--policy", saved(tmp_path, builtin()), "--cases", path)
    assert service.requests == []


def test_no_cases_and_too_many_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(case_files, "MAX_CASES", 2)
    assert "there are no cases" in refusal(*SANDBOX, "--cases", cases(tmp_path))
    assert "over 2 cases" in refusal(
        *SANDBOX, "--cases", cases(tmp_path, *[{"text": "a", "expect": "pass"}] * 3)
    )


WORDS = st.sampled_from(["passed", "tool", "post", "{}", "{", "a\0", "\ud83d", ".", str(uuid.UUID(int=1))])
VALUES = st.recursive(
    st.none() | st.integers() | st.floats() | st.text(max_size=5) | WORDS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["id", "fileName"]), inner),
    max_leaves=3,
)
EDITS = st.dictionaries(
    st.sampled_from(["text", "expect", "name", "attachments", "scope", "stage", "tool", "input"]),
    VALUES,
    max_size=3,
)


@settings(max_examples=150)
@given(edits=EDITS, local=st.booleans())
def test_any_line_is_one_case_or_an_error_with_its_number(service, tmp_path, edits, local):
    path = cases(tmp_path, {"text": "{}", "expect": "passed"} | edits)
    try:
        found = [
            f"{path} line {c.line}:"
            for c in case_files.read_cases(
                path, case_files.Layout(), Place(), Attacher(service if local else None)
            )
        ]
    except ConfigError as error:
        found = [error.message]
    assert [each.startswith(f"{path} line 1:") for each in found] == [True]


def documented_commands():
    page = (ROOT / "docs" / "trying-rules.md").read_text(encoding="utf-8")
    for block in re.findall(r"```console\n(.*?)```", page, re.DOTALL):
        for example in re.split(r"^\$ ", block, flags=re.MULTILINE)[1:]:
            command, _, output = example.replace("\\\n", "").partition("\n")
            yield pytest.param(command, output, id=command[17:])


@pytest.mark.parametrize(("command", "output"), list(documented_commands()))
def test_the_manual_shows_what_the_command_prints(service, monkeypatch, command, output):
    monkeypatch.chdir(ROOT)
    program, name, *arguments = shlex.split(command)
    assert (program, name) == ("guardtrace", "check")
    assert check(*arguments).stdout == output


def test_the_installed_command_reads_a_pipe_and_logs_nothing(tmp_path):
    written(tmp_path / "a.zip", "PK")
    command = [sys.executable, "-m", "guardtrace", "check", *SANDBOX, "--attach", "a.zip"]
    result = subprocess.run(command, input=b"hello", capture_output=True)
    assert (result.returncode, result.stderr) == (3, b"")
    assert b"file a.zip: rejected, so not judged" in result.stdout
