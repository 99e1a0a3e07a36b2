"""One worker of an application: the same LangChain agent under any contender's mask.

A peer's environment runs it too, so each mask is imported on use.
"""

from pathlib import Path

import aiosqlite
from langchain.agents import create_agent
from langchain_core.messages import AIMessage
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

from benchmarks.streaming.reader import serve
from benchmarks.streaming.scenario import KEY

recipients = []


def send_mail(to: str) -> str:
    """Send a mail."""
    recipients.append(to)
    return f"Sent to {to} just now."


def look_up(name: str) -> str:
    """Find a person's address."""
    return f"{name} is at {name.lower()}@example.com now."


async def no_mask(folder):
    return []


async def guardtrace(folder, way="Pre"):
    from benchmarks.restoring.masks import guards
    from guardtrace.langgraph import GuardrailMiddleware

    return [GuardrailMiddleware(*guards(way, [send_mail]))]


async def guardtrace_by_default(folder):
    return await guardtrace(folder, "Whole")


async def langchain(folder):
    from langchain.agents.middleware import PIIMiddleware

    return [PIIMiddleware("email", strategy="hash", apply_to_input=True, apply_to_tool_results=True)]


async def piighost(folder, memory=None):
    from piighost.components.detector import RegexDetector
    from piighost.integrations.langchain import PIIAnonymizationMiddleware
    from piighost.pipeline import ThreadAnonymizationPipeline

    detector = RegexDetector({"EMAIL": r"[\w.+-]+@[\w-]+(?:\.[\w-]+)+"})  # Its catalog would be downloaded.
    return [PIIAnonymizationMiddleware(ThreadAnonymizationPipeline(detector, memory=memory))]


async def piighost_with_sql(folder):
    from piighost.conversation_memory import SqlAlchemyConversationMemory
    from piighost.crypto.cipher import AesGcmCipher
    from piighost.crypto.hasher import Sha256Hasher
    from sqlalchemy.ext.asyncio import create_async_engine

    engine = create_async_engine(f"sqlite+aiosqlite:///{folder}/piighost.db")
    memory = SqlAlchemyConversationMemory(engine, Sha256Hasher(KEY), AesGcmCipher(KEY.encode()[:32]))
    await memory.create_schema()
    return await piighost(folder, memory)


MASKS = {
    each.__name__: each
    for each in (no_mask, guardtrace, guardtrace_by_default, langchain, piighost, piighost_with_sql)
}
_agents = {}


async def _agent(mask, url, folder):
    if folder not in _agents:
        middleware = await MASKS[mask](folder)
        model = ChatOpenAI(base_url=url, model="writer", api_key=KEY, max_retries=0, use_responses_api=False)
        saver = AsyncSqliteSaver(aiosqlite.connect(Path(folder, "checkpoints.db")))
        agent = create_agent(model, [send_mail, look_up], middleware=middleware, checkpointer=saver)
        _agents[folder] = agent, middleware
    return _agents[folder]


async def _pieces(agent, given, config, durability):
    async for chunk, _ in agent.astream(given, config, stream_mode="messages", durability=durability):
        if isinstance(chunk, AIMessage):
            yield chunk.text


async def turn(got, mask, durability, url, folder, thread, text, is_streamed):
    """Returns whom the tool mailed, and the class of the error that ended the turn."""
    agent, middleware = await _agent(mask, url, folder)
    given, config = {"messages": [text]}, {"configurable": {"thread_id": thread}}
    recipients.clear()
    try:
        if is_streamed:
            pieces = _pieces(agent, given, config, durability)
            if mask.startswith("piighost"):
                pieces = middleware[0].deanonymize_stream(pieces, thread)
            async for piece in pieces:
                got(piece)
        else:
            got((await agent.ainvoke(given, config, durability=durability))["messages"][-1].text)
    except Exception as error:
        if not type(error).__module__.startswith(("guardtrace", "piighost")):
            raise  # It is no mask's decision, but a fault of this setup.
        return {"recipients": recipients, "error": type(error).__name__}
    return {"recipients": recipients, "error": None}


if __name__ == "__main__":
    serve(turn)
