"""Builds a scenario's agent from LangChain's stock parts and guardtrace's public names."""

from langchain.agents import create_agent
from langchain.agents import middleware as stock
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import RetryPolicy

from guardtrace.langgraph import GuardrailMiddleware, guardrail, guardrail_node
from tests.scenarios.forms.langchain_actors import (
    Embedder,
    RetrievalAroundTheModel,
    RetrievalInAStep,
    delegate_tool,
    plain_tool,
    scripted_model,
)
from tests.scenarios.guards import make_guard
from tests.scenarios.scenario import GUARDS

_RETRY = RetryPolicy(initial_interval=0, jitter=False)


class Builder:
    def __init__(self, scenario, guards, script, client):
        self.scenario = scenario
        self.guards = guards
        self.script = script
        self.client = client

    def agent(self, checkpointer):
        form = self.scenario.form
        tools = [self._tool(plain_tool(self.script, name)) for name in ("lookup", "send")]
        if self.scenario.subagent:
            subagent = create_agent(self._model("subagent"), tools[:1])
            tools.append(self._tool(delegate_tool(self.script, subagent)))
        if form == "nodes":
            return self._loop(self._model("main"), tools).compile(checkpointer)
        agent = create_agent(
            self._model("main"),
            tools,
            system_prompt="Be brief.",
            middleware=[self._middleware(name) for name in self.scenario.middleware],
            checkpointer=None if form == "outer-nodes" else checkpointer,
        )
        if form == "outer-nodes":
            graph = StateGraph(MessagesState).add_node("agent", agent)
            graph.add_edge(START, self._gate(graph, "agent", "pre", "agent"))
            return graph.add_edge("agent", self._gate(graph, "agent", "post", END)).compile(checkpointer)
        return agent if form == "middleware" else self._decorate(agent, "agent")

    def _decorate(self, target, scope, tool=None):
        for plan in reversed(self.guards):
            if plan.scope == scope and plan.tool in (None, tool):
                target = guardrail(make_guard(plan), client=self.client)(target)
        return target

    def _model(self, role):
        model = scripted_model(self.script, role)
        return self._decorate(model, "llm") if role in self.scenario.decorated else model

    def _tool(self, tool):
        return self._decorate(tool, "tool", tool.name) if self.scenario.form == "decorators" else tool

    def _middleware(self, name):
        variant = self.scenario.variant
        retry = {"initial_delay": 0, "jitter": False, "on_failure": "continue" if variant else "error"}
        retrieval = RetrievalInAStep if variant else RetrievalAroundTheModel
        makers = {
            GUARDS: lambda: GuardrailMiddleware(*map(make_guard, self.guards), client=self.client),
            "model retry": lambda: stock.ModelRetryMiddleware(**retry),
            "fallback": lambda: stock.ModelFallbackMiddleware(self._model("fallback")),
            "summarisation": lambda: stock.SummarizationMiddleware(
                self._model("summariser"), trigger=("messages", 2 if variant else 4), keep=("messages", 1)
            ),
            "human in the loop": lambda: stock.HumanInTheLoopMiddleware({"lookup": True, "send": True}),
            "tool retry": lambda: stock.ToolRetryMiddleware(max_retries=2 if variant else 0, initial_delay=0),
            "tool errors": lambda: stock.ToolErrorMiddleware(lambda error, request: f"It failed: {error}"),
            "selector": lambda: stock.LLMToolSelectorMiddleware(
                model=self._model("selector") if variant else None
            ),
            "model limit": lambda: stock.ModelCallLimitMiddleware(run_limit=1 if variant else 2),
            "tool limit": lambda: stock.ToolCallLimitMiddleware(run_limit=1),
            "context editing": lambda: stock.ContextEditingMiddleware(
                edits=[stock.ClearToolUsesEdit(trigger=1, keep=1, clear_tool_inputs=variant)]
            ),
            "dynamic prompt": lambda: stock.dynamic_prompt(
                lambda request: f"Use {self.script.turn.context}."
            ),
            "pii": lambda: stock.PIIMiddleware("email", apply_to_output=variant),
            "retrieval": lambda: retrieval(Embedder(self.script.record)),
            "todo list": stock.TodoListMiddleware,
        }
        return makers[name]()

    def _loop(self, model, tools):
        graph = StateGraph(MessagesState)
        speak = (lambda state: state["messages"]) | model.bind_tools(tools) | (lambda it: {"messages": [it]})
        graph.add_node("model", speak, retry_policy=_RETRY)
        graph.add_node(
            "tools", ToolNode(tools, handle_tool_errors=self.scenario.variant), retry_policy=_RETRY
        )
        graph.add_node("route", lambda state: None)
        to_model = self._gate(graph, "llm", "pre", "model")
        to_tools = self._gate(graph, "tool", "pre", "tools")
        to_end = self._gate(graph, "agent", "post", END)
        graph.add_edge(START, self._gate(graph, "agent", "pre", to_model))
        graph.add_edge("model", self._gate(graph, "llm", "post", "route"))
        graph.add_conditional_edges(
            "route", lambda state: to_tools if getattr(state["messages"][-1], "tool_calls", ()) else to_end
        )
        return graph.add_edge("tools", self._gate(graph, "tool", "post", to_model))

    def _gate(self, graph, scope, stage, then):
        """The node to go to for `then`: a guard node before it, if a guard applies here."""
        guards = [make_guard(plan) for plan in self.guards if plan.place == (scope, stage)]
        if not guards:
            return then
        name = f"{scope}_{stage}"
        on_pass = then if self.scenario.variant and stage == "pre" else None
        node = guardrail_node(*guards, scope=scope, stage=stage, on_pass=on_pass, client=self.client)
        graph.add_node(name, node, retry_policy=_RETRY)
        if on_pass is None:
            graph.add_edge(name, then)
        return name
