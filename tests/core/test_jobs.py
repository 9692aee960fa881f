import csv
import json
from datetime import datetime

import pytest

from tests.shared_data import DATA, needs_real_data
from trainwarden.core.aws import Clients
from trainwarden.core.hardware import Hardware, instance_types, look_up_hardware
from trainwarden.core.jobs import Run, job_from_description
from trainwarden.core.sagemaker import with_hardware
from trainwarden.core.times import utc
from trainwarden_infra.images import REGISTRY_ACCOUNTS
from trainwarden_infra.local import LocalCloud

T = 1_767_607_200


def described(*transitions, status="InProgress", **fields):
    entries = [
        {"Status": name, "StartTime": utc(T + start)} | ({"EndTime": utc(T + end)} if end else {})
        for name, start, end in transitions
    ]
    return {
        "TrainingJobName": "job",
        "TrainingJobArn": "arn",
        "TrainingJobStatus": status,
        "SecondaryStatus": transitions[-1][0] if transitions else "Starting",
        "CreationTime": utc(T),
        "LastModifiedTime": utc(T + 999),
        "SecondaryStatusTransitions": entries,
    } | fields


def test_each_stay_in_training_is_a_run():
    job = job_from_description(described(("Training", 1, 50), ("Interrupted", 50, 90), ("Training", 90, None)))
    assert job.runs == (Run(T + 1, T + 50), Run(T + 90))
    assert job.current_run == Run(T + 90)


def test_a_job_that_is_stopping_is_not_training_whatever_its_secondary_status():
    job = job_from_description(described(("Training", 1, None), status="Stopping"))
    assert (job.current_run, job.runs) == (None, (Run(T + 1, T + 999),))


@pytest.mark.parametrize(
    ("resources", "reason"),
    [
        (None, "the hardware of this job is unknown"),
        ({"InstanceType": "ml.trn1.32xlarge", "InstanceCount": 1}, "accelerators of ml.trn1.32xlarge"),
        ({"InstanceType": "ml.g5.xlarge", "InstanceCount": 513}, "limit of 512 hosts"),
        (
            {"InstanceGroups": [{"InstanceType": t, "InstanceCount": 1} for t in ("ml.c5.xlarge", "ml.g5.xlarge")]},
            "which instance group",
        ),
    ],
)
def test_hardware_that_cannot_be_seen(resources, reason):
    job = with_hardware(Clients(), job_from_description(described(ResourceConfig=resources)))
    assert reason in job.facts.unseen_hardware


def test_a_disabled_profiler_is_no_source():
    config = {"S3OutputPath": "s3://b/out/"}
    assert job_from_description(described(ProfilerConfig=config)).debugger_uri == "s3://b/out/job/profiler-output/"
    assert job_from_description(described(ProfilerConfig=config | {"DisableProfiler": True})).debugger_uri is None


def test_a_type_newer_than_the_table_is_asked_of_ec2():
    assert "ml.g5g.16xlarge" not in instance_types()
    with LocalCloud():
        assert look_up_hardware(Clients(), "ml.g5g.16xlarge") == Hardware(64, 2, "T4g")
        assert look_up_hardware(Clients(), "ml.inf2.xlarge").has_unseen_accelerator
        assert look_up_hardware(Clients(), "ml.z99.huge") is None


def real(name):
    def with_times(entry):
        return {
            k: datetime.fromisoformat(v) if k.endswith("Time") and isinstance(v, str) else v for k, v in entry.items()
        }

    return json.loads((DATA / "aws/describe" / name).read_text(), object_hook=with_times)


@needs_real_data
def test_a_real_job_from_pending_to_stopped():
    jobs = [job_from_description(answer) for answer in real("sequence-pending-to-stopped.json")]
    assert [job.instance_types for job in jobs[:2]] == [(), ("ml.g6e.12xlarge",)]
    assert [job.current_run is not None for job in jobs] == [False, False, True, False, False, False]
    assert [job.has_ended for job in jobs] == [False] * 5 + [True]
    assert len({job.key for job in jobs}) == len({job.runs[0].start for job in jobs[2:]}) == 1


@needs_real_data
def test_other_real_descriptions():
    assert job_from_description(real("xgboost-stopping-while-starting.json")).runs == ()
    assert job_from_description(real("xgboost-completed.json")).runs[0].end is not None
    assert job_from_description(real("edited-instance-groups.json")).hosts == ["algo-1", "algo-2"]
    assert job_from_description(real("edited-warm-pool-available.json")).keep_alive_s == 70


@needs_real_data
def test_the_tables_agree_with_the_reference_ones():
    def rows(name):
        return csv.DictReader((DATA / "aws" / name).read_text().splitlines())

    assert {name: (kind.cores, kind.gpus, kind.has_unseen_accelerator) for name, kind in instance_types().items()} == {
        row["instance_type"]: (int(row["vcpus"]), int(row["gpus"]), row["neuron_devices"] != "0")
        for row in rows("instances.csv")
    }
    assert {row["region"]: row["account"] for row in rows("images.csv")} == REGISTRY_ACCOUNTS
