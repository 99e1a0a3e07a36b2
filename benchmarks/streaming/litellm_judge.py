"""A guardrail for LiteLLM's proxy, set to release no unchecked token."""

import os

import httpx
from fastapi import HTTPException
from litellm.integrations.custom_guardrail import CustomGuardrail

_URL = f"{os.environ['JUDGE_URL']}/tenant/agentsruntime_/api/execution/guardrails/validate"
_client = httpx.AsyncClient(timeout=30)


class Judge(CustomGuardrail):
    def __init__(self, **options):
        super().__init__(**options)
        self.streaming_buffer_until_moderated = True
        self.streaming_buffer_release_on_scan = True
        self.streaming_sampling_rate = 25

    async def apply_guardrail(self, inputs, request_data, input_type, logging_obj=None):
        reply = await _client.post(_URL, json={"input": "".join(inputs.get("texts") or ())})
        if reply.json()["result"] != "PASSED":
            raise HTTPException(400, "Blocked.")
        return inputs
