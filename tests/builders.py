"""Made-up runs, minute by minute, for tests that read like a table."""

import numpy as np

from trainwarden.core.jobs import JobFacts
from trainwarden.core.policy import policy_from_options
from trainwarden.data.model import MICROS, Series
from trainwarden.data.windows import assemble
from trainwarden_rules.engine import Engine
from trainwarden_rules.registry import builtin_rules, make_catalogue

START = 1_767_607_200.0


def series(signal, rows, minute=0, host="algo-1", pooled=1):
    """`rows` are spread evenly over the minute. A flat list is one row."""
    values = np.atleast_2d(np.array(rows, dtype=float))
    times = int((START + 60 * minute) * MICROS) + np.arange(len(values)) * (60 * MICROS // len(values))
    devices = ("all",) if pooled > 1 else tuple(map(str, range(values.shape[1])))
    return Series(host, signal, devices, times, values, pooled)


def windows(minutes, gpus=1, hosts=1, pooled=None, **facts):
    """Each minute is None (silence), GPU use, or {signal or (host, signal): rows}."""
    job = JobFacts("job", {f"algo-{n + 1}": gpus for n in range(hosts)}, **facts)
    for minute, content in enumerate(minutes):
        if not isinstance(content, dict):
            content = {} if content is None else {"gpu.util": np.broadcast_to(content, 1 if pooled else gpus)}
        parts = []
        for key, rows in content.items():
            host, signal = key if isinstance(key, tuple) else (None, key)
            for name in [host] if host else job.hosts:
                parts.append(series(signal, rows, minute, name, (pooled or {}).get(signal, 1)))
        yield assemble(parts, START + 60 * minute, START + 60 * minute + 60, job)


def judge(minutes, *settings, rules=None, **options):
    """Returns the engine after the last minute, and every finding in the order of firing."""
    rules = rules or builtin_rules()
    engine = Engine(rules, policy_from_options(make_catalogue(rules), settings=settings), START)
    findings = {}
    for window in windows(minutes, **options):
        findings |= {finding.id: finding for _, finding in engine.step(window)}
    return engine, list((findings | {finding.id: finding for finding in engine.firing}).values())


def episodes(rule, minutes, *settings, **options):
    """(severity, began, fired, resolved) of each of the rule's findings, in minutes."""
    return [
        (finding.severity, *(time and (time - START) / 60 for time in (finding.began, finding.fired, finding.resolved)))
        for finding in judge(minutes, *settings, **options)[1]
        if finding.rule == rule
    ]


def finding_of(rule, minutes, *settings, **options):
    [finding] = [finding for finding in judge(minutes, *settings, **options)[1] if finding.rule == rule]
    return finding
