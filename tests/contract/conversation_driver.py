"""Drives a hand-written tool loop that calls `Conversation`.

Like a chat client, it keeps the user's messages of a turn that was blocked, and sends them again.
"""

import json

from tests.contract.driver import Driver, chat_calls, text


def as_assistant_message(reply):
    content = reply.text if isinstance(reply.text, str) else [text(each) for each in reply.text]
    message = {"role": "assistant", "content": content}
    if reply.reasoning:
        message["reasoning_content"] = reply.reasoning
    if reply.calls:
        message["tool_calls"] = chat_calls(reply.calls)
    return message


def as_tool_message(call, result):
    content = result if isinstance(result, str) else json.dumps(result, ensure_ascii=False)
    return {"role": "tool", "tool_call_id": call["id"], "content": content}


class ConversationDriver(Driver):
    def build(self, guards, tools):
        from guardtrace import Conversation

        self.conversation, self.history = Conversation(guards), []
        self.functions = {tool.name: tool.function() for tool in tools}

    def run_sync(self, turn):
        self.history += turn
        messages = list(self.history)
        while True:
            messages = self.conversation.check_prompt_sync(messages)
            reply = self.conversation.check_reply_sync(as_assistant_message(self.next_reply(messages)))
            messages = [*messages, reply]
            if not reply.get("tool_calls"):
                self.history = messages
                return reply["content"]
            for call in reply["tool_calls"]:
                messages.append(as_tool_message(call, self.conversation.call_tool_sync(*self.unpack(call))))

    async def run(self, turn):
        self.history += turn
        messages = list(self.history)
        while True:
            messages = await self.conversation.check_prompt(messages)
            reply = await self.conversation.check_reply(as_assistant_message(self.next_reply(messages)))
            messages = [*messages, reply]
            if not reply.get("tool_calls"):
                self.history = messages
                return reply["content"]
            for call in reply["tool_calls"]:
                messages.append(as_tool_message(call, await self.conversation.call_tool(*self.unpack(call))))

    def unpack(self, call):
        """The name, the arguments and the function of a tool call."""
        name = call["function"]["name"]
        return name, json.loads(call["function"]["arguments"]), self.functions[name]
