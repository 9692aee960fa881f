"""The constraints of botocore's service models that AWS checks and the client does not: patterns, maxima, enums."""

import functools
import re
import unicodedata
from collections.abc import Iterator
from typing import Any

from trainwarden_infra.local.account import AwsError, Json
from trainwarden_infra.local.isolation import session

_UNICODE_CLASS = re.compile(r"\\p\{([A-Z][a-z]?)\}")


@functools.cache
def service_model(service: str) -> Any:
    return session().get_service_model(service)


def validate(service: str, operation: str, params: Json) -> None:
    problems = list(_problems(service_model(service).operation_model(operation).input_shape, params, ""))
    if problems:
        count = f"{len(problems)} validation error{'s' * (len(problems) > 1)} detected"
        raise AwsError("ValidationException", f"{count}: {'; '.join(problems)}")


def _problems(shape: Any, value: Any, path: str) -> Iterator[str]:
    for constraint in _broken_constraints(shape, value):
        shown = f" '{value}'" if isinstance(value, str | int | float) else ""
        yield f"Value{shown} at '{path}' failed to satisfy constraint: Member must {constraint}"
    if shape.type_name == "structure":
        for name, member in shape.members.items():
            member_path = f"{path}.{name[0].lower()}{name[1:]}".lstrip(".")
            if value.get(name) is not None:
                yield from _problems(member, value[name], member_path)
            elif name in shape.required_members:
                yield f"Value null at '{member_path}' failed to satisfy constraint: Member must not be null"
    elif shape.type_name == "list":
        for position, item in enumerate(value, start=1):
            yield from _problems(shape.member, item, f"{path}.{position}.member")
    elif shape.type_name == "map":
        for key, item in value.items():
            yield from _problems(shape.key, key, path)
            yield from _problems(shape.value, item, path)


def _broken_constraints(shape: Any, value: Any) -> Iterator[str]:
    limits = shape.metadata
    if "min" in limits or "max" in limits:
        measure, size = ("value", value) if isinstance(value, int | float) else ("length", len(value))
        if size < limits.get("min", size):
            yield f"have {measure} greater than or equal to {limits['min']}"
        if size > limits.get("max", size):
            yield f"have {measure} less than or equal to {limits['max']}"
    if "enum" in limits and value not in limits["enum"]:
        yield f"satisfy enum value set: [{', '.join(limits['enum'])}]"
    if "pattern" in limits and not _matches(limits["pattern"], value):
        yield f"satisfy regular expression pattern: {limits['pattern']}"


def _matches(pattern: str, text: str) -> bool:
    # Python has no \p{L}. The models use it inside brackets, where the text's own letters can stand in for it.
    def members(unicode_class: re.Match[str]) -> str:
        own = {each for each in text if unicodedata.category(each).startswith(unicode_class[1])}
        return re.escape("".join(sorted(own)))

    return re.fullmatch(_UNICODE_CLASS.sub(members, pattern), text) is not None
