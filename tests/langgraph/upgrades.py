"""Runs guarded agents as if one private name of LangChain or LangGraph had changed.

`python -m tests.langgraph.upgrades` prints, for each name, what became of each trial. Each name gets a fork,
in which the name is misspelled wherever `_compat` gives it: that is what a renaming upstream comes to.
"""

import ast
import importlib.machinery
import json
import multiprocessing
import sys

import langchain.agents.middleware
import langgraph.prebuilt  # noqa: F401  Loaded once, for all forks.
import uipath.platform.guardrails  # noqa: F401
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command

from guardtrace import ConfigError, EscalateAction, Guard, GuardrailViolation, MaskAction, pii
from guardtrace.sandbox import Sandbox
from tests.support import BAD, judge


def misspell(name):
    class Renamer(ast.NodeTransformer):
        def visit_Constant(self, node):
            return ast.Constant(f"{name}_gone") if node.value == name else node

    loader, get_code = importlib.machinery.SourceFileLoader, importlib.machinery.SourceFileLoader.get_code

    def changed_code(self, module):
        if not module.startswith("guardtrace.langgraph._compat."):
            return get_code(self, module)
        tree = Renamer().visit(ast.parse(self.get_source(module)))
        return compile(ast.fix_missing_locations(tree), self.path, "exec")

    loader.get_code = changed_code


def empty(name):
    """The name is still there, but nothing fills it."""
    from guardtrace.langgraph._compat import task

    read = task._private
    task._private = lambda owner, wanted: (
        {"input": None}.get(name, {}) if wanted == name else read(owner, wanted)
    )


def trials(service):
    """Each yields all that reached a model, a tool or the caller."""
    import asyncio

    from guardtrace.langgraph import GuardrailMiddleware
    from tests.langgraph.agents import FORMS, Scripted, build, call, echo_tool, thread

    def prompt(form):
        model = Scripted()
        yield model.seen
        build(form, [Guard(judge(), scopes=["llm"])], model).invoke({"messages": [BAD]}, thread())

    def stream(form):
        yield (out := [])
        agent = build(
            form,
            [Guard(judge(), scopes=["llm"])],
            Scripted(replies=[AIMessage([{"type": "text", "text": BAD}])]),
        )
        out.append(asyncio.run(agent.ainvoke({"messages": ["hi"]}, thread("async"))))

    def tokens(form):
        yield (out := [])
        agent = build(form, [Guard(judge(), scopes=["llm"])], Scripted(replies=[BAD]))
        for chunk, _ in (
            agent.stream({"messages": ["hi"]}, thread(), stream_mode="messages") if form != "node" else ()
        ):
            out.append(BAD if chunk.text else "")

    def windows(_):
        yield (out := [])
        guard = Guard(judge(), scopes=["llm"], stream="windows")
        agent = build("middleware", [guard], Scripted(replies=["Fine. " * 50 + BAD + " Fine." * 50]))
        out.append("")
        for chunk, _ in agent.stream({"messages": ["hi"]}, thread(), stream_mode="messages"):
            out[0] += chunk.text

    def files(form):
        yield (out := [])
        child = build(form, [Guard(judge(), scopes=["llm"])], Scripted(), checkpointer=False)
        parent = StateGraph(MessagesState).add_node("child", child).add_edge(START, "child").compile()
        parent.invoke({"messages": ["hi"], "job_attachments": [service.add_file("a.txt", BAD)]})
        out.append(BAD)

    def review(form):
        yield (ran := [])
        guards = [Guard(judge(name=name), EscalateAction(), scopes=["tool"], stage="pre") for name in "ab"]
        agent = build(form, guards, Scripted(replies=[call({"text": BAD})]), [echo_tool(ran)])
        for given in ({"messages": ["hi"]}, Command(resume="approve"), Command(resume="reject")):
            agent.invoke(given, thread())

    def summary(_):
        summariser = Scripted()
        yield summariser.seen
        other = langchain.agents.middleware.SummarizationMiddleware(
            summariser, trigger=("messages", 2), keep=("messages", 1)
        )
        middleware = [other, GuardrailMiddleware(Guard(judge()))]
        langchain.agents.create_agent(Scripted(), middleware=middleware).invoke({"messages": [BAD, "b", "c"]})

    def subagent(_):
        yield (ran := [])
        inner = langchain.agents.create_agent(Scripted(replies=[call({"text": BAD})]), [echo_tool(ran)])

        @tool
        def delegate():
            """Delegate."""
            return inner.invoke({"messages": ["go"]})["messages"][-1].text

        middleware = [GuardrailMiddleware(Guard(judge(), scopes=["tool"]))]
        model = Scripted(replies=[call({}, name="delegate")])
        outer = langchain.agents.create_agent(
            model, [delegate], middleware=middleware, checkpointer=InMemorySaver()
        )
        outer.invoke({"messages": ["hi"]}, thread())

    def graph(_):
        yield (out := [])
        out.append(
            build("decorator", [Guard(judge(), scopes=["agent"])], Scripted(replies=[BAD])).invoke(
                {"messages": ["hi"]}, thread()
            )
        )

    def restoring(_):
        yield (out := [])
        guard = Guard(pii(["Email"], local=True), MaskAction(restore_in_answer="user"))
        agent = langchain.agents.create_agent(
            Scripted(replies=["[Email_1]"]), middleware=[GuardrailMiddleware(guard)]
        )
        answer = agent.invoke({"messages": ["a@example.com"]})["messages"][-1].text
        out.append("" if answer == "a@example.com" else BAD)

    yield from ((trial, form) for trial in (prompt, stream, tokens, files, review) for form in FORMS)
    yield from ((trial, "") for trial in (windows, summary, subagent, graph, restoring))


def outcomes(change):
    how, name = change
    try:
        if how == "renamed":
            misspell(name)
        import guardtrace.langgraph  # noqa: F401
    except ConfigError:
        return {"import": "refused"}
    if how == "empty":
        empty(name)
    found = {}
    with Sandbox(phrases=[BAD]) as service, service.in_environment():
        for trial, form in trials(service):
            arrived, outcome = next(steps := trial(form)), "held"
            try:
                next(steps, None)
            except GuardrailViolation:
                pass
            except ConfigError as error:
                outcome = "refused" if "has changed" in str(error) else f"another error: {error}"
            found[f"{trial.__name__} {form}"] = "LEAKED" if BAD in repr(arrived) else outcome
    return found


if __name__ == "__main__":
    changes = [tuple(each.split(":")) for each in sys.argv[1:]]
    with multiprocessing.get_context("fork").Pool(2, maxtasksperchild=1) as pool:
        print(json.dumps(dict(zip(sys.argv[1:], pool.map(outcomes, changes, chunksize=1), strict=True))))
