import gzip

import boto3
import pytest
from botocore.exceptions import NoCredentialsError
from moto import mock_aws

from tests.data.reading import read
from tests.data.test_debugger import record
from tests.data.test_nvidia_smi_csv import CLEAN
from trainwarden.core.errors import InputError

OBJECTS = {
    "a/job-1/system/1.algo-1.json": record(host="algo-1"),
    "a/job-1/system/1.algo-2.json": record(host="algo-2"),
    "a/job-1/system/training_job_end.ts": b"",
    "a/job-10/system/1.algo-9.json": record(host="algo-9"),
    "marked": b"",
    "marked/gpu.csv.gz": gzip.compress(CLEAN.encode()),
    "empty.csv": b"",
}


@pytest.fixture(scope="module")
def session():
    with mock_aws():
        session = boto3.Session()
        client = session.client("s3")
        client.create_bucket(Bucket="traces")
        for key, body in OBJECTS.items():
            client.put_object(Bucket="traces", Key=key, Body=body)
        yield session


@pytest.fixture
def s3(session):
    return session.client("s3")


def deny(s3, operation, when=lambda params: True):
    def refuse(params, **_):
        if when(params):
            raise s3.exceptions.ClientError({"Error": {"Code": "AccessDenied"}}, operation)

    s3.meta.events.register(f"before-parameter-build.s3.{operation}", refuse)


@pytest.mark.parametrize(
    ("key", "hosts"), [("a/job-1", ["algo-1", "algo-2"]), ("a/job-1/", ["algo-1", "algo-2"]), ("marked", ["gpu"])]
)
def test_a_prefix_is_read_as_a_folder(s3, key, hosts):
    reading = read(f"s3://traces/{key}", s3=lambda: s3)
    assert (reading.hosts, reading.notes) == (hosts, [])


def test_one_object_needs_no_right_to_list(s3):
    deny(s3, "ListObjectsV2")
    assert read("s3://traces/marked/gpu.csv.gz", s3=lambda: s3).values() == {"0": [10, 30], "1": [20, 40]}


def test_a_prefix_needs_no_right_above_it_and_a_denied_object_is_counted(s3):
    deny(s3, "GetObject", lambda params: not params["Key"].endswith("algo-1.json"))
    reading = read("s3://traces/a/job-1", s3=lambda: s3)
    assert reading.hosts == ["algo-1"]
    assert "1 unreadable file skipped (system/1.algo-2.json: access denied" in reading.notes[0]


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("s3://absent/x", "no such bucket"),
        ("s3://absent", "no such bucket"),
        ("s3://traces/a/job", "no such object"),
        ("s3://traces/empty.csv", "the file is empty"),
        ("s3://", "not a valid S3 address"),
    ],
)
def test_a_wrong_address_is_refused(s3, source, cause):
    with pytest.raises(InputError, match=f"^{source}: {cause}"):
        read(source, s3=lambda: s3)


def test_a_denied_object_is_not_called_missing(s3):
    deny(s3, "GetObject")
    with pytest.raises(InputError, match="access denied"):
        read("s3://traces/marked/gpu.csv.gz", s3=lambda: s3)


def test_missing_credentials_are_named():
    def without_credentials():
        raise NoCredentialsError

    with pytest.raises(InputError, match="s3://traces/a: no AWS credentials"):
        read("s3://traces/a", s3=without_credentials)
