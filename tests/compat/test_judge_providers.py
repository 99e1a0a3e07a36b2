"""The model judge through real provider integrations, against loopback servers."""

import asyncio
import base64
from contextlib import closing

import pytest
from aiohttp import web
from langchain_anthropic import ChatAnthropic
from langchain_openai import ChatOpenAI
from openinference.instrumentation.langchain import LangChainInstrumentor

from guardtrace import GuardrailError, llm_judge
from guardtrace.sandbox.server import HOST, ServerThread
from tests.checks.models import Judge, verdict
from tests.sandbox.fake_model import FakeModel, judgement
from tests.sandbox.pdfs import SCANNED_PAGE, pdf
from tests.support import BAD, statuses


@pytest.fixture
def server():
    with closing(FakeModel()) as fake:
        yield fake


@pytest.fixture
def check(server):
    return llm_judge("Rule", model=ChatOpenAI(base_url=server.url, api_key="key", model="m", max_retries=0))


def test_one_judge_serves_sync_callers_and_one_loop_after_another(client, server, check):
    server.replies = [judgement(6) for _ in range(6)]
    for _ in range(3):
        assert not asyncio.run(client.evaluate(check, "Hello"))
        assert not client.evaluate_sync(check, "Hello")


@pytest.mark.parametrize(
    ("status", "kind"),
    [(400, "bad_request"), (401, "unauthorized"), (429, "rate_limited"), (500, "service_error")],
)
def test_a_providers_error_has_a_kind_and_no_content(client, server, check, status, kind):
    server.replies = [web.json_response({"error": {"message": BAD}}, status=status)]
    with pytest.raises(GuardrailError) as raised:
        client.evaluate_sync(check, "Hello")
    assert (raised.value.kind, BAD in str(raised.value)) == (kind, False)


def test_anthropic_gets_images_and_scans_in_its_own_spelling(client, tmp_path):
    sources = {}

    async def answer(request):
        question = (await request.json())["messages"][0]["content"]
        if not isinstance(question, str):  # The scan's metadata is judged as text.
            source = question[0]["source"]
            sources[question[0]["type"]] = (source["media_type"], base64.b64decode(source["data"]))
        content, usage = [{"type": "text", "text": verdict(0)}], {"input_tokens": 1, "output_tokens": 1}
        return web.json_response(
            {"id": "1", "type": "message", "role": "assistant", "model": "m", "stop_reason": "end_turn"}
            | {"content": content, "usage": usage}
        )

    (image := tmp_path / "a.png").write_bytes(b"\x89PNG")
    (scan := tmp_path / "a.pdf").write_bytes(pdf(SCANNED_PAGE))
    app = web.Application()
    app.router.add_post("/v1/messages", answer)
    server = ServerThread(app, 0, None)
    try:
        model = ChatAnthropic(
            base_url=f"http://{HOST}:{server.port}", api_key="key", model="m", max_retries=0
        )
        check = llm_judge("Rule", model=model, applies_to="Files")
        assert statuses(client.evaluate_sync(check, "", attachments=[image, scan])) == ["accepted"] * 2
    finally:
        server.stop()
    assert sources == {"image": ("image/png", b"\x89PNG"), "document": ("application/pdf", scan.read_bytes())}


async def test_an_instrumentation_that_records_prompts_does_not_see_the_judges(client, evaluations):
    model = Judge()
    LangChainInstrumentor().instrument(tracer_provider=evaluations.tracer_provider)
    try:
        await client.evaluate(llm_judge("Rule", model=model), BAD)
        client.evaluate_sync(llm_judge("Rule", model=model), BAD)
        assert BAD not in evaluations.otlp_json().decode()
        model.invoke(BAD)
        assert BAD in evaluations.otlp_json().decode()
    finally:
        LangChainInstrumentor().uninstrument()
