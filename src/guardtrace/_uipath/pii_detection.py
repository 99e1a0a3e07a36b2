"""Asks the tenant's PII detection endpoint which values a text holds, and where."""

import dataclasses
import functools
import logging
import time
from collections.abc import Callable, Sequence
from typing import Final

import orjson

from guardtrace._core.words import as_list
from guardtrace._uipath import isolation, wire
from guardtrace._uipath.service import Call, Service
from guardtrace._uipath.settings import Settings
from guardtrace._uipath.transport import Transport
from guardtrace._uipath.wire import Answer, Definition, Entity, Failure
from guardtrace.errors import ConfigError
from guardtrace.telemetry import names
from guardtrace.telemetry.recorder import unobserved_http

_DEFAULT_THRESHOLD: Final = 0.5
_REFUSALS: Final = ("config", "entitlements_missing", "feature_disabled", "unauthorized")
_REFUSED_SECONDS: Final = 300.0

logger: Final = logging.getLogger(names.SCOPE)


def thresholds(check: Definition) -> dict[str, float]:
    """The entities of a `pii_detection` check, each with the confidence that it needs."""
    values = {each["id"]: each["value"] for each in check.parameters}
    stated = values.get("entityThresholds")
    stated = stated if isinstance(stated, dict) else {}
    entities = map(str, as_list(values.get("entities") or ()))
    return {entity: stated.get(entity, _DEFAULT_THRESHOLD) for entity in entities}


class PiiDetection(Service):
    """It shares the connections and credentials of the guardrails service.

    It is another service of the tenant, which may be down, limit requests or refuse a kind of token while
    guardrails work. So its pace, its breaker and its choice of token are its own.
    """

    def __init__(self, load_settings: Callable[[], Settings], transport: Transport) -> None:
        super().__init__(functools.partial(_redirected, load_settings), transport)
        self._refused_until = 0.0

    async def detect(self, call: Call) -> tuple[Entity, ...]:
        """Empty if the endpoint gives no answer. After a refusal, it is not asked for five minutes."""
        if time.monotonic() < self._refused_until or self.begin(call):
            return ()
        try:
            with unobserved_http():
                async with isolation.timeout_at(call.deadline):
                    reply = await self.ask(call, _body(call), 0)
        except TimeoutError:
            reply = call.timed_out()
        if isinstance(reply, Answer):
            return reply.entities
        self.failed(call, reply)
        if reply.kind in _REFUSALS:
            self._refused_until = time.monotonic() + _REFUSED_SECONDS
        logger.warning(
            "The tenant's PII detection endpoint gave no answer (%s). Masks use only the local detectors, "
            "and block what those cannot locate.",
            reply.kind,
        )
        return ()

    def _probe_body(self, call: Call) -> Sequence[bytes]:
        return _body(call)

    def _read_reply(self, response: wire.Response) -> Answer | Failure:
        match response.status, response.fields():
            case 200, {"response": [dict(document)]}:
                entries = document.get("piiEntities") or []
                if isinstance(entries, list):
                    entities = tuple(filter(None, map(_entity, entries)))
                    if len(entities) == len(entries):
                        return Answer(not entities, entities=entities)
        return wire.failure_of(response)


def _redirected(load_settings: Callable[[], Settings]) -> Settings:
    settings = load_settings()
    if (address := settings.pii_detection) is None:
        raise ConfigError("UIPATH_URL must end in /{organization}/{tenant}")
    return dataclasses.replace(settings, url=address.url, routing_headers=address.routing_headers)


def _body(call: Call) -> tuple[bytes, ...]:
    """The endpoint looks only for the entities that have a threshold."""
    wanted = [
        {"pii-entity-category": entity, "pii-entity-confidence-threshold": threshold}
        for entity, threshold in thresholds(call.definition).items()
    ]
    document = {"id": "text", "role": "user", "document": orjson.Fragment(call.text)}
    return (orjson.dumps({"documents": [document], "entityThresholds": wanted}),)


def _entity(entry: object) -> Entity | None:
    match entry:
        case {"piiType": str(label), "piiText": str(text), "offset": int(offset)} if text:
            return Entity(label, text, offset)
    return None
