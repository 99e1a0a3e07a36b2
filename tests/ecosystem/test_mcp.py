"""Tools from a real MCP server, through LangChain's adapter."""

import json
import sys
from pathlib import Path

import pytest
import pytest_asyncio
from fastmcp.client.transports import StdioTransport
from langchain.mcp import MCPAdapter

from guardtrace import FilterAction, GuardrailViolation, rules
from tests.langgraph.agents import Censor, Scripted, build, call, thread
from tests.langgraph.received import last_prompt
from tests.langgraph.test_contract import guard
from tests.support import BAD, inputs

pytestmark = pytest.mark.asyncio(loop_scope="module")


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    return tmp_path_factory.mktemp("mcp") / "calls.txt"


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def tools(recorded):
    arguments = [str(Path(__file__).with_name("mcp_server.py")), str(recorded)]
    transport = StdioTransport(
        sys.executable, arguments, {"FASTMCP_CHECK_FOR_UPDATES": "off"}, keep_alive=False
    )
    async with MCPAdapter(transport) as adapter:
        yield await adapter.list_tools()


@pytest.fixture
def use(form, tools, recorded):
    """Has an agent call one tool, and gives what its model then read."""
    recorded.write_text("")

    async def use(name, text, guard):
        model = Scripted(replies=[call({"text": text}, name=name)])
        await build(form, [guard], model, tools).ainvoke({"messages": ["hi"]}, thread())
        return last_prompt(model)[-1]

    return use


async def test_a_clean_call_is_judged_by_its_text_alone(use, service, recorded):
    (block,) = await use("record", "a", guard("tool"))
    assert (block["text"], recorded.read_text()) == ("recorded a", "a")
    assert inputs(service) == ['{"text":"a"}', "recorded a"]


async def test_a_blocked_call_never_reaches_the_server(use, recorded):
    with pytest.raises(GuardrailViolation):
        await use("record", BAD, guard("tool", "pre"))
    assert recorded.read_text() == ""


async def test_the_server_gets_the_rewritten_arguments(use, recorded):
    await use("record", BAD, guard("tool", "pre", Censor()))
    assert recorded.read_text() == "[censored]"


@pytest.mark.parametrize("name", ["record", "person", "fail", "attachment"])
async def test_a_bad_result_of_any_kind_is_blocked(use, name):
    with pytest.raises(GuardrailViolation):
        await use(name, BAD, guard("tool", "post"))


async def test_rules_get_json_parsed(use):
    got = []
    await use("person", "Ann", guard("tool", "post", check=rules(lambda _, made: got.append(made))))
    assert got == [{"name": "Ann", "ssn": "078-05-1120"}]


async def test_a_field_is_filtered_from_json(use):
    (block,) = await use("person", "Ann", guard("tool", "post", FilterAction(["ssn"]), check=rules()))
    assert json.loads(block["text"]) == {"name": "Ann"}


async def test_escapes_are_undone_for_the_judge(use, service):
    await use("escaped", "Jäger", guard("tool", "post"))
    assert "Jäger" in inputs(service)[0]


async def test_an_empty_result_costs_no_request(use, service):
    await use("nothing", "a", guard("tool", "post"))
    assert not service.requests
