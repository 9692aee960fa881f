"""The events on the stack's own bus. events.schema.json, beside this file, describes their details."""

import json
from typing import Any, Literal

from trainwarden.core.findings import Finding
from trainwarden.core.items import Decision
from trainwarden.core.jobs import JobKey
from trainwarden.core.times import iso_time

SOURCE = "trainwarden"
FINDING_EVENT = "Finding"
DECISION_EVENT = "Decision"
SCHEMA_VERSION = 1

Change = Literal["opened", "changed", "resolved"]

_ENTRIES_PER_CALL = 10


def finding_detail(job: JobKey, change: Change, finding: Finding) -> dict[str, Any]:
    return {
        **_about(job),
        "change": change,
        "finding": {
            "id": finding.id,
            "rule": finding.rule,
            "severity": finding.severity,
            "run_start": iso_time(finding.run_start),
            "began": iso_time(finding.began),
            "fired": iso_time(finding.fired),
            "resolved": None if finding.resolved is None else iso_time(finding.resolved),
            "hosts": list(finding.hosts),
            "summary": finding.summary,
            "advice": finding.advice,
            "evidence": dict(finding.evidence),
        },
    }


def decision_detail(decision: Decision) -> dict[str, Any]:
    return {
        **_about(decision.job),
        "decision": {
            "number": decision.number,
            "time": iso_time(decision.time),
            "action": decision.action,
            "reason": decision.reason,
            "explanation": decision.explanation,
            "finding": decision.finding,
        },
    }


def put_events(events: Any, bus: str, detail_type: str, details: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Returns the details that were refused: entries fail one by one under HTTP 200."""
    refused = []
    for start in range(0, len(details), _ENTRIES_PER_CALL):
        batch = details[start : start + _ENTRIES_PER_CALL]
        common = {"EventBusName": bus, "Source": SOURCE, "DetailType": detail_type}
        answer = events.put_events(Entries=[{**common, "Detail": json.dumps(detail)} for detail in batch])
        refused += [detail for detail, entry in zip(batch, answer["Entries"], strict=True) if entry.get("ErrorCode")]
    return refused


def _about(job: JobKey) -> dict[str, Any]:
    return {"schema": SCHEMA_VERSION, "job": job.name, "job_created": iso_time(job.created_ms / 1000)}
