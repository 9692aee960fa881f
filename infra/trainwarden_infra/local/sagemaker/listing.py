"""How SageMaker pages, lists and searches."""

import operator
from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Any, TypeVar

from trainwarden_infra.local.account import AwsError, Json, LocalCloudError
from trainwarden_infra.local.validation import service_model

T = TypeVar("T")

_DEFAULT_PAGE_SIZE = 10
_COMPARISONS: dict[str, Callable[[Any, Any], bool]] = {
    "Equals": operator.eq,
    "NotEquals": operator.ne,
    "GreaterThan": operator.gt,
    "GreaterThanOrEqualTo": operator.ge,
    "LessThan": operator.lt,
    "LessThanOrEqualTo": operator.le,
    "Contains": operator.contains,
    "In": lambda value, choices: value in choices.split(","),
}


def page(items: Sequence[T], request: Json, limit: int, default: int = _DEFAULT_PAGE_SIZE) -> tuple[Sequence[T], Json]:
    """The items that the request asks for, and the NextToken field if more follow."""
    token = request.get("NextToken", "0")
    if not token.isdecimal():
        raise AwsError("ValidationException", "Invalid NextToken")
    end = int(token) + min(request.get("MaxResults", default), limit)
    return items[int(token) : end], {"NextToken": str(end)} if items[end:] else {}


def list_jobs(kind: str, jobs: list[Json], request: Json, limit: int) -> Json:
    if request.keys() & {"WarmPoolStatusEquals", "TrainingPlanArnEquals"}:
        raise LocalCloudError("the local cloud models neither warm pools nor training plans")
    name, status = f"{kind}JobName", f"{kind}JobStatus"
    order = {"Name": name, "Status": status}.get(request.get("SortBy", ""), "CreationTime")
    jobs = [job for job in jobs if _is_within(job, request, "CreationTime")]
    jobs.sort(key=operator.itemgetter(order), reverse=request.get("SortOrder") == "Descending")
    # AWS filters a page after it has picked it, so an empty page can carry a token.
    picked, token = page(jobs, request, limit)
    summaries = [
        _only_members_of(f"{kind}JobSummary", job)
        for job in picked
        if request.get("StatusEquals", job[status]) == job[status]
        and request.get("NameContains", "") in job[name]
        and _is_within(job, request, "LastModifiedTime")
    ]
    return {f"{kind}JobSummaries": summaries} | token


def search(records: list[Json], request: Json, limit: int) -> Json:
    if request["Resource"] != "TrainingJob":
        raise LocalCloudError(f"the local cloud searches only training jobs, not {request['Resource']}")
    found = [record for record in records if _satisfies(record, request.get("SearchExpression", {}))]
    order = operator.itemgetter(request.get("SortBy", "LastModifiedTime"))
    picked, token = page(sorted(found, key=order, reverse=request.get("SortOrder") != "Ascending"), request, limit)
    return {"Results": [{"TrainingJob": _only_members_of("TrainingJob", record)} for record in picked]} | token


def _is_within(job: Json, request: Json, time: str) -> bool:
    return bool(request.get(f"{time}After", float("-inf")) < job[time] < request.get(f"{time}Before", float("inf")))


def _only_members_of(shape: str, record: Json) -> Json:
    members = service_model("sagemaker").shape_for(shape).members
    return {name: value for name, value in record.items() if name in members}


def _satisfies(record: Json, expression: Json) -> bool:
    if "NestedFilters" in expression:
        raise LocalCloudError("the local cloud does not model NestedFilters")
    verdicts = [_passes(record, each) for each in expression.get("Filters", [])]
    verdicts += [_satisfies(record, each) for each in expression.get("SubExpressions", [])]
    return any(verdicts) if expression.get("Operator") == "Or" else all(verdicts)


def _passes(record: Json, condition: Json) -> bool:
    value = _property(record, condition["Name"])
    comparison = condition.get("Operator", "Equals")
    if comparison in ("Exists", "NotExists"):
        return (value is not None) is (comparison == "Exists")
    if "Value" not in condition:
        raise AwsError("ValidationException", f"A value is required for the operator {comparison}")
    wanted = condition["Value"]
    if isinstance(value, bool):
        value = str(value).lower()
    elif isinstance(value, int | float):
        wanted = datetime.fromisoformat(wanted).timestamp() if condition["Name"].endswith("Time") else float(wanted)
    return value is not None and bool(_COMPARISONS[comparison](value, wanted))


def _property(record: Json, path: str) -> Any:
    head, _, rest = path.partition(".")
    if head not in service_model("sagemaker").shape_for("TrainingJob").members:
        raise AwsError("ValidationException", f"Unknown property name: {path}")
    if head == "Tags":
        return next((tag["Value"] for tag in record["Tags"] if tag["Key"] == rest), None)
    value: Any = record
    for name in path.split("."):
        value = value.get(name) if isinstance(value, dict) else None
    return value
