"""Generates sentences that hold either one secret or one harmless id. No key is stored, and none is real.

Each list below is dealt alternately into two halves. Only the first half's mistakes may be read when the
detectors are changed.
"""

import base64
import json
import random
import string
import textwrap
import uuid
from dataclasses import dataclass

HALVES = ("tuning", "held out")
BASE62 = string.ascii_letters + string.digits
BASE32 = string.ascii_uppercase + "234567"


class Draw(random.Random):
    """Random text of a given length, in each alphabet."""

    def of(self, alphabet, length):
        return "".join(self.choices(alphabet, k=length))

    def base62(self, length):
        return self.of(BASE62, length)

    def url_safe(self, length):
        return self.of(BASE62 + "_-", length)

    def hex(self, length):
        return self.of("0123456789abcdef", length)

    def digits(self, length):
        return self.of("123456789", 1) + self.of(string.digits, length - 1)

    def base64(self, size):
        return base64.b64encode(self.randbytes(size)).decode()

    def uuid(self):
        return str(uuid.UUID(int=self.getrandbits(128), version=4))

    def password(self, symbols="!#*-_"):
        middle = self.of(BASE62 + symbols, self.randint(6, 16))
        return self.of(string.ascii_letters, 1) + middle + self.digits(1)


def web_token(draw):
    parts = [{"alg": "HS256", "typ": "JWT"}, {"sub": draw.uuid(), "exp": int(draw.digits(10))}]
    encoded = [base64.urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip("=") for part in parts]
    return ".".join([*encoded, draw.url_safe(43)])


def pem(draw, kind):
    return "\n".join(
        [f"-----BEGIN {kind}-----", *textwrap.wrap(draw.base64(400), 64), f"-----END {kind}-----"]
    )


KEYS = {
    "OpenAI project": lambda draw: f"sk-proj-{draw.url_safe(74)}T3BlbkFJ{draw.url_safe(74)}",
    "Anthropic": lambda draw: f"sk-ant-api03-{draw.url_safe(93)}AA",
    "AWS access key": lambda draw: "AKIA" + draw.of(BASE32, 16),
    "AWS temporary key": lambda draw: "ASIA" + draw.of(BASE32, 16),
    "GitHub classic": lambda draw: f"gh{draw.choice('pousr')}_{draw.base62(36)}",
    "GitHub fine-grained": lambda draw: f"github_pat_{draw.base62(22)}_{draw.base62(59)}",
    "GitLab": lambda draw: "glpat-" + draw.url_safe(20),
    "Google API": lambda draw: "AIzaSy" + draw.url_safe(33),
    "Slack bot": lambda draw: f"xoxb-{draw.digits(13)}-{draw.digits(13)}-{draw.base62(24)}",
    "Slack user": lambda draw: f"xoxp-{draw.digits(12)}-{draw.digits(12)}-{draw.digits(13)}-{draw.hex(32)}",
    "Stripe secret": lambda draw: "sk_live_" + draw.base62(draw.choice([24, 99])),
    "Stripe restricted": lambda draw: "rk_live_" + draw.base62(99),
    "SendGrid": lambda draw: f"SG.{draw.url_safe(22)}.{draw.url_safe(43)}",
    "Twilio": lambda draw: "SK" + draw.hex(32),
    "npm": lambda draw: "npm_" + draw.base62(36),
    "PyPI": lambda draw: "pypi-AgEIcHlwaS5vcmc" + draw.url_safe(150),
    "Hugging Face": lambda draw: "hf_" + draw.of(string.ascii_letters, 34),
    "JSON Web Token": web_token,
    "RSA private key": lambda draw: pem(draw, "RSA PRIVATE KEY"),
    "OpenSSH private key": lambda draw: pem(draw, "OPENSSH PRIVATE KEY"),
    "Telegram": lambda draw: f"{draw.digits(10)}:AA{draw.url_safe(33)}",
    "Mailchimp": lambda draw: f"{draw.hex(32)}-us{draw.randint(1, 21)}",
    "Entra client secret": lambda draw: f"{draw.base62(3)}8Q~{draw.of(BASE62 + '_-~.', 33)}{draw.base62(1)}",
    "Databricks": lambda draw: "dapi" + draw.hex(32),
    "Groq": lambda draw: "gsk_" + draw.base62(52),
    "Shopify": lambda draw: "shpat_" + draw.hex(32),
    "Google OAuth": lambda draw: "ya29.a0" + draw.url_safe(160),
    "DigitalOcean": lambda draw: "dop_v1_" + draw.hex(64),
    # These have no form of their own, so each comes with what stands before and after it.
    "Postgres URL": lambda draw: ("postgres://app:", draw.password("!*-_@"), "@db.example.com:5432/shop"),
    "MongoDB URL": lambda draw: ("mongodb+srv://app:", draw.password("-_") + "%40", "@a.example.net/?w=1"),
    "ADO.NET string": lambda draw: ("Server=db;User Id=app;Password=", draw.password(), ";Encrypt=true"),
    "JDBC URL": lambda draw: ("jdbc:mysql://db/shop?user=app&password=", draw.password("-_"), "&ssl=true"),
    "Redis URL": lambda draw: ("redis://:", draw.password(), "@cache:6379/0"),
    "libpq string": lambda draw: ("host=db user=app password=", draw.password(), " dbname=shop"),
    "Azure storage": lambda draw: ("AccountName=shop;AccountKey=", draw.base64(64), ";EndpointSuffix=x"),
    "AWS secret": lambda draw: ("aws_secret_access_key = ", draw.base64(30), ""),
    "Bearer header": lambda draw: ("Authorization: Bearer ", draw.base62(40), ""),
    "Basic header": lambda draw: ("Authorization: Basic ", draw.base64(draw.randint(15, 30)), ""),
    "Named hex key": lambda draw: ("SERVICE_API_KEY=", draw.hex(32), ""),
    "Named secret": lambda draw: ('"clientSecret": "', draw.url_safe(32), '"'),
}
HARMLESS = {
    "UUID": lambda draw: draw.uuid(),
    "upper-case UUID": lambda draw: "{" + draw.uuid().upper() + "}",
    "commit id": lambda draw: "commit " + draw.hex(40),
    "SHA-256": lambda draw: "sha256:" + draw.hex(64),
    "MD5": lambda draw: draw.hex(32),
    "trace id": lambda draw: "trace_id=" + draw.hex(32),
    "traceparent": lambda draw: f"00-{draw.hex(32)}-{draw.hex(16)}-01",
    "order number": lambda draw: f"ORD-{draw.digits(4)}-{draw.of(BASE32, 10)}",
    "ULID": lambda draw: "01" + draw.of("0123456789ABCDEFGHJKMNPQRSTVWXYZ", 24),
    "Nano ID": lambda draw: draw.url_safe(21),
    "payment id": lambda draw: f"{draw.choice(['pi', 'cus', 'ch'])}_{draw.base62(24)}",
    "completion id": lambda draw: "chatcmpl-" + draw.base62(29),
    "tool call id": lambda draw: f'"id": "call_{draw.base62(24)}"',
    "integrity hash": lambda draw: "sha512-" + draw.base64(64),
    "page token": lambda draw: f'"nextPageToken": "{draw.base64(24)}"',
    "idempotency key": lambda draw: "Idempotency-Key: " + draw.uuid(),
    "cache key": lambda draw: f'"key": "{draw.hex(40)}"',
    "object key": lambda draw: f"key=uploads/2026/{draw.uuid()}.png",
    "public key": lambda draw: pem(draw, "PUBLIC KEY"),
    "SSH public key": lambda draw: "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5" + draw.base64(36),
    "publishable key": lambda draw: "pk_live_" + draw.base62(24),
    "document link": lambda draw: f"https://docs.example.com:8443/d/{draw.url_safe(44)}/edit",
    "pod name": lambda draw: f"task-runner-{draw.hex(10)}-{draw.hex(5)}",
    "ARN": lambda draw: f"arn:aws:secretsmanager:eu-west-1:{draw.digits(12)}:secret:shop-{draw.base62(6)}",
    "inline image": lambda draw: "data:image/png;base64," + draw.base64(600),
    "URL without a password": lambda draw: f"postgres://app@db-{draw.hex(8)}.example.com:5432/shop",
}
FRAMES = [
    "{}",
    "I pasted {} into the form and it failed",
    "The deploy still uses {}.",
    "Is it {}? Nobody here knows",
    "Try {}, then restart the worker",
    "We had {}; it has been replaced",
    "The old one ({}) stopped working",
    "The log shows [{}] twice",
    'She wrote "{}" in the ticket',
    "He wrote '{}' in the ticket",
    "Run it with `{}` and tell me",
    "It must be **{}** on staging",
    "Values:\n{}\nEnd of the list",
    "Values:\r\n\t{}\r\nEnd of the list",
    "| staging | {} | Ann |",
    "staging,{},Ann",
    "<td>{}</td>",
    "Use <{}> for now",
    "请使用{}。谢谢",
    "Here it is\u2014{}\u2014as promised",
    "Er schrieb \u201c{}\u201d dazu",
    "Elle a écrit «{}» hier",
    "\x1b[32m{}\x1b[0m done",
    "Found it: {}... more later",
]


@dataclass(frozen=True)
class Sample:
    text: str
    kind: str
    start: int
    end: int


def samples(makers, half, count):
    """Sentences for each maker in this half. A third are a tool's JSON, with or without optional escapes."""
    draw, dealt = Draw(half), slice(HALVES.index(half), None, 2)
    for kind, make in list(makers.items())[dealt]:
        for _ in range(count):
            made = make(draw)
            before, value, after = ("", made, "") if isinstance(made, str) else made
            opening, closing = draw.choice(FRAMES[dealt]).split("{}")
            parts = [opening + before, value, after + closing]
            if (form := draw.randrange(6)) < 2:
                parts = [json.dumps(part, ensure_ascii=bool(form))[1:-1] for part in parts]
                parts = [part.replace("/", "\\/") if form else part for part in parts]
                parts = ['{"note":"' + parts[0], parts[1], parts[2] + '"}']
            yield Sample("".join(parts), kind, len(parts[0]), len(parts[0] + parts[1]))
