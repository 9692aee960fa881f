import pytest

from tests.builders import episodes, finding_of

CASES = {
    "a short hole": ([90] * 5 + [None] * 9 + [90], []),
    "silence, said once": ([90] * 5 + [None] * 300, [("warning", 5, 15, None)]),
    "data returns": ([90] * 5 + [None] * 20 + [90], [("warning", 5, 15, 25)]),
    "any signal is data": ([{"memory.used_pct": [5]}] * 30, []),
}


@pytest.mark.parametrize(("minutes", "expected"), CASES.values(), ids=CASES)
def test_episodes(minutes, expected):
    assert episodes("no-data", minutes) == expected


def test_a_job_that_never_spoke_is_told_about_its_role():
    assert "cloudwatch:PutMetricData" in finding_of("no-data", [None] * 10).advice
    assert "cloudwatch:PutMetricData" not in finding_of("no-data", [90] + [None] * 10).advice
