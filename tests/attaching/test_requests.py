import copy
import re
import subprocess
import sys
import warnings

import boto3
import pytest

from tests.attaching.examples import (
    COLLECTOR,
    FOLDER,
    XGBOOST,
    channel_names,
    channel_of,
    data_channel,
    definition,
    tags_of,
    training_request,
    tuning_request,
)
from trainwarden.attaching import attach
from trainwarden.collector.settings import Settings
from trainwarden.core.errors import InputError
from trainwarden_infra.local.validation import validate

pytestmark = pytest.mark.filterwarnings("error:trainwarden")

CHECKPOINTS = {"S3Uri": "s3://team/checkpoints/"}


@pytest.fixture(autouse=True)
def exported_collector(monkeypatch):
    monkeypatch.setenv("TRAINWARDEN_COLLECTOR", COLLECTOR)


def attached(request, *policy, **options):
    """Attaches, and checks the result as SageMaker would."""
    assert attach(request, *policy, **options) is request
    validate("sagemaker", f"Create{'Training' if 'TrainingJobName' in request else 'HyperParameterTuning'}Job", request)
    return request


def tags(**values):
    return [{"Key": key, "Value": value} for key, value in values.items()]


def variables(count):
    return {f"V{number}": "x" for number in range(count)}


def collectors_settings(request, monkeypatch):
    for name, value in (request["Environment"] | {"TRAINING_JOB_NAME": request["TrainingJobName"]}).items():
        monkeypatch.setenv(name, value)
    return Settings()


def test_a_plain_request_gains_a_tag_two_variables_and_a_channel():
    request = attached(training_request())
    traces = request["Environment"]["TRAINWARDEN_TRACES"]
    source = {"S3DataType": "S3Prefix", "S3Uri": COLLECTOR, "S3DataDistributionType": "FullyReplicated"}
    assert request == training_request(
        Tags=tags(trainwarden="notify"),
        Environment={"TRAINWARDEN_TRACES": traces, "PYTHONPATH": FOLDER},
        InputDataConfig=[{"ChannelName": "trainwarden", "DataSource": {"S3DataSource": source}, "InputMode": "File"}],
    )
    assert re.fullmatch(r"s3://warden/traces/[0-9a-f]{32}", traces)
    assert attached(training_request())["Environment"]["TRAINWARDEN_TRACES"] != traces


def test_the_collector_reads_the_settings(monkeypatch):
    request = attached(training_request(), interval_ms=100, profile_start_step=0, profile_num_steps=3)
    settings = collectors_settings(request, monkeypatch)
    assert (settings.interval_s, settings.profile_start_step, settings.profile_num_steps) == (0.1, 0, 3)


@pytest.mark.parametrize(
    ("before", "after"),
    [("", FOLDER), ("/a:/b", f"{FOLDER}:/a:/b"), (f"/a:{FOLDER}/", f"{FOLDER}:/a"), (":/a", f"{FOLDER}::/a")],
)
def test_the_jobs_own_python_path_follows_ours(before, after):
    assert attached(training_request(Environment={"PYTHONPATH": before}))["Environment"]["PYTHONPATH"] == after


@pytest.mark.parametrize(
    ("before", "policy", "after"),
    [
        ({"team": "a"}, None, {"team": "a", "trainwarden": "notify"}),
        ({"TrainWarden": "stop-idle"}, None, {"TrainWarden": "stop-idle"}),
        ({"TrainWarden": "stop-idle"}, "stop-slow", {"trainwarden": "stop-slow"}),
        ({"trainwarden:grace": "10m"}, None, {"trainwarden:grace": "10m", "trainwarden": "notify"}),
    ],
)
def test_the_tag(before, policy, after):
    assert tags_of(attached(training_request(Tags=tags(**before)), policy)) == after


@pytest.mark.parametrize(
    "extra", [{}, {"EnableNetworkIsolation": True}, {"EnableNetworkIsolation": True, "CheckpointConfig": CHECKPOINTS}]
)
def test_attaching_again_changes_nothing_and_shared_parts_are_left_alone(extra):
    warnings.filterwarnings("ignore", "trainwarden: under network isolation")
    job = definition(Environment={"PYTHONPATH": "/a"}, InputDataConfig=[data_channel("train")], **extra)
    shared = {"job": job, "jobs": [job], "tags": tags(trainwarden="notify")}
    untouched = copy.deepcopy(shared)
    for request in (
        training_request(Tags=shared["tags"], **job),
        tuning_request(Tags=shared["tags"], TrainingJobDefinition=job),
        tuning_request(Tags=shared["tags"], TrainingJobDefinitions=shared["jobs"]),
    ):
        once = copy.deepcopy(attached(request, "stop-idle", interval_ms=100))
        assert attached(request) == once
    assert shared == untouched


def test_attaching_again_moves_to_another_bundle():
    request = attached(attached(training_request()), collector="s3://other/code/2c/collector")
    assert channel_of(request)["DataSource"]["S3DataSource"]["S3Uri"] == "s3://other/code/2c/collector/"
    assert request["Environment"]["TRAINWARDEN_TRACES"].startswith("s3://other/traces/")


def test_each_definition_of_a_tuning_job_is_judged_alone():
    with pytest.warns(UserWarning, match="built-in"):
        request = attached(tuning_request(TrainingJobDefinitions=[definition(), definition(XGBOOST)]))
    own, built_in = request["TrainingJobDefinitions"]
    assert (channel_names(own), own["Environment"]["PYTHONPATH"]) == (["trainwarden"], FOLDER)
    assert (built_in, tags_of(request)) == (definition(XGBOOST), {"trainwarden": "notify"})


@pytest.mark.parametrize(
    ("algorithm", "why"),
    [
        ({"TrainingImage": XGBOOST}, "sagemaker-xgboost is a built-in algorithm"),
        ({"TrainingImage": "382416733822.dkr.ecr.us-east-1.amazonaws.com/kmeans:1"}, "kmeans is a built-in"),
        ({"AlgorithmName": "arn:aws:sagemaker:us-east-1:865070037744:algorithm/forecast"}, "Marketplace"),
        ({}, "no training image"),
    ],
)
def test_someone_elses_algorithm_gets_only_the_tag_and_needs_no_bundle(algorithm, why):
    before = training_request(AlgorithmSpecification=algorithm | {"TrainingInputMode": "File"})
    with pytest.warns(UserWarning, match=why) as caught:
        request = attached(dict(before), collector="unusable")
    assert request == before | {"Tags": tags(trainwarden="notify")}
    assert caught[0].filename == __file__


def test_ones_own_code_is_not_taken_for_a_built_in_algorithm():
    script_mode = training_request(XGBOOST, HyperParameters={"sagemaker_program": "train.py"})
    namesake = training_request("123456789012.dkr.ecr.us-east-1.amazonaws.com/object-detection:3")
    assert [channel_names(attached(request)) for request in (script_mode, namesake)] == [["trainwarden"]] * 2


@pytest.mark.parametrize(("data", "ours"), [({"InstanceGroupNames": ["cpu"]}, ["cpu", "gpu"]), ({}, None)])
def test_instance_groups_are_named_if_other_channels_name_them(data, ours):
    groups = [{"InstanceGroupName": n, "InstanceType": "ml.g5.xlarge", "InstanceCount": 1} for n in ("cpu", "gpu")]
    request = training_request(ResourceConfig={"InstanceGroups": groups}, InputDataConfig=[data_channel("d", **data)])
    assert channel_of(attached(request))["DataSource"]["S3DataSource"].get("InstanceGroupNames") == ours


class TestNetworkIsolation:
    @staticmethod
    def assert_synced_to_where_it_is_read(request, monkeypatch):
        config = request["CheckpointConfig"]
        folder = config.get("LocalPath", "/opt/ml/checkpoints").rstrip("/")
        written = collectors_settings(request, monkeypatch).out
        assert written.startswith(f"{folder}/")
        synced = config["S3Uri"].rstrip("/") + written.removeprefix(folder)
        assert synced == f"{request['Environment']['TRAINWARDEN_TRACES']}/resnet-7"

    def test_a_folder_of_our_own_is_synced(self, monkeypatch):
        request = attached(training_request(EnableNetworkIsolation=True))
        self.assert_synced_to_where_it_is_read(request, monkeypatch)
        assert request["CheckpointConfig"]["S3Uri"].startswith("s3://warden/traces/")
        assert not request["CheckpointConfig"]["LocalPath"].startswith("/opt/ml/checkpoints")

    @pytest.mark.parametrize("config", [CHECKPOINTS, {"S3Uri": "s3://team/state", "LocalPath": "/state/"}])
    def test_the_jobs_own_checkpoints_carry_the_traces(self, monkeypatch, config):
        with pytest.warns(UserWarning, match="resume code.*CloudWatch.*analyze"):
            request = attached(training_request(EnableNetworkIsolation=True, CheckpointConfig=dict(config)))
        self.assert_synced_to_where_it_is_read(request, monkeypatch)
        assert request["CheckpointConfig"] == config

    def test_checkpoints_do_not_matter_with_a_network(self, monkeypatch):
        request = attached(training_request(CheckpointConfig=CHECKPOINTS))
        assert request["CheckpointConfig"] == CHECKPOINTS
        assert collectors_settings(request, monkeypatch).out.startswith("s3://warden/traces/")

    def test_attaching_again_without_isolation_removes_the_sync(self, monkeypatch):
        request = attached(attached(training_request(EnableNetworkIsolation=True)) | {"EnableNetworkIsolation": False})
        assert "CheckpointConfig" not in request
        assert collectors_settings(request, monkeypatch).out.startswith("s3://warden/traces/")


@pytest.mark.parametrize(
    ("build", "room", "message"),
    [
        (lambda n: training_request(InputDataConfig=[data_channel(f"c{i}") for i in range(n)]), 19, "21 input chan"),
        (lambda n: training_request(Tags=tags(**variables(n))), 49, "51 tags; SageMaker allows 50"),
        (lambda n: training_request(Environment=variables(n)), 98, "101 environment variables"),
        (lambda n: tuning_request(TrainingJobDefinition=definition(Environment=variables(n))), 46, "allows 48"),
        (lambda n: training_request(Environment={"PYTHONPATH": "x" * n}), 511 - len(FOLDER), "PYTHONPATH .* 513 char"),
    ],
)
def test_a_limit_may_be_reached_but_not_passed(build, room, message):
    attached(attached(build(room)))
    request = build(room + 1)
    with pytest.raises(InputError, match=message):
        attach(request)
    assert request == build(room + 1)


@pytest.mark.parametrize(
    ("target", "options", "message"),
    [
        ("resnet-7", {}, "cannot attach to a str"),
        ({"ProcessingJobName": "x"}, {}, "expected the arguments of create_training_job"),
        (training_request(Tags={"team": "a"}), {}, "Tags: expected a list of dicts"),
        (training_request(Environment=["A=1"]), {}, "Environment: expected a dict"),
        (training_request(Environment={"PYTHONPATH": ["/a"]}), {}, "PYTHONPATH is not a string"),
        (tuning_request(TrainingJobDefinition=[definition()]), {}, "TrainingJobDefinition: expected a dict"),
        (training_request(), {"policy": "stop idle"}, "policy='stop idle': expected a policy's name"),
        (training_request(), {"policy": ""}, "policy=''"),
        (training_request(), {"interval_ms": 49}, "interval_ms=49: expected a whole number from 50 to 30000"),
        (training_request(), {"interval_ms": 500.5}, "interval_ms=500.5"),
        (training_request(), {"profile_start_step": "10"}, "profile_start_step='10'"),
        (training_request(), {"profile_num_steps": True}, "profile_num_steps=True"),
        (training_request(), {"collector": "s3://warden/"}, "collector is 's3://warden/': expected s3://BUCKET/code"),
        (training_request(), {"collector": f"{COLLECTOR}sitecustomize.py"}, "collector is"),
    ],
)
def test_a_mistake_is_named(target, options, message):
    with pytest.raises(InputError, match=re.escape(message)):
        attach(target, **options)


def test_a_wrong_exported_collector_and_a_missing_region_are_named(monkeypatch):
    monkeypatch.setenv("TRAINWARDEN_COLLECTOR", "warden/code")
    with pytest.raises(InputError, match="TRAINWARDEN_COLLECTOR is 'warden/code'"):
        attach(training_request())
    for name in ("TRAINWARDEN_COLLECTOR", "AWS_REGION", "AWS_DEFAULT_REGION"):
        monkeypatch.delenv(name, raising=False)
    with pytest.raises(InputError, match=r"stack Trainwarden \(You must specify a region"):
        attach(training_request(), session=boto3.Session())


def test_attaching_imports_nothing_that_boto3_does_not():
    code = (
        "import sys, boto3\n"
        "packages = lambda: {name.partition('.')[0] for name in sys.modules} - sys.stdlib_module_names\n"
        "before = packages()\n"
        "from trainwarden.attaching import attach\n"
        f"attach({training_request()})\n"
        "print(*packages() - before)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == ["trainwarden"]
