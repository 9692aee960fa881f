import contextlib
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from botocore.exceptions import ClientError

from tests.local.helpers import refused
from tests.local.probe_stack import allow, probe_assembly
from trainwarden_infra.local import AwsError, LocalCloud, LocalCloudError
from trainwarden_infra.local.iam import UnsupportedPolicyError
from trainwarden_infra.local.server import HttpReply, LoopbackServer


def create_table(cloud):
    cloud.client("dynamodb").create_table(
        TableName="table",
        KeySchema=[{"AttributeName": "pk", "KeyType": "HASH"}],
        AttributeDefinitions=[{"AttributeName": "pk", "AttributeType": "S"}],
        BillingMode="PAY_PER_REQUEST",
    )


def test_each_cloud_begins_empty_and_only_one_is_open():
    for _ in range(2):
        with LocalCloud() as cloud:
            assert cloud.client("s3").list_buckets()["Buckets"] == []
            cloud.client("s3").create_bucket(Bucket="bucket")
            with pytest.raises(LocalCloudError, match="another LocalCloud"):
                LocalCloud()


DEVELOPERS_SCRIPT = """
import json, os, pathlib, subprocess, sys
import boto3
from trainwarden_infra.local import Assembly, LocalCloud

before = dict(os.environ)
child = "import boto3; boto3.client('s3').create_bucket(Bucket='from-child')"
with LocalCloud(Assembly(pathlib.Path(sys.argv[1]), "Probe")) as cloud:
    subprocess.run([sys.executable, "-c", child], env=cloud.environment, check=True)
    boto3.client("s3").create_bucket(Bucket="from-stray-client")
    buckets = [bucket["Name"] for bucket in cloud.client("s3").list_buckets()["Buckets"]]
    environments = [cloud.environment, cloud.invoke("probe")["environment"]]
print(json.dumps({"buckets": buckets, "environments": environments, "restored": before == dict(os.environ)}))
"""


def test_a_developers_profile_endpoints_and_proxy_are_never_used(tmp_path):
    requests = []
    elsewhere = LoopbackServer(lambda request: requests.append(request) or HttpReply(400))
    url = f"http://127.0.0.1:{elsewhere.port}"
    # Reading this file at all is an error.
    (tmp_path / "config").write_text("[profile own")
    own = {"AWS_PROFILE": "own", "AWS_CONFIG_FILE": str(tmp_path / "config"), "AWS_SESSION_TOKEN": "OWN-SECRET"}
    own |= dict.fromkeys(["AWS_ENDPOINT_URL_S3", "http_proxy", "HTTP_PROXY"], url) | {"no_proxy": "", "NO_PROXY": ""}

    command = [sys.executable, "-c", DEVELOPERS_SCRIPT, probe_assembly(tmp_path).directory]
    with contextlib.closing(elsewhere):
        output = subprocess.check_output(command, env=os.environ | own, text=True, timeout=120)

    assert not requests
    assert json.loads(output)["buckets"] == ["assets", "from-child", "from-stray-client"]
    assert json.loads(output)["restored"]
    assert "OWN-SECRET" not in output
    assert f'{url}"' not in output


def test_objects_keep_their_bytes_and_keys_and_carry_virtual_time(cloud):
    s3 = cloud.client("s3")
    s3.create_bucket(Bucket="bucket")
    s3.put_object(Bucket="bucket", Key="a b/ü+%.gz", Body=bytes(range(256)), IfNoneMatch="*")
    cloud.run(60)
    cloud.put_object("bucket", "direct", b"body")

    assert s3.get_object(Bucket="bucket", Key="a b/ü+%.gz")["Body"].read() == bytes(range(256))
    assert s3.head_object(Bucket="bucket", Key="direct")["ContentLength"] == 4
    listed = s3.list_objects_v2(Bucket="bucket")["Contents"]
    assert [cloud.now - each["LastModified"].timestamp() for each in listed] == [60, 0]
    with refused("PreconditionFailed"):
        s3.put_object(Bucket="bucket", Key="direct", Body=b"", IfNoneMatch="*")
    with refused("NoSuchKey"):
        s3.get_object(Bucket="bucket", Key="missing")


def test_one_of_many_concurrent_conditional_writes_wins(cloud):
    create_table(cloud)

    def claim(number):
        try:
            item = {"pk": {"S": str(number // 8)}}
            cloud.client("dynamodb").put_item(
                TableName="table", Item=item, ConditionExpression="attribute_not_exists(pk)"
            )
        except ClientError:
            return False
        return True

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(8) as pool:
            assert sum(pool.map(claim, range(160))) == 20
    finally:
        sys.setswitchinterval(interval)


def test_a_role_is_refused_as_each_service_would_and_its_calls_are_recorded(cloud):
    role = cloud.add_role("reader", allow("s3:GetObject", "arn:aws:s3:::bucket/open/*"))
    cloud.client("s3").create_bucket(Bucket="bucket")
    cloud.put_object("bucket", "open/a b", b"")
    cloud.start_job("job")
    s3 = cloud.client("s3", role)

    s3.get_object(Bucket="bucket", Key="open/a b")
    with refused("AccessDenied", "s3:PutObject"):
        s3.put_object(Bucket="bucket", Key="open/b", Body=b"")
    with refused("AccessDeniedException", "sagemaker:StopTrainingJob"):
        cloud.client("sagemaker", role).stop_training_job(TrainingJobName="job")
    with refused("AuthorizationError"):
        cloud.client("sns", role).publish(TopicArn="arn:aws:sns:us-east-1:123456789012:topic", Message="text")
    with refused("UnauthorizedOperation"):
        cloud.client("ec2", role).describe_instance_types(InstanceTypes=["g5.xlarge"])
    cloud.policies.identity[role][0]["Statement"][0]["Action"] = "s3:DeleteObject"
    with refused("AccessDenied"):
        s3.get_object(Bucket="bucket", Key="open/a b")

    assert cloud.calls[0].params["Key"] == "open/a b"
    assert [denial.call for denial in cloud.denied] == cloud.calls[1:]
    assert len(cloud.denied) == 5


def test_what_the_cloud_does_not_understand_reaches_the_test(cloud):
    policy = allow("s3:GetObject")
    policy["Statement"][0]["Condition"] = {"Whenever": {"aws:Mood": "good"}}
    with pytest.raises(UnsupportedPolicyError):
        cloud.client("s3", cloud.add_role("odd", policy)).get_object(Bucket="bucket", Key="key")
    with pytest.raises(LocalCloudError, match="does not model sagemaker:ListModels"):
        cloud.client("sagemaker").list_models()

    script = "import boto3; boto3.client('sagemaker').list_models()"
    subprocess.run([sys.executable, "-c", script], env=cloud.environment, capture_output=True, check=False, timeout=120)
    with pytest.raises(LocalCloudError, match="does not model"):
        cloud.run(60)


def test_a_test_steps_in_before_or_after_a_call(cloud):
    def time_out(call):
        raise AwsError("RequestTimeout", status=408)

    create_table(cloud)
    table = cloud.client("dynamodb")
    cloud.intercept("dynamodb", "PutItem", time_out, times=1)
    cloud.intercept("dynamodb", "PutItem", time_out, after=True, times=1)
    for key in ("before", "after"):
        with refused("RequestTimeout"):
            table.put_item(TableName="table", Item={"pk": {"S": key}})
    table.put_item(TableName="table", Item={"pk": {"S": "unhindered"}})

    emptied = cloud.intercept("dynamodb", "*", lambda call: {"Items": []})
    assert table.scan(TableName="table")["Items"] == []
    emptied.cancel()
    assert {item["pk"]["S"] for item in table.scan(TableName="table")["Items"]} == {"after", "unhindered"}

    job = cloud.start_job("job")
    cloud.intercept("sagemaker", "StopTrainingJob", lambda call: job.fail("AlgorithmError"))
    with refused("ValidationException", "in status Failed"):
        cloud.client("sagemaker").stop_training_job(TrainingJobName="job")


def test_callbacks_run_after_the_life_cycle_and_waiting_has_a_limit(cloud):
    start, seen = cloud.now, []
    job = cloud.start_job("job")
    cloud.each_step(lambda now: seen.append((now - start, job.secondary_status)))
    cloud.at(start + 75, lambda: seen.append((cloud.now - start, "at")))

    assert cloud.run_until(lambda: job.training_since) == start + 120
    with pytest.raises(TimeoutError, match="90 virtual seconds"):
        cloud.run_until(lambda: job.ended, limit=90)
    assert seen == [(60, "Downloading"), (75, "at"), (120, "Training"), (180, "Training"), (210, "Training")]
