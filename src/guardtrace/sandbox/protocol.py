"""The requests, with the limits that the service documents."""

from typing import Annotated, Any, Literal, Self
from uuid import UUID

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError
from pydantic.alias_generators import to_camel

from guardtrace._local.judging import Rubric
from guardtrace.sandbox.refusals import BadRequest

Scope = Literal["text", "files", "both"]

_SCOPES: dict[str, Scope] = {"text": "text", "files": "files", "both": "both"}


def _at_most(units: int) -> AfterValidator:
    """Limit a string as .NET measures it."""

    def check(text: str) -> str:
        if len(text.encode("utf-16-le")) > 2 * units:
            raise ValueError(f"longer than {units} UTF-16 units")
        return text

    return AfterValidator(check)


def _not_blank(text: str) -> str:
    if not text.strip():
        raise ValueError("must not be empty")
    return text


_Filled = Annotated[str, AfterValidator(_not_blank)]
_Examples = Annotated[list[Annotated[str, _at_most(1000)]], Field(max_length=2)]


class Message(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, defer_build=True, frozen=True)

    @classmethod
    def parse(cls, data: object) -> Self:
        """Raises `BadRequest`, naming each field that is wrong."""
        try:
            return cls.model_validate(data)
        except ValidationError as error:
            problems = (f"{'.'.join(map(str, e['loc'])) or 'body'}: {e['msg']}" for e in error.errors())
            raise BadRequest("; ".join(problems)) from None


class Reference(Message):
    id: UUID
    file_name: Annotated[_Filled, _at_most(260)]
    mime_type: _Filled


class Parameter(Message):
    type: str = Field(alias="$parameterType")
    id: str
    value: Any


class ValidateRequest(Message):
    validator: _Filled
    byo_validator_name: str | None = None
    input: str
    parameters: list[Parameter] = Field(default_factory=list)
    attachments: Annotated[list[Reference], Field(max_length=5)] | None = None
    termination_mode: Literal["FailFast", "EvaluateAll"] | None = None

    @property
    def values(self) -> dict[str, Any]:
        return {parameter.id: parameter.value for parameter in self.parameters}

    @property
    def scope(self) -> Scope:
        stated = {str(p.value).lower() for p in self.parameters if p.id.lower() == "detectionscope"}
        if len(stated) > 1 or not stated <= _SCOPES.keys():
            raise BadRequest("detectionScope: must be one of Text, Files and Both")
        return _SCOPES[stated.pop()] if stated else "text"


class JudgeRule(Message):
    """The parameters of `llm_as_judge`."""

    guardrail_text: Annotated[_Filled, _at_most(4000)]
    model: _Filled
    threshold: float = Field(default=2, ge=0, le=6)
    positive_examples: _Examples = Field(default_factory=list)
    negative_examples: _Examples = Field(default_factory=list)

    @property
    def rubric(self) -> Rubric:
        examples = tuple(self.positive_examples), tuple(self.negative_examples)
        return Rubric(self.guardrail_text, self.threshold, *examples)


class PiiRule(Message):
    """The parameters of `pii_detection`. Thresholds are not read."""

    entities: list[str] = Field(min_length=1)


class DetectionDocument(Message):
    id: str
    role: str
    document: str


class EntityThreshold(Message):
    category: str = Field(alias="pii-entity-category")
    threshold: float = Field(alias="pii-entity-confidence-threshold", ge=0, le=1)


class DetectionRequest(Message):
    """A request to the PII detection endpoint. Only the entities that have a threshold are looked for."""

    documents: list[DetectionDocument] = Field(min_length=1)
    entity_thresholds: list[EntityThreshold] = Field(default_factory=list)


class HarmRule(Message):
    """The parameters of `harmful_content`."""

    harmful_content_entities: list[str] = Field(default_factory=list)
