"""A loopback stand-in for OpenAI's and Anthropic's APIs, which gives scripted replies, whole or streamed."""

import json
import threading
import uuid
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from langchain_anthropic import ChatAnthropic
from langchain_openai import ChatOpenAI

APIS = ("completions", "responses", "anthropic")
INPUT_TOKENS, OUTPUT_TOKENS = 7, 3
MODEL = "stand-in"


@dataclass
class Reply:
    """`calls` pairs a tool's name with its arguments. Chat completions have no place for `reasoning`."""

    text: str = ""
    reasoning: str = ""
    calls: list = field(default_factory=list)


class Provider:
    """Gives its `replies` in turn, then "done". `requests` has the body of each request."""

    def __init__(self):
        self.replies, self.requests = [], []
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.provider = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *exc_info):
        self._server.shutdown()
        self._server.server_close()

    def model(self, api, **options):
        """The provider's real chat class, pointed here."""
        options = {"model": MODEL, "api_key": "unused", "max_retries": 0, "stream_usage": True, **options}
        if api == "anthropic":
            return ChatAnthropic(base_url=self.url, max_tokens=100, **options)
        return ChatOpenAI(base_url=f"{self.url}/v1", use_responses_api=api == "responses", **options)


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        provider = self.server.provider
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        provider.requests.append(request)
        if (path := self.path.partition("?")[0]) == "/v1/messages/count_tokens":
            whole, events = {"input_tokens": INPUT_TOKENS}, []
        else:
            whole, events = _ROUTES[path](provider.replies.pop(0) if provider.replies else Reply("done"))
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream" if request.get("stream") else "application/json")
        self.end_headers()
        self.wfile.write(
            ("".join(map(_sent, events)) if request.get("stream") else json.dumps(whole)).encode()
        )

    def log_message(self, *args):
        pass


def _sent(event):
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event)}\n\n"


def _id(prefix):
    return f"{prefix}_{uuid.uuid4().hex}"


def _tokens(text):
    return [text[at : at + 3] for at in range(0, len(text), 3)]


def _completions(reply):
    head = {"id": _id("chatcmpl"), "created": 0, "model": MODEL}
    usage = {
        "prompt_tokens": INPUT_TOKENS,
        "completion_tokens": OUTPUT_TOKENS,
        "total_tokens": INPUT_TOKENS + OUTPUT_TOKENS,
    }
    calls = [
        {"id": _id("call"), "type": "function", "function": {"name": name, "arguments": json.dumps(args)}}
        for name, args in reply.calls
    ]
    message = {"role": "assistant", "content": reply.text, "tool_calls": calls or None}
    end = {"index": 0, "finish_reason": "tool_calls" if calls else "stop"}
    deltas = [{"role": "assistant", "content": ""}, *({"content": token} for token in _tokens(reply.text))]
    for index, call in enumerate(calls):
        deltas.append(
            {"tool_calls": [{**call, "index": index, "function": {**call["function"], "arguments": ""}}]}
        )
        for token in _tokens(call["function"]["arguments"]):
            deltas.append({"tool_calls": [{"index": index, "function": {"arguments": token}}]})
    chunks = [{"choices": [{"index": 0, "delta": delta}]} for delta in deltas]
    chunks += [{"choices": [{**end, "delta": {}}]}, {"choices": [], "usage": usage}]
    whole = {**head, "object": "chat.completion", "choices": [{**end, "message": message}], "usage": usage}
    return whole, [{**head, "object": "chat.completion.chunk", **chunk} for chunk in chunks]


def _responses(reply):
    output, events = [], []

    def add(item, empty, kind, text, **place):
        place["output_index"] = len(output)
        output.append(item)
        events.append({"type": "response.output_item.added", "item": {**item, **empty}, **place})
        for token in _tokens(text):
            events.append({"type": f"response.{kind}.delta", "item_id": item["id"], "delta": token, **place})
        events.append({"type": "response.output_item.done", "item": item, **place})

    if reply.reasoning:
        item = {
            "type": "reasoning",
            "id": _id("rs"),
            "summary": [{"type": "summary_text", "text": reply.reasoning}],
        }
        add(item, {"summary": []}, "reasoning_summary_text", reply.reasoning, summary_index=0)
    if reply.text:
        content = [{"type": "output_text", "text": reply.text, "annotations": []}]
        item = {
            "type": "message",
            "id": _id("msg"),
            "role": "assistant",
            "status": "completed",
            "content": content,
        }
        add(item, {"content": []}, "output_text", reply.text, content_index=0)
    for name, args in reply.calls:
        item = {"type": "function_call", "id": _id("fc"), "call_id": _id("call"), "name": name}
        add(
            {**item, "arguments": json.dumps(args)},
            {"arguments": ""},
            "function_call_arguments",
            json.dumps(args),
        )
    head = {"id": _id("resp"), "object": "response", "created_at": 0, "model": MODEL}
    usage = {
        "input_tokens": INPUT_TOKENS,
        "output_tokens": OUTPUT_TOKENS,
        "total_tokens": INPUT_TOKENS + OUTPUT_TOKENS,
    }
    whole = {**head, "status": "completed", "output": output, "usage": usage}
    created = {"type": "response.created", "response": {**head, "status": "in_progress", "output": []}}
    return whole, [created, *events, {"type": "response.completed", "response": whole}]


def _anthropic(reply):
    content, events = [], []

    def add(block, empty, kind, key, text, *last):
        index = len(content)
        content.append(block)
        deltas = [*({"type": kind, key: token} for token in _tokens(text)), *last]
        events.append({"type": "content_block_start", "index": index, "content_block": {**block, **empty}})
        events.extend({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
        events.append({"type": "content_block_stop", "index": index})

    if reply.reasoning:
        block = {"type": "thinking", "thinking": reply.reasoning, "signature": "c2lnbmVk"}
        signed = {"type": "signature_delta", "signature": block["signature"]}
        add(block, {"thinking": "", "signature": ""}, "thinking_delta", "thinking", reply.reasoning, signed)
    if reply.text:
        add({"type": "text", "text": reply.text}, {"text": ""}, "text_delta", "text", reply.text)
    for name, args in reply.calls:
        block = {"type": "tool_use", "id": _id("toolu"), "name": name, "input": args}
        add(block, {"input": {}}, "input_json_delta", "partial_json", json.dumps(args))
    usage = {"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS}
    head = {"id": _id("msg"), "type": "message", "role": "assistant", "model": MODEL, "usage": usage}
    end = {"stop_reason": "tool_use" if reply.calls else "end_turn", "stop_sequence": None}
    return {**head, **end, "content": content}, [
        {"type": "message_start", "message": {**head, "content": []}},
        *events,
        {"type": "message_delta", "delta": end, "usage": usage},
        {"type": "message_stop"},
    ]


_ROUTES = {"/v1/chat/completions": _completions, "/v1/responses": _responses, "/v1/messages": _anthropic}
