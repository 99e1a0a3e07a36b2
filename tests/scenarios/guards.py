"""Makes the guards that a scenario plans."""

from guardtrace import (
    BlockAction,
    EscalateAction,
    Guard,
    GuardrailAction,
    MaskAction,
    RefuseAction,
    byo,
    llm_judge,
    pii,
)
from tests.scenarios.pieces import DOUBTFUL
from tests.support import BAD

BLOCK_TITLE = "Blocked-by-a-guard"
REFUSAL = "I would rather not."
VALIDATORS = {"review": lambda text: DOUBTFUL in text}
"""What the sandbox needs to decide the check of a guard that asks a reviewer."""


class Unflag(GuardrailAction):
    def handle_validation_result(self, result, data, guardrail_name):
        return map_strings(data, lambda text: text.replace(BAD, "rewritten"))


ACTIONS = {
    "block": lambda: BlockAction(BLOCK_TITLE),
    "refuse": lambda: RefuseAction(REFUSAL),
    "rewrite": Unflag,
    "mask": MaskAction,
    "review": EscalateAction,
}


def make_guard(plan):
    if plan.action == "mask":
        check = pii(["Email"], local=True, name=plan.rule)
    elif plan.action == "review":
        check = byo("review", name=plan.rule)
    else:
        check = llm_judge(plan.rule, model="gpt-4o", name=plan.rule)
    action = ACTIONS[plan.action]()
    return Guard(check, action, scopes=[plan.scope], stage=plan.stage, tools=plan.tool and [plan.tool])


def map_strings(data, change):
    if isinstance(data, dict):
        return {key: map_strings(value, change) for key, value in data.items()}
    if isinstance(data, list):
        return [map_strings(value, change) for value in data]
    return change(data) if isinstance(data, str) else data
