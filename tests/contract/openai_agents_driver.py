"""Drives an agent of OpenAI's Agents SDK, guarded by `guard_agent`.

Like a chat client, it keeps the user's messages of a turn that was blocked, and sends them again.
"""

import uuid

from agents import Agent, Model, ModelResponse, RunConfig, Runner, Usage, function_tool
from openai.types.responses import (
    ResponseFunctionToolCall,
    ResponseOutputMessage,
    ResponseOutputText,
    ResponseReasoningItem,
)

from tests.contract.driver import Call, Driver, chat_calls, text

OPTIONS = {"max_turns": 100, "run_config": RunConfig(tracing_disabled=True)}


class DrivenModel(Model):
    def __init__(self, next_reply):
        self.next_reply = next_reply

    async def get_response(self, system_instructions, input, *arguments, **options):
        system = [{"role": "system", "content": system_instructions}] if system_instructions else []
        reply = self.next_reply([*system, *as_chat_messages(input)])
        return ModelResponse(list(as_output_items(reply)), Usage(), response_id=None)

    def stream_response(self, *arguments, **options):
        raise NotImplementedError("the contract tests do not stream")


def as_output_items(reply):
    if reply.reasoning:
        summary = [{"type": "summary_text", "text": reply.reasoning}]
        yield ResponseReasoningItem(id=uuid.uuid4().hex, type="reasoning", summary=summary)
    if reply.text:
        blocks = [reply.text] if isinstance(reply.text, str) else reply.text
        content = [ResponseOutputText(type="output_text", text=each, annotations=[]) for each in blocks]
        yield ResponseOutputMessage(
            id=uuid.uuid4().hex, type="message", role="assistant", status="completed", content=content
        )
    for call in reply.calls:
        yield ResponseFunctionToolCall(
            type="function_call", call_id=call.id, name=call.name, arguments=call.arguments
        )


def as_input_item(message):
    if isinstance(message["content"], str):
        return message
    return {**message, "content": [as_input_block(block) for block in message["content"]]}


def as_input_block(block):
    match block["type"]:
        case "text":
            return {"type": "input_text", "text": block["text"]}
        case "image_url":
            return {"type": "input_image", "image_url": block["image_url"]["url"], "detail": "auto"}
        case "file":
            return {"type": "input_file", **block["file"]}
    return block


def as_chat_block(block):
    match block["type"]:
        case "input_text" | "output_text":
            return text(block["text"])
        case "input_image":
            return {"type": "image_url", "image_url": {"url": block["image_url"]}}
    return block


def as_chat_messages(items):
    messages = []
    for item in items:
        if item.get("type") == "function_call":
            if messages[-1]["role"] != "assistant":
                messages.append({"role": "assistant", "content": ""})
            call = Call(item["arguments"], item["name"], item["call_id"])
            messages[-1].setdefault("tool_calls", []).extend(chat_calls([call]))
        elif item.get("type") == "function_call_output":
            messages.append({"role": "tool", "tool_call_id": item["call_id"], "content": item["output"]})
        elif item.get("type") != "reasoning":
            content = item["content"]
            if not isinstance(content, str):
                blocks = [as_chat_block(block) for block in content]
                content = "".join(each["text"] for each in blocks) if item["role"] == "assistant" else blocks
            messages.append({"role": item["role"], "content": content})
    return messages


class OpenAIAgentsDriver(Driver):
    def build(self, guards, tools):
        from guardtrace.openai_agents import guard_agent

        tools = [function_tool(each.function(), name_override=each.name, strict_mode=False) for each in tools]
        self.agent = guard_agent(Agent("Assistant", model=DrivenModel(self.next_reply), tools=tools), *guards)
        self.history = []

    def run_sync(self, turn):
        self.history += map(as_input_item, turn)
        return self.finish(Runner.run_sync(self.agent, list(self.history), **OPTIONS))

    async def run(self, turn):
        self.history += map(as_input_item, turn)
        return self.finish(await Runner.run(self.agent, list(self.history), **OPTIONS))

    def finish(self, result):
        self.history = result.to_input_list()
        return result.final_output
