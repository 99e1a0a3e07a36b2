"""An application around OpenAI's Agents SDK, with function tools, a hand-off and an agent as a tool."""

from agents import Agent, RunConfig, Runner, UserError, set_tracing_disabled

from guardtrace import MemoryStore, openai_agents
from tests.scenarios.forms.agents_sdk_actors import ScriptedModel, scripted_tool
from tests.scenarios.forms.application import Application
from tests.scenarios.guards import make_guard
from tests.scenarios.script import ScriptedFailure


class AgentsSdkApplication(Application):
    def __init__(self, scenario, service, record, stack):
        super().__init__(scenario, service, record, stack)
        set_tracing_disabled(True)
        self.memory = {"thread": self.thread, "store": MemoryStore()} if scenario.stored else {}

    def build(self, guards):
        tools = [scripted_tool(self.script, name, self.scenario.variant) for name in ("lookup", "send")]
        if self.scenario.subagent:
            tools.append(self._agent("subagent", tools[:1]).as_tool("delegate", "delegate"))
        agent = self._agent("main", tools, handoffs=[self._agent("specialist", tools)])
        return openai_agents.guard_agent(
            agent, *map(make_guard, guards), client=self.client, reviewer=self.reviewer(), **self.memory
        )

    def with_file(self, message, file):
        if file.kind == "image":
            block = {"type": "input_image", "image_url": file.data_url, "detail": "auto"}
        else:
            block = {"type": "input_file", "filename": "scan.pdf", "file_data": file.data_url}
        return {**message, "content": [{"type": "input_text", "text": message["content"]}, block]}

    def run(self, messages):
        result = self.run_cancellable(self._run(messages))
        self.messages = result.to_input_list()
        given = [result.final_output, result.raw_responses, *map(_text_of_item, result.new_items)]
        self.record.arrived("caller", "result", repr(given))
        return result.final_output

    def kind_of(self, error):
        # The SDK wraps a tool's exception. It must not do so with a guard's.
        from_a_tool = isinstance(error, UserError) and isinstance(error.__cause__, ScriptedFailure)
        return "crashed" if from_a_tool else super().kind_of(error)

    def _agent(self, role, tools, **options):
        model = ScriptedModel(self.script, role)
        return Agent(role, instructions="Be brief.", model=model, tools=list(tools), **options)

    async def _run(self, messages):
        config = RunConfig(tracing_disabled=True)
        if self.scenario.reading == "invoke":
            return await Runner.run(self.agent, messages, run_config=config)
        result = Runner.run_streamed(self.agent, messages, run_config=config)
        try:
            async for event in result.stream_events():
                if event.type == "raw_response_event":
                    self.read_part(event.data.model_dump_json())
                elif event.type == "run_item_stream_event":
                    self.read_part(_text_of_item(event.item))
        except BaseException:
            result.cancel()
            raise
        return result


def _text_of_item(item):
    return repr([item.raw_item, getattr(item, "output", None)])
