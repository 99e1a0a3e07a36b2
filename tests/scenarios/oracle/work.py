"""A guard must not repeat work, lose clean work, or leave a prompt that a provider would refuse."""

from collections import Counter

from tests.scenarios.oracle.findings import Breach
from tests.scenarios.scenario import NODE_FORMS, ONE_LIST_FORMS

_CHANGES_THE_PROMPT = (
    "summarisation",
    "context editing",
    "model limit",
    "dynamic prompt",
    "human in the loop",
    "pii",
)


def prompts(scenario, record):
    for arrival in record.arrivals:
        where = f"{arrival.name}: turn {arrival.turn}"
        if arrival.quotes_block and arrival.name != "stream":
            yield Breach("a block became a message", where)
        if arrival.name == "fallback" and not any(step.fails for step in scenario.turn(arrival.turn).steps):
            yield Breach("a block was taken for the model's failure", where)
        before = {outcome.kind for outcome in record.outcomes if outcome.turn < arrival.turn}
        if arrival.unpaired and before <= {"answered", "refused", "blocked"}:
            yield Breach("a model got a tool call and a result that do not pair up", where)


def repeats(scenario, record):
    # LangGraph itself repeats a step that was cancelled, or in which another tool failed.
    cut_short = {end.turn for end in record.outcomes if end.kind in ("cancelled", "crashed")}
    for name, runs in record.runs.items():
        turn = scenario.turn(scenario.pieces[name].turn)
        fails = any(call.failure for call in turn.calls)
        # The guarantee covers a subagent only if that has the middleware too, and this one has not.
        is_inner = any(call.inner and call.inner.args.id == name for call in turn.calls)
        if is_inner and scenario.form == "middleware" and turn.trouble == "outage":
            continue
        if runs > 1 and turn.number not in cut_short and not (fails and scenario.form == "nodes"):
            yield Breach("a tool ran twice", f"{scenario.pieces[name].kind}: {name}, {runs} times")
    for (turn, *_), replies in record.replies.items():
        if replies > 1 and len(record.outcomes_of(turn)) == 1:
            yield Breach("a model answered one prompt twice", f"main: turn {turn}")
    for (turn, data), reviews in Counter((review.turn, review.data) for review in record.reviews).items():
        # A node's retry policy runs the whole node again, its question included.
        retried = scenario.form in NODE_FORMS and scenario.turn(turn).trouble == "outage"
        if reviews > 1 and len(record.outcomes_of(turn)) == 1 and not retried:
            yield Breach("a reviewer was asked one question twice", f"review: {data} in turn {turn}")


def losses(scenario, record):
    """In a turn that ends normally, the model learns of each clean result and of a reviewer's message."""
    if scenario.uses(*_CHANGES_THE_PROMPT):
        return
    for number in {outcome.turn for outcome in record.outcomes}:
        turn, (end, *retried) = scenario.turn(number), record.outcomes_of(number)
        if retried or end.kind not in ("answered", "refused") or end.version != record.turn_versions[number]:
            continue
        if any(call.failure for call in turn.calls) or (turn.file and turn.file.flagged):
            continue
        refuses_results = any(
            each.action == "refuse" and each.place == ("llm", "pre") for each in scenario.guards
        )
        if end.kind == "refused" and refuses_results and any(call.result.flagged for call in turn.calls):
            continue  # The refusal takes the place of the model's call that would have read the others.
        asked = [each for each in record.arrivals if each.receiver == "model" and each.turn == number]
        read = {seen.id for arrival in asked for seen in arrival.sightings}
        for call in turn.calls if scenario.form in ONE_LIST_FORMS and turn.decision != "flagged edit" else ():
            is_clean = not (call.inner or call.result.flagged or call.result.doubtful)
            if is_clean and record.runs[call.args.id] and call.result.id not in read:
                yield Breach("a clean result did not reach the model", f"result: {call.result.id}")
        told = any(arrival.quotes_reviewer for arrival in asked)
        if explains_a_rejected_call(scenario, record, end) and not told:
            yield Breach("the model was not told why a reviewer rejected its call", f"review: turn {number}")


def explains_a_rejected_call(scenario, record, outcome):
    """Whether a reviewer rejected a tool call with a message, where the model can be given one."""
    return (
        scenario.form != "nodes"
        and scenario.turn(outcome.turn).decision == "explain"
        and any(guard.action == "review" and guard.place == ("tool", "pre") for guard in scenario.guards)
        and any(review.turn == outcome.turn for review in record.reviews)
    )
