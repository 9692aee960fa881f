import json
import textwrap

import pytest

from tests.local.fixtures import IMAGE_PYTHON
from tests.local.helpers import refused
from tests.local.probe_stack import allow
from trainwarden_infra.local import AwsError, LocalCloud

PRELUDE = """
import json, os, pkgutil, signal, sys
clock = pkgutil.resolve_name(os.environ["TRAINWARDEN_CLOCK"])()
start = clock.now()
"""
TICKING = """
while True:
    print(int(clock.now() - start))
    clock.sleep(120)
"""


def launch(cloud, script, name="job", policy=None, instances=1, instance_type="ml.t3.medium", **fields):
    cloud.client("s3").create_bucket(Bucket="code")
    cloud.put_object("code", f"{name}/main.py", (PRELUDE + textwrap.dedent(script)).encode())
    source = {"S3Uri": f"s3://code/{name}/main.py", "LocalPath": "/opt/ml/processing/code", "S3DataType": "S3Prefix"}
    cluster = {"InstanceCount": instances, "InstanceType": instance_type, "VolumeSizeInGB": 1}
    request = {
        "ProcessingJobName": name,
        "RoleArn": cloud.add_role(name, policy or allow(["s3:GetObject", "s3:ListBucket", "s3:PutObject"])),
        "ProcessingInputs": [{"InputName": "code", "S3Input": source}],
        "ProcessingResources": {"ClusterConfig": cluster},
        "AppSpecification": {
            "ImageUri": "image",
            "ContainerEntrypoint": ["python3", "/opt/ml/processing/code/main.py"],
            "ContainerArguments": ["/opt/ml/output/message", "/opt/ml/config/resourceconfig.json"],
        },
    }
    cloud.client("sagemaker").create_processing_job(**request | fields)
    return cloud.processing_jobs[-1]


def describe(cloud, job):
    return cloud.client("sagemaker").describe_processing_job(ProcessingJobName=job.name)


def test_the_entry_point_starts_late_runs_in_lock_step_and_oversleeps_a_coarse_step(cloud):
    job = launch(cloud, TICKING)
    cloud.run(180)
    assert not job.running
    cloud.run(360)
    assert job.log.split() == ["0", "120", "240"]
    cloud.run(3600, step=1800)
    assert job.log.split()[3:] == ["2100", "3900"]
    assert job.started_at == job.created_at + 240


def test_it_keeps_its_turns_for_longer_than_their_numbers_last(cloud):
    job = launch(cloud, TICKING)
    cloud.run(240 + 600 * 120, step=120)
    assert job.log.split() == [str(120 * n) for n in range(601)]


@pytest.mark.parametrize(("code", "status"), [(0, "Completed"), (3, "Failed")])
def test_the_exit_decides_the_status(cloud, code, status):
    script = f"open(sys.argv[1], 'w').write(os.environ['WORD'] * 1000); sys.exit({code})"
    job = launch(cloud, script, Environment={"WORD": "ab"})
    cloud.run_until(lambda: job.ended)

    description = describe(cloud, job)
    assert (description["ProcessingJobStatus"], description["ExitMessage"]) == (status, "ab" * 512)
    assert ("exit code: 3" in description.get("FailureReason", "")) == (code == 3)
    assert [event["detail"]["ProcessingJobStatus"] for event in cloud.events] == ["InProgress", status]


def test_a_stop_interrupts_the_sleep_and_leaves_time_to_finish(cloud):
    script = """
    signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        clock.sleep(1e6)
    except KeyboardInterrupt:
        print(int(clock.now() - start))
        clock.sleep(60)
        print(int(clock.now() - start))
    """
    job = launch(cloud, script)
    cloud.run(300)
    cloud.client("sagemaker").stop_processing_job(ProcessingJobName="job")
    assert job.status == "Stopping"
    cloud.run(120)

    assert (job.status, job.log.split()) == ("Stopped", ["120", "180"])
    with refused("ValidationException", "is in status Stopped"):
        cloud.client("sagemaker").stop_processing_job(ProcessingJobName="job")


def test_at_its_runtime_limit_a_process_that_ignores_the_signal_is_killed(cloud):
    script = "signal.signal(signal.SIGINT, lambda *_: print('ignored')); clock.sleep(1e6)"
    job = launch(cloud, script, StoppingCondition={"MaxRuntimeInSeconds": 600})
    cloud.run_until(lambda: job.ended)
    assert (job.status, job.log, job.ended_at - job.started_at) == ("Stopped", "ignored\n", 600 + 120)


def test_it_can_be_killed_in_its_sleep(cloud):
    job = launch(cloud, TICKING)
    cloud.run_until(lambda: job.running)
    job.kill()
    cloud.run(600)
    assert (job.status, job.log) == ("Failed", "0\n")
    assert "exit code: 137" in job.failure_reason


@pytest.mark.parametrize("after", [False, True])
def test_it_can_be_killed_around_a_call(cloud, after):
    script = "import boto3; boto3.client('s3').put_object(Bucket='code', Key='written', Body=b''); print('survived')"
    job = launch(cloud, script)

    def kill(call):
        job.kill()
        raise AwsError("RequestTimeout")

    cloud.intercept("s3", "PutObject", kill, after=after)
    cloud.run_until(lambda: job.ended)

    assert (job.status, job.log) == ("Failed", "")
    assert cloud.client("s3").list_objects_v2(Bucket="code", Prefix="written")["KeyCount"] == after
    assert cloud.calls[-1].role_arn == job.request["RoleArn"]


def test_each_instance_is_a_process_that_knows_its_host(cloud):
    job = launch(cloud, "print(open(sys.argv[2]).read())", instances=2)
    cloud.run_until(lambda: job.ended)
    hosts = ["algo-1", "algo-2"]
    assert list(map(json.loads, job.log.splitlines())) == [{"current_host": host, "hosts": hosts} for host in hosts]


def test_the_images_python_sees_nothing_of_the_development_environment():
    script = """
    from importlib.util import find_spec
    print(*sys.version_info[:2], *filter(find_spec, ["numpy", "boto3", "trainwarden", "moto", "pytest", "rich"]))
    """
    with LocalCloud(evaluator_python=IMAGE_PYTHON) as cloud:
        job = launch(cloud, script)
        cloud.run_until(lambda: job.ended)
        assert job.log.split() == ["3", "12", "numpy", "boto3"]


def test_inputs_are_read_under_the_jobs_role(cloud):
    job = launch(cloud, TICKING, policy=allow("s3:ListBucket"))
    cloud.run_until(lambda: job.ended)
    assert job.status == "Failed"
    assert "s3:GetObject" in job.failure_reason


def test_names_quotas_and_roles_are_checked(cloud):
    launch(cloud, TICKING, instances=3)
    with refused("ResourceInUse"):
        launch(cloud, TICKING)
    with refused("ResourceLimitExceeded", "is 4 Instances, with current utilization of 3"):
        launch(cloud, TICKING, "more", instances=2)
    with refused("ResourceLimitExceeded", "'ml.m5.large for processing job usage' is 0"):
        launch(cloud, TICKING, "larger", instance_type="ml.m5.large")
    with refused("ResourceLimitExceeded", "Longest run time"):
        launch(cloud, TICKING, "longer", StoppingCondition={"MaxRuntimeInSeconds": 432001})
    with refused("ValidationException", "less than or equal to 256"):
        launch(cloud, TICKING, "wordy", Environment={"SETTINGS": "x" * 257})
    with refused("ValidationException", "Could not assume role"):
        launch(cloud, TICKING, "stranger", RoleArn="arn:aws:iam::123456789012:role/unknown")
    with refused("ValidationException", "Could not find requested job with name: other"):
        cloud.client("sagemaker").describe_processing_job(ProcessingJobName="other")

    cloud.client("sagemaker").stop_processing_job(ProcessingJobName="job")
    cloud.run(60)
    launch(cloud, TICKING, "next", instances=4)
    listed = cloud.client("sagemaker").list_processing_jobs(StatusEquals="InProgress")["ProcessingJobSummaries"]
    assert [each["ProcessingJobName"] for each in listed] == ["next"]
