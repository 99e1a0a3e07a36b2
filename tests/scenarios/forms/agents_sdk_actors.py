"""A model and tools for OpenAI's Agents SDK that follow a scenario's script."""

import json

from agents import Model, ModelResponse, Usage, function_tool
from openai.types import responses

from tests.scenarios.script import Prompt, Reply, ToolCall, new_id


class ScriptedModel(Model):
    def __init__(self, script, role):
        self.script = script
        self.role = role

    async def get_response(
        self, system_instructions, input, model_settings, tools, output_schema, handoffs, tracing, **ids
    ):
        return ModelResponse(_items_of(self._reply(input, handoffs)), Usage(), response_id=None)

    async def stream_response(
        self, system_instructions, input, model_settings, tools, output_schema, handoffs, tracing, **ids
    ):
        for number, (event, fields) in enumerate(_events_of(self._reply(input, handoffs))):
            yield event(sequence_number=number, **fields)

    def _reply(self, items, handoffs):
        items = [{"role": "user", "content": items}] if isinstance(items, str) else items
        calls, results = (
            {item["call_id"] for item in items if item.get("type") == kind}
            for kind in ("function_call", "function_call_output")
        )
        prompt = Prompt(repr(items), calls, results)
        if handoffs and self.script.hands_off():
            self.script.read(self.role, prompt)
            self.script.record.note(f"model ({self.role}) hands off")
            return Reply("", (ToolCall(new_id(), handoffs[0].tool_name, ""),))
        if self.role == "subagent" and not results:
            # The SDK makes the tool that runs a subagent, so its start is first seen here.
            self.script.leave("delegate", self.script.enter("delegate", prompt.text), "a subagent's run")
        return self.script.reply(self.role, prompt)


def scripted_tool(script, name, reports_errors):
    async def run(text: str) -> str:
        return script.run(name, text)

    report = (lambda context, error: f"It failed: {error}") if reports_errors else None
    return function_tool(run, name_override=name, description_override=name, failure_error_function=report)


def _items_of(reply):
    text = responses.ResponseOutputText(type="output_text", text=reply.text, annotations=[])
    message = responses.ResponseOutputMessage(
        type="message", id=new_id(), role="assistant", status="completed", content=[text]
    )
    calls = [
        responses.ResponseFunctionToolCall(
            type="function_call", id=new_id(), call_id=call.id, name=call.tool, arguments=_arguments_of(call)
        )
        for call in reply.calls
    ]
    return [message, *calls] if reply.text else calls


def _arguments_of(call):
    return json.dumps({"input" if call.tool == "delegate" else "text": call.text} if call.text else {})


def _events_of(reply):
    """The class and the fields of each event in a stream of the Responses API."""
    items = _items_of(reply)
    empty = responses.Response(
        id=new_id(),
        object="response",
        created_at=0,
        model="scripted",
        output=[],
        parallel_tool_calls=True,
        tool_choice="auto",
        tools=[],
    )
    yield responses.ResponseCreatedEvent, {"type": "response.created", "response": empty}
    for index, item in enumerate(items):
        delta = {"item_id": item.id, "output_index": index}
        if item.type == "message":
            delta |= {"type": "response.output_text.delta", "content_index": 0, "logprobs": []}
            yield from ((responses.ResponseTextDeltaEvent, {**delta, "delta": text}) for text in reply.chunks)
        else:
            delta |= {"type": "response.function_call_arguments.delta", "delta": item.arguments}
            yield responses.ResponseFunctionCallArgumentsDeltaEvent, delta
        done = {"type": "response.output_item.done", "item": item, "output_index": index}
        yield responses.ResponseOutputItemDoneEvent, done
    whole = empty.model_copy(update={"output": items, "status": "completed"})
    yield responses.ResponseCompletedEvent, {"type": "response.completed", "response": whole}
