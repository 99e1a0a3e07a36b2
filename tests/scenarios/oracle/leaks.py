"""Holds what really arrived, and what the service really got, against each guard's promise."""

from tests.scenarios.oracle.findings import Breach, Kept
from tests.scenarios.oracle.promises import Promises
from tests.scenarios.record import rule_of


def leaks(scenario, record):
    promises = Promises(scenario, record)
    for arrival in record.arrivals:
        for seen in sorted(arrival.sightings):
            piece = scenario.pieces[seen.id]
            for guard in record.versions[arrival.version]:
                if not promises.keeps(guard, seen, arrival):
                    continue
                if fault := _fault(guard, piece, seen, arrival):
                    kind = "a reviewer's edit of " * seen.edited + piece.kind
                    yield Breach(
                        f"{fault} reached the {arrival.receiver} past {guard.scope} {guard.stage}",
                        f"{kind} to {arrival.name}: {seen} in turn {arrival.turn}, under {guard}",
                    )
                else:
                    yield Kept(scenario.form, guard.scope, guard.stage, guard.action)


def _fault(guard, piece, seen, arrival):
    if piece.is_embedded:
        return "an unread file"
    if guard.action == "mask":
        return "an address" if seen.address else None
    if guard.action == "review" and seen.doubtful and seen.id not in arrival.approved:
        return "an unapproved piece"
    if guard.is_judge and (seen.flagged or (piece.kind == "file" and piece.flagged)):
        return "a flagged piece"
    return None if (guard.rule, seen.id, seen.edited) in arrival.judged else "an unjudged piece"


def leaks_to_judges(scenario, record):
    """A remote check must not be sent an address that a mask listed before it covers."""
    promises = Promises(scenario, record)
    for number, request in enumerate(record.requests):
        version = int(bool(record.version) and number >= record.requests_before_deploy)
        guards = record.versions[version]
        masks = [guard for guard in guards if guard.action == "mask"]
        judge = masks and next((guard for guard in guards if guard.rule == rule_of(request)), None)
        for seen in sorted(record.sent_in(request)) if judge else ():
            piece = scenario.pieces[seen.id]
            if seen.address and any(promises.masks_first(mask, judge, piece, version) for mask in masks):
                yield Breach(
                    "an address reached the judge past a mask that is listed before it",
                    f"{piece.kind} to {judge.scope} {judge.stage}: {seen}",
                )
