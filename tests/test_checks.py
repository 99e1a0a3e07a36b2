import pytest
from uipath.platform import guardrails as uipath

import guardtrace
from guardtrace import GuardrailError, PIIDetectionEntity, PIIDetectionEntityType, llm_judge, pii, rules
from guardtrace.sandbox import Fault
from tests.checks.models import Judge


@pytest.mark.parametrize(
    ("check", "validator", "parameters"),
    [
        (
            llm_judge("Rule", model="m", positive_examples="good", applies_to="Prompts"),
            "llm_as_judge",
            {
                "guardrailText": "Rule",
                "model": "m",
                "threshold": 2,
                "positiveExamples": ["good"],
                "detectionScope": "Text",
            },
        ),
        (
            pii([PIIDetectionEntityType.EMAIL, PIIDetectionEntity("Brand new", 0.9)]),
            "pii_detection",
            {"entities": ["Email", "Brand new"], "entityThresholds": {"Email": 0.5, "Brand new": 0.9}},
        ),
        (
            guardtrace.harmful_content("hate", threshold=4),
            "harmful_content",
            {"harmfulContentEntities": ["Hate"], "harmfulContentEntityThresholds": {"Hate": 4}},
        ),
        (guardtrace.prompt_injection(0.7), "prompt_injection", {"threshold": 0.7}),
        (guardtrace.user_prompt_attacks(), "user_prompt_attacks", {}),
        (guardtrace.intellectual_property(), "intellectual_property", {"ipEntities": ["Text", "Code"]}),
        (guardtrace.byo("mine"), "byo", {}),
        (uipath.PromptInjectionValidator(0.1), "prompt_injection", {"threshold": 0.1}),
    ],
)
async def test_each_validator_goes_out_with_its_parameters(service, client, check, validator, parameters):
    service.inject(Fault(body={"result": "PASSED"}))
    await client.evaluate(check, "hi")
    body = service.requests[0].body
    assert (body["validator"], {p["id"]: p["value"] for p in body["parameters"]}) == (validator, parameters)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: llm_judge("x" * 4001, model="m"), "4000-character limit"),
        (lambda: llm_judge("Rule", model="m", threshold=7), "threshold"),
        (lambda: pii([]), "entities"),
        (lambda: pii([], local=True), "need entities"),
        (lambda: pii(["email", "address"], local=True), "cannot find Address; they know Email"),
        (lambda: llm_judge("Rule", model=None), "a LangChain chat model, not NoneType"),
        (lambda: llm_judge(" ", model=Judge()), "not empty"),
        (lambda: llm_judge("Rule", model=Judge(), threshold=7), "threshold"),
        (lambda: guardtrace.custom_check(lambda: True), "one parameter"),
        (lambda: guardtrace.custom_check("rude"), "one parameter"),
        (
            lambda: guardtrace.Guard(
                pii("Email").definition.model_copy(update={"byo_validator_name": "mine"})
            ),
            "both byoValidatorName and the built-in validator 'pii_detection'",
        ),
        (lambda: rules(lambda: True), r"function of \(input\)"),
        (lambda: rules([len]), r"function of \(input\)"),
        (lambda: guardtrace.Guard("No salaries"), "expected a check"),
    ],
)
def test_a_check_that_cannot_work_is_refused_when_made(make, cause):
    with pytest.raises(GuardrailError, match=cause):
        make()


async def never(data):
    return False


@pytest.mark.parametrize(
    ("functions", "passed"),
    [((), False), ((len,), False), ((lambda data: True, lambda data: False), True), ((never,), True)],
)
async def test_rules_fire_only_when_all_do_and_need_no_service(functions, passed):
    client = guardtrace.GuardrailClient()
    check = rules(*functions)
    assert (await client.evaluate(check, "hi")).passed == client.evaluate_sync(check, "hi").passed == passed


async def test_a_rule_of_two_parameters_gets_input_and_output_at_post(client):
    check = rules(lambda given: given == "in", lambda given, made: (given, made) == ("in", "out"))
    assert not await client.evaluate(check, "out", stage="post", input="in")
    with pytest.raises(GuardrailError, match="cannot run at pre"):
        await client.evaluate(check, "out")
