import json
import sys
import textwrap

import pytest

from tests.local.fixtures import LAMBDA_PYTHON
from tests.local.helpers import is_alive
from tests.local.probe_stack import allow
from trainwarden_infra.local import LocalCloud, LocalCloudError, Plan

PRELUDE = """
import json, os, pathlib, pkgutil, signal, subprocess, sys
root = pathlib.Path(os.environ["SAGEMAKER_BASE_DIR"])
"""
# Starts one child in its own group, and one that leaves for a session of its own, as the collector's sampler does.
WITH_CHILDREN = """
waiting = [sys.executable, "-c", "import signal; signal.pause()"]
children = [subprocess.Popen(waiting, start_new_session=alone) for alone in (False, sys.platform == "linux")]
print(os.getpid(), *(child.pid for child in children), "ready")
"""
WAITING = "while True: signal.pause()"
CHECKPOINTS = {"S3Uri": "s3://bucket/checkpoints"}
S3_ACTIONS = ["s3:GetObject", "s3:ListBucket", "s3:PutObject", "s3:DeleteObject"]


def channel(name, uri):
    return {"ChannelName": name, "DataSource": {"S3DataSource": {"S3DataType": "S3Prefix", "S3Uri": uri}}}


def launch(cloud, *script, actions=S3_ACTIONS, **fields):
    cloud.client("s3").create_bucket(Bucket="bucket")
    cloud.put_object("bucket", "code/main.py", "\n".join(map(textwrap.dedent, (PRELUDE, *script))).encode())
    defaults = {
        "plan": Plan(command=["python", "/opt/ml/input/data/code/main.py"]),
        "RoleArn": cloud.add_role("training", allow(actions)),
        "InputDataConfig": [channel("code", "s3://bucket/code")],
    }
    job = cloud.start_job("job", **defaults | fields)
    cloud.run_until(lambda: job.containers)
    return job


def ready_pids(job):
    job.containers[0].wait_for_log("ready")
    return [int(word) for word in job.log.split() if word.isdigit()]


def run_to_end(cloud, job):
    assert all(container.wait(60) for container in job.containers), job.log
    cloud.run_until(lambda: job.ended)


def checkpoints(cloud):
    s3 = cloud.client("s3")
    keys = [each["Key"] for each in s3.list_objects_v2(Bucket="bucket", Prefix="checkpoints/").get("Contents", [])]
    return {key.partition("/")[2]: s3.get_object(Bucket="bucket", Key=key)["Body"].read().decode() for key in keys}


def test_each_host_finds_what_sagemaker_gives_a_container(cloud):
    script = """
    seen = {file.stem: json.loads(file.read_text()) for file in (root / "input/config").iterdir()}
    now = pkgutil.resolve_name(os.environ["TRAINWARDEN_CLOCK"])().now()
    print(json.dumps({**seen, **os.environ, "now": now, "code": os.listdir(os.environ["CODE"])}))
    """
    groups = [
        {"InstanceGroupName": "data", "InstanceType": "ml.c5.xlarge", "InstanceCount": 1},
        {"InstanceGroupName": "train", "InstanceType": "ml.g5.xlarge", "InstanceCount": 1},
    ]
    job = launch(
        cloud,
        script,
        ResourceConfig={"InstanceGroups": groups, "VolumeSizeInGB": 30},
        HyperParameters={"epochs": "3"},
        Environment={"CODE": "/opt/ml/input/data/code"},
    )
    run_to_end(cloud, job)

    assert job.status == "Completed"
    first, second = map(json.loads, job.log.splitlines())
    resources = second["resourceconfig"]
    assert (resources["current_host"], resources["current_group_name"]) == ("algo-2", "train")
    assert (first["resourceconfig"]["current_host"], resources["hosts"]) == ("algo-1", ["algo-1", "algo-2"])
    assert (first["hyperparameters"], first["code"], first["now"]) == ({"epochs": "3"}, ["main.py"], job.training_since)
    assert first["inputdataconfig"]["code"]["TrainingInputMode"] == "File"
    assert (first["TRAINING_JOB_NAME"], first["TRAINING_JOB_ARN"]) == (job.name, job.arn)
    assert first["TMPDIR"] != second["TMPDIR"]
    assert not any(container.tmpdir.exists() for container in job.containers)


def test_the_process_has_the_jobs_role(cloud):
    script = "import boto3; boto3.client('s3').put_object(Bucket='bucket', Key='written', Body=b'')"
    job = launch(cloud, script, actions=S3_ACTIONS[:2])
    run_to_end(cloud, job)
    assert (job.status, [denial.call.role_arn for denial in cloud.denied]) == ("Failed", [job.request["RoleArn"]])


def test_under_network_isolation_it_has_no_credentials_and_no_endpoint(cloud):
    script = "import boto3; print(boto3.Session().get_credentials(), os.environ.get('AWS_ENDPOINT_URL'))"
    job = launch(cloud, script, EnableNetworkIsolation=True)
    run_to_end(cloud, job)
    assert job.log == "None None\n"


def test_one_hosts_failure_ends_the_others(cloud):
    script = """
    if json.loads((root / "input/config/resourceconfig.json").read_text())["current_host"] == "algo-2":
        (root / "output/failure").write_text("bad batch")
        sys.exit(3)
    """
    job = launch(cloud, script, WAITING, instance_count=2)
    assert job.containers[1].wait(60)
    cloud.run(60)
    assert (job.status, job.failure_reason) == ("Failed", "AlgorithmError: bad batch, exit code: 3")
    assert not is_alive(job.containers[0].pid)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"actions": "s3:ListBucket"}, "s3:GetObject"),
        ({"InputDataConfig": [channel("code", "s3://bucket/nothing")]}, "No S3 objects found"),
        ({"plan": Plan(command=["no-such-program"])}, "no-such-program"),
    ],
)
def test_a_job_that_cannot_start_fails(cloud, options, reason):
    job = launch(cloud, WAITING, **options)
    assert (job.status, job.containers[0].pid) == ("Failed", None)
    assert reason in job.failure_reason


def test_a_stop_leaves_time_to_save_a_checkpoint(cloud):
    script = """
    def save(*_):
        (root / "checkpoints/last").write_text(f"children alive: {[child.poll() is None for child in children]}")
        sys.exit()
    signal.signal(signal.SIGTERM, save)
    """
    job = launch(cloud, script, WITH_CHILDREN, WAITING, CheckpointConfig=CHECKPOINTS)
    pids = ready_pids(job)
    cloud.client("sagemaker").stop_training_job(TrainingJobName="job")
    cloud.run(60)
    assert (job.status, job.containers[0].exit_status) == ("Stopped", 0)
    assert checkpoints(cloud) == {"last": "children alive: [True, True]"}
    assert not any(map(is_alive, pids))


def test_a_process_that_ignores_the_stop_is_killed_after_the_grace(cloud):
    cloud.sagemaker.settings.training_stop_real_s = 0
    job = launch(cloud, "signal.signal(signal.SIGTERM, lambda *_: print('ignored'))", WITH_CHILDREN, WAITING)
    pids = ready_pids(job)
    cloud.client("sagemaker").stop_training_job(TrainingJobName="job")
    job.containers[0].wait_for_log("ignored")
    cloud.run(job.plan.stopping - 1)
    assert list(map(is_alive, pids)) == [True] * 3
    cloud.run(60)
    assert (job.status, job.containers[0].exit_status, any(map(is_alive, pids))) == ("Stopped", 137, False)


def test_nothing_outlives_the_entry_process(cloud):
    job = launch(cloud, WITH_CHILDREN)
    assert job.containers[0].wait(60)
    assert list(map(is_alive, ready_pids(job))) == [False] * 3


def test_nothing_outlives_the_cloud():
    with LocalCloud() as cloud:
        job = launch(cloud, WITH_CHILDREN, WAITING)
        pids = ready_pids(job)
        assert job.containers[0].pids == set(pids if sys.platform == "linux" else pids[:1])
    assert not any(map(is_alive, pids))
    assert not job.containers[0].tmpdir.exists()


def test_checkpoints_are_mirrored_at_each_step_and_restored_after_an_interruption(cloud):
    script = """
    earlier = list((root / "checkpoints").iterdir())
    (root / "checkpoints" / str(os.getpid())).write_text(" ".join(file.name for file in earlier))
    for file in earlier:
        file.unlink()
    print(os.getpid(), "ready")
    """
    job = launch(cloud, script, WAITING, CheckpointConfig=CHECKPOINTS)
    [first] = ready_pids(job)
    cloud.run(60)
    assert checkpoints(cloud) == {str(first): ""}

    job.interrupt()
    assert not is_alive(first)
    cloud.run_until(lambda: job.secondary_status == "Training")
    [second] = ready_pids(job)
    cloud.run(60)
    assert checkpoints(cloud) == {str(second): str(first)}


def test_no_path_leads_out_of_the_container(cloud, tmp_path):
    with pytest.raises(LocalCloudError, match="maps only /opt/ml/"):
        launch(cloud, WAITING, CheckpointConfig=CHECKPOINTS | {"LocalPath": str(tmp_path / "outside")})
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("python", [None, LAMBDA_PYTHON])
def test_a_requests_entry_point_runs_only_on_a_python_given_for_it(python):
    specification = {
        "TrainingImage": "image",
        "TrainingInputMode": "File",
        "ContainerEntrypoint": ["python3", "-c"],
        "ContainerArguments": ["import sys; print(sys.executable)"],
    }
    with LocalCloud(training_python=python) as cloud:
        job = cloud.start_job("job", AlgorithmSpecification=specification)
        cloud.run_until(lambda: job.secondary_status != "Starting" and job.training_since)
        assert all(container.wait(60) for container in job.containers)
        assert job.log.strip() == str(python or "")
