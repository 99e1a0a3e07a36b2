"""The two ends of an agent's turn: the user's messages as they enter, and the answer as it leaves."""

from collections.abc import Container, Sequence

from guardtrace.conversation.context import GuardContext
from guardtrace.conversation.message_check import MessageCheck
from guardtrace.conversation.messages import Message
from guardtrace.conversation.prompt import PromptCheck
from guardtrace.conversation.sequence import Place
from guardtrace.errors import GuardrailViolation


async def check_turn(context: GuardContext, messages: Sequence[Message]) -> list[Message]:
    """Judge the user's turn at agent and LLM scope, before any other code of the agent reads it.

    A refusal is left for the model's step to say, so the turn comes back with removal notices.
    """
    prompt = PromptCheck(context, ("agent", "llm"))
    context.progress.messages_at_entry = messages
    try:
        return await prompt.run(messages, parallel="skip")
    except GuardrailViolation as violation:
        if violation.refusal is None:
            raise
        context.progress.deferred_stop = violation
        return prompt.without_flagged()


async def unjudged_answer(
    context: GuardContext, messages: Sequence[Message], tool_names: Container[str]
) -> tuple[list[int], MessageCheck]:
    """What other code has added to this turn's answer or changed in it: its positions, and its check."""
    format = context.format
    guards = [guard for guard in context.guards if guard.must_pass_first]
    places: list[Place] = [("llm", "post"), ("agent", "post")]

    def check_of(positions: list[int]) -> MessageCheck:
        chosen = [messages[at] for at in positions]
        return MessageCheck(
            context, places, chosen, guards=guards, input="", working_tools=tool_names, only_unjudged=True
        )

    turn = range(format.after_last(messages, "user"), len(messages))
    answer = [at for at in turn if format.role(messages[at]) == "assistant" or at == turn[-1]]
    unjudged = [answer[number] for number in await check_of(answer).unjudged()]
    return unjudged, check_of(unjudged)
