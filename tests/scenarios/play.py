"""Plays a scenario in its form, and returns the record."""

import contextlib
import importlib
from unittest.mock import patch

from tenacity import wait_none

from tests.scenarios.guards import VALIDATORS
from tests.scenarios.record import Record

_APPLICATIONS = {
    "conversation": ("conversation_application", "ConversationApplication"),
    "agents-sdk": ("agents_sdk_application", "AgentsSdkApplication"),
}
"""Each is imported when it is needed, since the Agents SDK is an extra."""


def play(scenario, service):
    module, name = _APPLICATIONS.get(scenario.form, ("langgraph_application", "LangGraphApplication"))
    application = getattr(importlib.import_module(f"tests.scenarios.forms.{module}"), name)
    service.requests.clear()
    service.validators = VALIDATORS
    record = Record(scenario, service)
    with contextlib.ExitStack() as stack:
        # The summariser's retries have no setting for their wait.
        stack.enter_context(patch("langchain_core.runnables.retry.wait_exponential_jitter", wait_none))
        stack.callback(setattr, service, "chaos", None)
        application(scenario, service, record, stack).converse()
    return record
