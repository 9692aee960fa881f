import json

import pytest

from tests.local.helpers import refused
from tests.shared_data import DATA, needs_real_data
from trainwarden_infra.local import LocalCloudError, Plan

PREFERENCES = {
    "InstanceCount": 1,
    "VolumeSizeInGB": 30,
    "InstancePreferences": [{"InstanceType": "ml.g6e.16xlarge"}, {"InstanceType": "ml.g6e.12xlarge"}],
}


@pytest.fixture
def sagemaker(cloud):
    return cloud.client("sagemaker")


def history(job):
    return [(each["Status"], each["StartTime"] - job.created_at) for each in job.transitions]


def fields(record, path=""):
    """The path of each value, with the type of those that are not containers."""
    if isinstance(record, dict):
        return {field for name, value in record.items() for field in fields(value, f"{path}.{name}")}
    if isinstance(record, list):
        return {(path, "list")} | {field for value in record for field in fields(value, path)}
    return {(path, type(record).__name__)}


def test_transitions_keep_their_exact_times_in_a_coarse_step(cloud, sagemaker):
    job = cloud.start_job("job", plan=Plan(starting=7, pending=100, downloading=11, training=500, uploading=3))
    cloud.run(1800, step=1800)

    phases = ["Starting", "Pending", "Downloading", "Training", "Uploading", "Completed"]
    assert history(job) == list(zip(phases, [0, 7, 107, 118, 618, 621], strict=True))
    description = sagemaker.describe_training_job(TrainingJobName="job")
    assert description["TrainingStartTime"].timestamp() == job.created_at + 107
    assert description["BillableTimeInSeconds"] == 514
    assert [event["detail"]["SecondaryStatus"] for event in cloud.events] == phases


def test_a_spot_restart_is_a_new_attempt_that_trains_for_the_rest(cloud):
    job = cloud.start_job("job", plan=Plan(training=1000))
    cloud.at(job.created_at + 520, lambda: job.interrupt(resume_after=80))
    cloud.run(3600)

    assert history(job)[2:] == [
        ("Training", 120),
        ("Interrupted", 520),
        ("Starting", 600),
        ("Downloading", 660),
        ("Training", 720),
        ("Uploading", 1320),
        ("Completed", 1330),
    ]
    assert job.training_since == job.created_at + 720


def test_failure_and_the_runtime_limit(cloud):
    starved = cloud.start_job("starved", plan=Plan(pending=900, failure="CapacityError", fails_after="Pending"))
    endless = cloud.start_job("endless", StoppingCondition={"MaxRuntimeInSeconds": 600})
    cloud.run(1800)

    assert (starved.status, starved.describe()["FailureReason"]) == ("Failed", "CapacityError")
    assert "TrainingStartTime" not in starved.describe()
    assert (endless.status, endless.secondary_status) == ("Stopped", "MaxRuntimeExceeded")
    with pytest.raises(LocalCloudError, match="is Stopped"):
        endless.finish()


@needs_real_data
def test_descriptions_have_the_fields_of_a_real_job_at_each_stage(cloud, sagemaker):
    real = json.loads((DATA / "aws/describe/sequence-pending-to-stopped.json").read_text())
    request = {name: real[0][name] for name in ("AlgorithmSpecification", "ResourceConfig")}
    job = cloud.start_job("job", plan=Plan(10, 10, 10, None, 10, 10, selected_preference=1), **request)
    cloud.at(job.created_at + 40, lambda: sagemaker.stop_training_job(TrainingJobName="job"))

    for expected in real:
        cloud.run(10)
        described = json.loads(json.dumps(sagemaker.describe_training_job(TrainingJobName="job"), default=str))
        del described["ResponseMetadata"]
        assert fields(described) == fields(expected)
        for name in ("TrainingJobStatus", "SecondaryStatus", "ResourceConfig"):
            assert described[name] == expected[name]


@needs_real_data
def test_events_have_the_fields_of_the_samples(cloud, sagemaker):
    training = json.loads((DATA / "aws/events/training-built-training-tagged.json").read_text())
    request = {"AlgorithmSpecification": training["detail"]["AlgorithmSpecification"], "ResourceConfig": PREFERENCES}
    cloud.start_job("job", tags=training["detail"]["Tags"], **request)
    cloud.run(120)
    assert fields(cloud.events[-1]) == fields(training)

    stopped = json.loads((DATA / "aws/events/training-built-stopped-while-pending.json").read_text())
    request = {name: stopped["detail"][name] for name in ("AlgorithmSpecification", "InputDataConfig")}
    cloud.start_job("pending", plan=Plan(pending=None), **request)
    cloud.run(120)
    sagemaker.stop_training_job(TrainingJobName="pending")
    cloud.run(60)
    assert fields(cloud.events[-1]) == fields(stopped)


def test_a_name_is_taken_until_its_job_has_ended_and_been_deleted(cloud, sagemaker):
    first = cloud.start_job("job")
    with refused("ResourceInUse", "must be unique"):
        cloud.start_job("job")
    with refused("ResourceInUse"):
        sagemaker.delete_training_job(TrainingJobName="job")
    first.fail("AlgorithmError")
    with refused("ValidationException", "the training job is in status Failed"):
        sagemaker.stop_training_job(TrainingJobName="job")
    sagemaker.delete_training_job(TrainingJobName="job")
    assert sagemaker.describe_training_job(TrainingJobName="job")["TrainingJobStatus"] == "Deleting"
    cloud.run(60)
    with refused("ValidationException", "Requested resource not found"):
        sagemaker.describe_training_job(TrainingJobName="job")
    assert cloud.start_job("job").created_at == first.created_at + 60


@pytest.mark.parametrize(
    ("request_", "complaint"),
    [
        ({"name": "under_score"}, "trainingJobName.*regular expression pattern"),
        ({"name": "x" * 64}, "less than or equal to 63"),
        ({"instance_type": "ml.huge"}, "resourceConfig.instanceType.*enum value set"),
        ({"tags": {"trainwarden": "a,b"}}, "tags.1.member.value"),
        ({"tags": {"aws:own": "x"}}, "reserved"),
        ({"Environment": {"A": "x" * 513}}, "less than or equal to 512"),
        ({"DebugHookConfig": {"S3OutputPath": "s3://b/"}}, "maintenance mode"),
        ({"ProfilerConfig": {"S3OutputPath": "s3://b/"}}, "maintenance mode"),
        ({"ResourceConfig": PREFERENCES | {"InstanceType": "ml.g5.xlarge"}}, "exactly one"),
    ],
)
def test_the_server_checks_what_the_client_does_not(cloud, request_, complaint):
    with refused("ValidationException", complaint):
        cloud.start_job(**{"name": "job"} | request_)


def test_debugger_is_for_old_accounts(cloud):
    cloud.start_job("switched-off", ProfilerConfig={"DisableProfiler": True})
    cloud.sagemaker.settings.debugger_available = True
    assert cloud.start_job("on", ProfilerConfig={"S3OutputPath": "s3://b/"}).describe()["ProfilingStatus"] == "Enabled"


def test_tags_are_added_paged_and_deleted(cloud, sagemaker):
    cloud.sagemaker.settings.page_size = 2
    job = cloud.start_job("job", tags={"a": "1", "b": "2", "c": "3"})
    sagemaker.add_tags(ResourceArn=job.arn, Tags=[{"Key": "a", "Value": "Zoë 张 +@:/"}, {"Key": "d", "Value": ""}])
    cloud.sagemaker.settings.tag_events = True
    sagemaker.delete_tags(ResourceArn=job.arn, TagKeys=["b"])

    pages = sagemaker.get_paginator("list_tags").paginate(ResourceArn=job.arn)
    assert [[tag["Value"] for tag in page["Tags"]] for page in pages] == [["Zoë 张 +@:/", "3"], [""]]
    assert [each["detail"]["changed-tag-keys"] for each in cloud.events if each["source"] == "aws.tag"] == [["b"]]
    assert "Tags" not in job.describe()
    with refused("ValidationException", "at most 50"):
        sagemaker.add_tags(ResourceArn=job.arn, Tags=[{"Key": str(n), "Value": ""} for n in range(48)])


def test_a_listing_filters_each_page_after_picking_it(cloud, sagemaker):
    for name in "abc":
        job = cloud.start_job(name)
        cloud.run(60)
    job.fail("AlgorithmError")

    pages = sagemaker.get_paginator("list_training_jobs").paginate(StatusEquals="Failed", MaxResults=2)
    assert [[each["TrainingJobName"] for each in page["TrainingJobSummaries"]] for page in pages] == [[], ["c"]]


def test_search_filters_pages_and_lags(cloud, sagemaker):
    def found():
        filters = [{"Name": "TrainingJobStatus", "Value": "InProgress"}, {"Name": "Tags.x.y", "Operator": "Exists"}]
        pages = sagemaker.get_paginator("search").paginate(
            Resource="TrainingJob", SearchExpression={"Filters": filters}, MaxResults=1
        )
        jobs = [result["TrainingJob"] for page in pages for result in page["Results"]]
        return {job["TrainingJobName"]: job["Tags"][0]["Value"] for job in jobs}

    cloud.sagemaker.settings.search_lag_s = 120
    first, _, untagged = (
        cloud.start_job(name, tags=tags) for name, tags in [("a", {"x.y": "1"}), ("b", {"x.y": "2"}), ("c", {})]
    )
    assert found() == {}
    cloud.run(300)
    first.fail("AlgorithmError")
    sagemaker.add_tags(ResourceArn=untagged.arn, Tags=[{"Key": "x.y", "Value": "3"}])
    assert found() == {"a": "1", "b": "2"}
    cloud.run(120)
    assert found() == {"b": "2", "c": "3"}


def test_rate_limits_refuse_a_burst_and_let_its_retry_through(cloud, sagemaker):
    cloud.start_job("job")
    cloud.sagemaker.settings.rate_limits = True
    for _ in range(5):
        sagemaker.describe_training_job(TrainingJobName="job")
    with refused("ThrottlingException"):
        sagemaker.describe_training_job(TrainingJobName="job")
    sagemaker.describe_training_job(TrainingJobName="job")
