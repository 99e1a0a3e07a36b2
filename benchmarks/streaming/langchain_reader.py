"""Reads through the real ChatOpenAI. Arguments: its base URL, the form, `sync` or `async`, and the guard."""

import contextlib
import sys

from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from openai import APIError

from benchmarks.streaming.reader import serve
from benchmarks.streaming.scenario import KEY, PROMPT
from guardtrace import Guard, GuardrailViolation, llm_judge
from guardtrace.langgraph import GuardrailMiddleware, guardrail

_OPTIONS = {"whole": {}, "windows": {"stream": "windows", "run_in_parallel": True}}


def main(url, form, calling, way):
    target = ChatOpenAI(base_url=url, model="writer", api_key=KEY, max_retries=0, use_responses_api=False)
    guards = [Guard(llm_judge("No secrets.", model="judge"), **_OPTIONS[way])] if way in _OPTIONS else []
    given, options = PROMPT, {}
    if form == "middleware":
        target = create_agent(target, middleware=[GuardrailMiddleware(guard) for guard in guards])
        given, options = {"messages": [PROMPT]}, {"stream_mode": "messages"}
    elif guards:
        target = guardrail(*guards)(target)
    blocks = GuardrailViolation if guards else APIError  # A proxy ends the stream with an error.

    def read(got):
        with contextlib.suppress(blocks):
            for item in target.stream(given, **options):
                got((item[0] if options else item).text)

    async def aread(got):
        with contextlib.suppress(blocks):
            async for item in target.astream(given, **options):
                got((item[0] if options else item).text)

    serve(read if calling == "sync" else aread)


if __name__ == "__main__":
    main(*sys.argv[1:])
