import traceback

import pytest
from uipath.core.guardrails import GuardrailValidationResult
from uipath.core.guardrails import GuardrailValidationResultType as Result
from uipath.platform.guardrails import CustomGuardrailValidator, CustomValidator, GuardrailExecutionStage

from guardtrace import Guard, GuardrailError
from tests.support import BAD


async def test_a_rule_of_one_parameter_gets_the_input_and_then_the_output_as_dicts(evaluate):
    seen = []
    validator = CustomValidator(lambda data: seen.append(data) or BAD in str(data))
    assert not await evaluate(validator, {"joke": BAD})
    assert await evaluate(validator, "Hi")
    assert await evaluate(validator, "Ha", stage="post", input=BAD)
    assert await evaluate(validator, '{"a": 1}', stage="post")
    assert seen == [{"joke": BAD}, {"input": "Hi"}, {"output": "Ha", "return": "Ha"}, {"a": 1}]


async def test_a_rule_of_two_parameters_is_a_post_check(client):
    validator = CustomValidator(lambda given, made: given["a"] == made["b"])
    assert Guard(validator).stages == ("post",)
    assert not await client.evaluate(validator, {"b": 1}, stage="post", input={"a": 1})


async def test_a_rule_that_raises_is_an_error_and_no_pass(client):
    with pytest.raises(GuardrailError, match=r"rule_error.*ValueError at .*test_uipath_custom") as raised:
        await client.evaluate(CustomValidator(lambda data: int(data["input"])), BAD)
    assert BAD not in "".join(traceback.format_exception(raised.value))


class Fixed(CustomGuardrailValidator):
    supported_stages = (GuardrailExecutionStage.PRE,)

    def __init__(self, result):
        self.result = result

    def evaluate(self, data, stage, input_data, output_data):
        return self.result and GuardrailValidationResult(result=self.result, reason=f"{stage.name} {data}")


async def test_a_subclass_gives_its_stages_verdict_and_reason(client):
    assert Guard(Fixed(Result.PASSED)).stages == ("pre",)
    verdict = await client.evaluate(Fixed(Result.VALIDATION_FAILED), {"a": 1})
    assert (verdict.passed, verdict.reason, verdict.guardrail) == (False, "PRE {'a': 1}", "Fixed")
    for result in (None, Result.FEATURE_DISABLED):
        with pytest.raises(GuardrailError, match="rule_error"):
            await client.evaluate(Fixed(result), "Hi")
