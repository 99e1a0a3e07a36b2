"""One value keeps one placeholder and two values never share one, as far as docs/actions.md promises."""

from collections import defaultdict

from tests.scenarios.oracle.findings import Breach
from tests.scenarios.pieces import ADDRESS_IN_AN_EDIT


def placeholders(scenario, record):
    stretches = defaultdict(set)
    for arrival in record.arrivals:
        shown = set()
        for seen in arrival.sightings:
            if seen.placeholder:
                piece = scenario.pieces[seen.id]
                pair = (ADDRESS_IN_AN_EDIT if seen.edited else piece.address, seen.placeholder)
                shown.add(pair)
                for stretch in _stretches(scenario, record, piece, arrival):
                    stretches[stretch].add(pair)
        if arrival.receiver == "model":
            yield from _shared(shown, f"one prompt: turn {arrival.turn}")
    for stretch, pairs in stretches.items():
        yield from _shared(pairs, stretch)
        if len({value for value, _ in pairs}) < len(pairs):
            yield Breach("one value got two placeholders", f"{stretch}: {sorted(pairs)}")


def _shared(pairs, where):
    if len({placeholder for _, placeholder in pairs}) < len(pairs):
        yield Breach("two values shared a placeholder", f"{where}: {sorted(pairs)}")


def _stretches(scenario, record, piece, arrival):
    """The stretches of the conversation in which this sighting must agree with all others."""
    in_one_process = record.origins[piece.id].process == arrival.process
    if in_one_process and piece.turn == arrival.turn and len(record.outcomes_of(piece.turn)) == 1:
        yield f"one run: turn {piece.turn}, process {arrival.process}"
    if in_one_process and (scenario.stored or scenario.form == "conversation"):
        yield f"one process: {arrival.process}"
    # A run that does not end may store nothing.
    ended = all(
        end.kind == "answered" for turn in (piece.turn, arrival.turn) for end in record.outcomes_of(turn)
    )
    if ended and _stores_placeholders(scenario, record):
        yield "a stored thread"


def _stores_placeholders(scenario, record):
    always_masks = all(any(guard.action == "mask" for guard in guards) for guards in record.versions)
    return (
        scenario.stored
        and always_masks
        and scenario.form in ("middleware", "graph", "conversation", "agents-sdk")
    )
