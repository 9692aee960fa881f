"""The partition keys that a DynamoDB request touches, for dynamodb:LeadingKeys."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from trainwarden_infra.local.iam.request import Context

_PARTITION_KEY = "pk"
_LEADING_KEYS = "dynamodb:leadingkeys"
_EQUALITY = re.compile(r"([#:]?\w+)\s*=\s*([#:]?\w+)")


def item_context(items: Iterable[Mapping[str, Any]]) -> Context:
    return _context([item.get(_PARTITION_KEY) for item in items])


def query_context(params: Mapping[str, Any]) -> Context:
    names, values = params.get("ExpressionAttributeNames", {}), params.get("ExpressionAttributeValues", {})
    equal_to = {}
    for left, right in _EQUALITY.findall(params.get("KeyConditionExpression", "")):
        name, placeholder = (right, left) if left.startswith(":") else (left, right)
        equal_to[names.get(name, name)] = values.get(placeholder)
    if "IndexName" not in params:
        return item_context([equal_to])
    # A partition key is always compared with "=". If the sort key is too, only the index's schema tells them apart.
    return _context(list(equal_to.values()) if len(equal_to) == 1 else [None])


def _context(attributes: list[Any]) -> Context:
    keys = [value.get("S", value.get("N")) if isinstance(value, Mapping) else None for value in attributes]
    known = tuple(key for key in keys if key is not None)
    return {_LEADING_KEYS: known if len(known) == len(keys) else None}
