"""An attached request, against the deployed stack."""

import boto3
import pytest

from tests.attaching.examples import channel_of, training_request
from tests.loop.conftest import checked_cloud
from trainwarden.attaching import attach
from trainwarden.collector.bundle import bundle_files
from trainwarden.core.errors import InputError
from trainwarden.core.jobs import job_from_description

pytestmark = pytest.mark.xdist_group("attaching")


@pytest.fixture(scope="module")
def cloud(assembly):
    with checked_cloud(assembly) as cloud:
        yield cloud


@pytest.fixture(autouse=True)
def no_exported_collector(monkeypatch):
    monkeypatch.delenv("TRAINWARDEN_COLLECTOR", raising=False)


@pytest.fixture(scope="module")
def session(cloud):
    return boto3.Session()


@pytest.fixture(scope="module")
def training_s3(cloud):
    return cloud.client("s3", cloud.add_role("training", cloud.outputs["TrainingPolicy"]))


def bucket_and_key(uri):
    return uri.removeprefix("s3://").split("/", 1)


def test_the_channel_gives_the_training_role_the_bundle(cloud, training_s3):
    request = attach(training_request())
    bucket, prefix = bucket_and_key(channel_of(request)["DataSource"]["S3DataSource"]["S3Uri"])
    keys = [entry["Key"] for entry in training_s3.list_objects_v2(Bucket=bucket, Prefix=prefix)["Contents"]]
    files = {key.removeprefix(prefix): training_s3.get_object(Bucket=bucket, Key=key)["Body"].read() for key in keys}
    assert files == bundle_files()


def test_the_training_role_can_sync_an_isolated_jobs_traces_to_where_they_are_read(cloud, session, training_s3):
    request = attach(training_request(EnableNetworkIsolation=True), session=session)
    cloud.client("sagemaker").create_training_job(**request)
    job = job_from_description(cloud.client("sagemaker").describe_training_job(TrainingJobName="resnet-7"))
    bucket, prefix = bucket_and_key(request["CheckpointConfig"]["S3Uri"])

    training_s3.put_object(Bucket=bucket, Key=f"{prefix}resnet-7/x", Body=b"synced")

    [synced] = training_s3.list_objects_v2(Bucket=bucket, Prefix=prefix)["Contents"]
    assert f"s3://{cloud.outputs['Bucket']}/{synced['Key']}" == f"{job.traces_uri}x"


def test_a_missing_stack_and_one_without_the_output_are_named(cloud, session):
    with pytest.raises(InputError, match=r"stack Absent in us-east-1 \(.*does not exist\).*collector="):
        attach(training_request(), stack="Absent", session=session)
    cloud.intercept("cloudformation", "DescribeStacks", lambda call: {"Stacks": [{"StackName": "Other"}]}, times=1)
    with pytest.raises(InputError, match=r"stack Other in us-east-1 \(it has no output Collector\)"):
        attach(training_request(), stack="Other", session=session)
