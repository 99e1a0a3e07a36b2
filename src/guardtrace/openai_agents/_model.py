"""A model that guards each call of another."""

import contextlib
import dataclasses
import inspect
import json
from collections.abc import AsyncGenerator, AsyncIterator
from typing import Any, Final

from agents import ItemHelpers, Model, ModelResponse, ModelRetryAdvice, ModelTracing, Usage

from guardtrace.conversation.messages import EVERY_TOOL, Message
from guardtrace.conversation.model_call import ModelCall
from guardtrace.conversation.streams import checked_stream
from guardtrace.errors import STOPS, ConfigError, GuardrailViolation
from guardtrace.openai_agents import _events, _undocumented
from guardtrace.openai_agents._runs import Run, Runs

_PARAMETERS: Final = inspect.getfullargspec(Model.get_response).args[1:]
_SERVER_HISTORY: Final = ("previous_response_id", "conversation_id", "conversation")


class GuardedModel(Model):
    def __init__(self, runs: Runs, inner: Model | str | None) -> None:
        self.runs = runs
        self.inner = inner

    def is_guarded_by(self, runs: Runs) -> bool:
        return runs is self.runs or (isinstance(self.inner, GuardedModel) and self.inner.is_guarded_by(runs))

    async def get_response(self, *args: Any, **kwargs: Any) -> ModelResponse:
        step, responses = self._step(args, kwargs), []

        async def ask(messages: list[Message]) -> list[Message]:
            responses.append(response := await step.model.get_response(**step.request_for(messages)))
            step.unreported.append(response.usage)
            return _events.as_messages(response.output)

        try:
            async with step.guarded() as call:
                checked = await call.restored(await call.answer(ask, await step.check_prompt(call)))
                step.unreported.pop()
        except GuardrailViolation as violation:
            return ModelResponse([step.refusal(violation)], Usage(), response_id=None)
        if not call.was_rewritten:
            return responses[-1]
        return dataclasses.replace(responses[-1], output=_events.as_items(responses[-1].output, checked))

    def stream_response(self, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        return self._stream(self._step(args, kwargs))

    async def _stream(self, step: "_Step") -> AsyncGenerator[Any, None]:
        last = None
        try:
            async with step.guarded() as call:
                prompt = await step.check_prompt(call)
                stream = checked_stream(call, _events.ResponseEvents(), step.stream, prompt)
                async with contextlib.aclosing(stream):
                    async for event in stream:
                        if event.type in _events.LAST:
                            last = event  # The runner may stop reading here, and guards that log come later.
                        else:
                            yield event
                del step.unreported[-1:]
        except GuardrailViolation as violation:
            *events, last = _events.events_of([step.refusal(violation)], _events.completed_event())
            for event in events:
                yield event
        if last is not None:
            yield last

    def get_retry_advice(self, request: Any) -> ModelRetryAdvice | None:
        if isinstance(request.error, STOPS):
            return ModelRetryAdvice(suggested=False, replay_safety="unsafe")
        run = self.runs.current()
        return run.model.get_retry_advice(request) if run and run.model else None

    def get_live_input_mode(self) -> Any:
        return "queue" if isinstance(self.inner, str | None) else self.inner.get_live_input_mode()

    async def close(self) -> None:
        if isinstance(self.inner, Model):
            await self.inner.close()

    async def _cleanup_on_run_end(self, owner: object) -> None:
        if isinstance(self.inner, Model):
            await _undocumented.end_run(self.inner, owner)

    def _step(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> "_Step":
        if (run := self.runs.current()) is None or run.config is None:
            raise ConfigError(
                "a guarded agent's model works only in that agent; call guard_agent on each agent"
            )
        request = dict(zip(_PARAMETERS, args, strict=False)) | kwargs
        _require_visible_prompt(request, has_dynamic_prompt=callable(run.agent.prompt))
        if isinstance(self.inner, Model):
            model = self.inner
        else:
            model = run.config.model_provider.get_model(self.inner)
            settings = _undocumented.settings_for_name(run.agent, self.inner, model, run.config, request)
            request["model_settings"] = settings
        run.model = model
        return _Step(run, model, request)


class _Step:
    """One call by the runner. The instructions are the first message of its prompt."""

    def __init__(self, run: Run, model: Model, request: dict[str, Any]) -> None:
        self.model = model
        self.unreported: list[Usage] = []
        """Of the replies that the runner has not been given."""
        self._run = run
        self._request = request
        instructions = request["system_instructions"]
        self._system = [{"role": "system", "content": instructions}] if instructions else []

    @contextlib.asynccontextmanager
    async def guarded(self) -> AsyncIterator[ModelCall]:
        run = self._run
        self._items = _events.as_messages(ItemHelpers.input_to_new_input_list(self._request["input"]))
        # The runner sends the same items again with each call, as they were before any guard rewrote them.
        is_continued = bool(run.given) and self._items[: len(run.given)] == run.given
        known, added = (run.checked, self._items[len(run.given) :]) if is_continued else ([], self._items)
        self._prompt = [*self._system, *known, *added]
        has_new_message = any(each.get("role") == "user" and each not in run.given for each in added)
        self._is_new_turn = has_new_message or not run.session.progress.has_called_model
        async with run.context() as context:
            call = ModelCall(context, tool_names=EVERY_TOOL)
            call.prompt.keeps_failed_turns = run.has_sdk_session
            if call.holding_guards and self._request["tracing"] is ModelTracing.ENABLED:
                # The trace would record the unjudged reply.
                self._request["tracing"] = ModelTracing.ENABLED_WITHOUT_DATA
            try:
                yield call
            finally:
                call.prompt.abandon()
                for usage in self.unreported:
                    run.usage.add(usage)

    async def check_prompt(self, call: ModelCall) -> list[Message]:
        run, context = self._run, call.context
        transfer = json.dumps({"assistant": run.agent.name})  # The runner's own result for a hand-off.
        if any(each.get("output") == transfer for each in self._items[len(run.given) :]):
            context.trust([context.format.new("user", transfer)], "prompt")
            context.trust([context.format.new("user", transfer)], "result")
        tools = [tool for tool in self._request["tools"] if hasattr(tool, "params_json_schema")]
        await call.check_tool_descriptions(
            lambda: {tool.name: [tool.description, tool.params_json_schema] for tool in tools}
        )
        if self._is_new_turn and not context.progress.deferred_stop:
            checked = await call.prompt.run(self._prompt, parallel="start")
        else:
            checked = await call.check_prompt(self._prompt)
        run.given, run.checked = self._items, checked[len(self._system) :]
        run.session.messages = checked
        return checked

    def request_for(self, messages: list[Message]) -> dict[str, Any]:
        system = {"system_instructions": messages[0]["content"]} if self._system else {}
        return self._request | system | {"input": messages[len(self._system) :]}

    async def stream(self, messages: list[Message]) -> AsyncGenerator[Any, None]:
        request = self.request_for(messages)
        positional = [request.pop(name) for name in _PARAMETERS]
        events: Any = self.model.stream_response(*positional, **request)
        try:
            async for event in events:
                if event.type in _events.LAST:
                    counts = ("input_tokens", "output_tokens", "total_tokens")
                    tokens: Any = {name: getattr(event.response.usage, name, 0) for name in counts}
                    self.unreported.append(Usage(requests=1, **tokens))
                # A model may go on writing to an item that it has announced.
                yield event.model_copy(deep=True) if event.type.endswith(".added") else event
        finally:
            if hasattr(events, "aclose"):
                await events.aclose()

    def refusal(self, violation: GuardrailViolation) -> Any:
        """The output item that says it. A structured answer has no place for one."""
        schema = self._request["output_schema"]
        if violation.refusal is None or (schema and not schema.is_plain_text()):
            raise violation
        return _events.text_item(violation.refusal)


def _require_visible_prompt(request: dict[str, Any], has_dynamic_prompt: bool) -> None:
    settings = request["model_settings"]
    extra = {**(settings.extra_args or {}), **(settings.extra_body or {})}
    if any(request.get(name) or extra.get(name) for name in _SERVER_HISTORY):
        raise ConfigError(
            "guards cannot read or correct history that the server keeps by previous_response_id or "
            "conversation_id; pass a session, or the last result's to_input_list()"
        )
    has_variables = has_dynamic_prompt and (request.get("prompt") or {}).get("variables")
    if has_variables or extra.keys() & {"input", "messages", "instructions"}:
        raise ConfigError(
            "guards do not see a dynamic `prompt`'s variables, nor messages in extra_body or extra_args; "
            "put that text in the input or the instructions"
        )
