"""Every key here is drawn at random when the tests run."""

import base64
import json
from urllib.parse import quote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.secrets.corpus import BASE32, HARMLESS, KEYS, Draw, pem, samples
from guardtrace import Finding, Guard, MaskAction, secrets

CHECK = secrets()
DRAW = Draw("tests")
TOKEN = "ghp_" + DRAW.base62(36)
PRIVATE_KEY = pem(DRAW, "EC PRIVATE KEY")


def found(text):
    return [text[each.start : each.end] for each in CHECK.find(text)]


@pytest.mark.parametrize("kind", list(KEYS)[::2])
def test_a_generated_secret_is_found_exactly(kind):
    for sample in samples({kind: KEYS[kind]}, "tuning", 30):
        assert found(sample.text) == [sample.text[sample.start : sample.end]], sample.text


def test_generated_ids_are_not_found():
    assert [sample.text for sample in samples(HARMLESS, "tuning", 30) if found(sample.text)] == []


def test_a_key_is_found_in_any_punctuation_and_spelling():
    for mark in "!\"#$%&'()*+,-./:;<=>?@[\\]^_`{|}~ \n\t。":
        assert found(f"a{mark}{TOKEN}{mark}a") == [TOKEN], mark
    for text in (repr(f"a\n{TOKEN}\n"), quote(f"a={TOKEN} b"), f"\x1b[31m{TOKEN}", json.dumps([f"é{TOKEN}"])):
        assert found(text) == [TOKEN], text
    split = f"{TOKEN[:9]}\u200b{TOKEN[9:]}"
    assert found(split) == [split]


def test_an_unknown_issuers_key_is_found_if_its_prefix_says_what_it_is():
    key = "acme_pat_" + DRAW.base62(40)
    assert found(f"Use {key}.") == [key]
    assert found("acme_job_" + DRAW.base62(40)) == found("cache_key_" + DRAW.hex(40)) == []


def test_the_secret_that_follows_an_aws_key_is_found_too():
    key, secret = "AKIA" + DRAW.of(BASE32, 16), DRAW.base64(30)
    assert found(f"ann,{key},{secret},x") == [key, secret]
    assert found(secret) == []


@pytest.mark.parametrize(
    "key",
    [
        PRIVATE_KEY,
        PRIVATE_KEY.replace("\n", " "),
        PRIVATE_KEY.replace("\n", "\r\n> "),
        PRIVATE_KEY.replace("\n", "\nProc-Type: 4,ENCRYPTED\n\n", 1),
        PRIVATE_KEY.rpartition("\n")[0],
        pem(DRAW, "PGP PRIVATE KEY BLOCK"),
        base64.b64encode(PRIVATE_KEY.encode()).decode(),
        base64.b64encode(pem(DRAW, "PRIVATE KEY").encode()).decode(),
        base64.b64encode(pem(DRAW, "OPENSSH PRIVATE KEY").encode()).decode(),
    ],
    ids=range(9),
)
def test_a_private_key_is_one_finding(key):
    assert CHECK.find(f"Key:\n{key}\nIs it right?") == (Finding("PrivateKey", 5, 5 + len(key)),)
    assert found(json.dumps({"a": key, "b": 1})) == [json.dumps(key)[1:-1]]


@pytest.mark.parametrize(
    ("frame", "password"),
    [
        ("postgres://app:{}@db", "secret"),
        ("amqp://app:{}@mq/, ann@example.com", "p@ss/w#rd:1"),
        ("postgres://ann@server:{}@db:5432", "p%40ss"),
        ("https://ann:{}@example.com/@bob", "1234"),
        ("jdbc:oracle:thin:scott/{}@db:1521", "tiger"),
        ("app:{}@tcp(db:3306)/shop", "tiger"),
        ("Server=db;Uid=app;Pwd={};", "two words"),
        ("Driver=x;PWD={{{}}};Server=db", "a;b c"),
        ("host=db password={} dbname=shop", "tiger"),
        ("DB_PASSWORD={}\nPORT=1", "tiger"),
        ("spring.datasource.password={}", "tiger"),
        ("postgres://app:{}@db", "12345#ab"),
        ("{{'password': '{}', 'a': 1}}", "it\\'s mine"),
        ("password: {}\nport: 1", "hunter2"),
        ("password: >-\n  {}\nport: 1", "hunter2"),
        ("- name: DB_PASSWORD\n  value: {}", "hunter2"),
        ('{{"name": "password", "value": "{}"}}', "tiger"),
        ("connect(password='{}')", 'a "b" c'),
        ('{{"dbPassword": "{}"}}', "it's mine"),
        ("<password>{}</password>", "tiger"),
        ("\u0130\u0130: my password is {}.", "Hunter2!"),
        ("**Password:** {}", "hunter2"),
        ("my password's {}", "Summer2024!"),
        ("password - {}", "Summer2024!"),
        ("Server=db;User Id=app;Password={};", "abc"),
        ("mysql --password {} shop", "tiger"),
        ("curl -u ann:{} example.com", "tiger"),
    ],
)
def test_a_password_is_found_by_its_place_and_its_placeholder_is_not(client, frame, password):
    text = frame.format(password)
    assert [each.label for each in CHECK.find(text)] == ["Password"]
    assert found(text) == [password]
    guards = [Guard(CHECK, action=MaskAction())]
    for wrap in (str, lambda text: {"note": f"é\n{text}"}):
        masked = client.enforce_sync(guards, wrap(text))
        assert masked == wrap(frame.format("[Password_1]"))
        assert client.evaluate_sync(CHECK, masked).passed


@pytest.mark.parametrize(
    "frame",
    ["api_key={}", "X-Api-Key: {}", "The API key for staging is {}.", "?access_token={}&a=1", "secret: '{}'"],
)
def test_a_random_value_is_found_by_its_name(frame):
    for value in (DRAW.hex(32), DRAW.base62(24), DRAW.uuid()):
        assert found(frame.format(value)) == [value]


@pytest.mark.parametrize(
    "text",
    [
        *["postgres://app:${DB_PASSWORD}@db", "postgres://app:<password>@db", "postgres://user:password@db"],
        *[
            "postgres://app:****@db",
            "postgres://app:%5BPassword_1%5D@db",
            "https://example.com:8080/@ann",
            "http://example.com:80?to=a@b.com",
        ],
        *[
            "password: str",
            "password = get_password()",
            "connect(host=host, password=secret)",
            "pwd: /home/a1",
        ],
        *["password = self.password2", '{"password": null}', '{"password": "Enter your password"}'],
        *["The password is incorrect.", "Reset your password: https://example.com/1", "PWD=/home/ann"],
        *["sk-your-api-key-goes-right-here", "ghp_" + "x" * 36, "api_key=YOUR_OPENAI_API_KEY_HERE"],
        *["Your password is 8-20 characters long", "The password is 6-digit", "My password is 100% right"],
        *["Last changed password: 2024-01-02", '{"reset_password": "https://example.com/r"}'],
        *["token = request.headers.authorization", "max_tokens: 4096", "Basic internationalisation"],
        *["task-" + "a1B2" * 8, "-----BEGIN PRIVATE KEY" + "----- starts the file"],
    ],
)
def test_references_examples_and_prose_are_not_found(text):
    assert found(text) == found(json.dumps([text])) == []


PIECES = st.sampled_from(
    [
        *[
            "password",
            "token",
            "=",
            ": ",
            " is ",
            "a://b:",
            "@db",
            "hunter2",
            "[Email_1]",
            TOKEN,
            PRIVATE_KEY,
        ],
        *"\\\"'\n ;,{}é",
    ]
)


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.lists(PIECES, max_size=8).map("".join), st.booleans())
def test_findings_hold_no_placeholder_and_never_break_json(value, ascii_only):
    text = json.dumps([value], ensure_ascii=ascii_only)
    masked, at = "", 0
    for finding in CHECK.find(text):
        assert at <= finding.start < finding.end
        masked, at = f"{masked}{text[at : finding.start]}X", finding.end
    (masked,) = json.loads(masked + text[at:])
    assert masked.count("[Email_1]") == value.count("[Email_1]")


@pytest.mark.parametrize("padding", [0, 5000])
async def test_the_check_has_findings_and_asks_no_service(evaluate, service, padding):
    verdict = await evaluate(CHECK, {"to": TOKEN + " " * padding})
    assert (verdict.findings, verdict.reason) == ((Finding("Token", 7, 47),), "Found Token.")
    assert service.requests == []
    assert "Token" in CHECK.labels


def test_a_file_is_searched_unless_only_prompts_are_in_scope(client, tmp_path):
    (path := tmp_path / "notes.txt").write_text(TOKEN)
    assert client.evaluate_sync(CHECK, "Hello", attachments=[path]).files[0].status == "flagged"
    assert client.evaluate_sync(secrets(applies_to="Prompts"), "Hello", attachments=[path]).passed
