"""The parts of OTLP's messages that spans and counts share."""

from typing import Any, Final

from opentelemetry.proto.common.v1.common_pb2 import AnyValue, ArrayValue, InstrumentationScope, KeyValue
from opentelemetry.proto.resource.v1.resource_pb2 import Resource as ResourceMessage
from opentelemetry.sdk.resources import Resource

from guardtrace.telemetry import names

SCOPE: Final = InstrumentationScope(name=names.SCOPE)


def key_value(key: str, value: object) -> KeyValue:
    return KeyValue(key=key, value=_any_value(value))


def resource_message(resource: Resource) -> ResourceMessage:
    return ResourceMessage(attributes=[key_value(*pair) for pair in resource.attributes.items()])


def _any_value(value: Any) -> AnyValue:
    match value:
        case bool():
            return AnyValue(bool_value=value)
        case int():
            return AnyValue(int_value=value)
        case float():
            return AnyValue(double_value=value)
        case tuple() | list():
            return AnyValue(array_value=ArrayValue(values=map(_any_value, value)))
    # One lone surrogate in a name must not spoil a whole request.
    return AnyValue(string_value=str(value).encode(errors="replace").decode())
