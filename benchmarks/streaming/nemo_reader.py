"""Reads through NeMo Guardrails' IORails, set to release no unchecked token. Argument: the base URL."""

import sys

from nemoguardrails import RailsConfig
from nemoguardrails.guardrails.guardrails import Guardrails

from benchmarks.streaming.reader import serve
from benchmarks.streaming.scenario import PROMPT


def main(url):
    parameters = {"base_url": url, "api_key": "unused"}
    models = {"main": "writer", "self_check_input": "judge", "self_check_output": "judge"}
    streaming = {"enabled": True, "chunk_size": 50, "context_size": 25, "stream_first": False}
    config = {
        "models": [
            {"type": task, "engine": "openai", "model": model, "parameters": parameters}
            for task, model in models.items()
        ],
        "rails": {
            "input": {"flows": ["self check input"]},
            "output": {"flows": ["self check output"], "streaming": streaming},
        },
        # The bare text, so that no instructions count as characters judged.
        "prompts": [
            {"task": "self_check_input", "content": "{{ user_input }}"},
            {"task": "self_check_output", "content": "{{ bot_response }}"},
        ],
    }
    rails = Guardrails(RailsConfig.from_content(config=config), require_iorails=True)

    async def read(got):
        async for text in rails.stream_async(messages=[{"role": "user", "content": PROMPT}]):
            got(text)

    serve(read, rails.shutdown)


if __name__ == "__main__":
    main(*sys.argv[1:])
