"""Both real SageMaker SDKs, each in its own environment: what do they send to the local cloud?"""

import json
import os
import re
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.attaching.examples import FOLDER, channel_names, channel_of, tags_of
from tests.local.fixtures import ROOT
from tests.loop.conftest import checked_cloud
from trainwarden_infra.local.validation import validate

pytestmark = [pytest.mark.frameworks, pytest.mark.xdist_group("attaching")]

SDK_CONFIG = {
    "SchemaVersion": "1.0",
    "SageMaker": {
        "PythonSDK": {"Modules": {"TelemetryOptOut": True}},
        "TrainingJob": {"Environment": {"FROM_CONFIG": "1"}},
    },
}
# The SDKs' own channels for the training code.
CODE_CHANNELS = {"code", "sm_drivers"}


def record_requests(cloud):
    """The local cloud has no tuning jobs and no policy simulator, so those calls are answered here."""
    requests = {}

    def training(call):
        # SDK v3 appends the time to the name.
        requests[re.sub(r"-\d+$", "", call.params["TrainingJobName"])] = call.params

    def tuning(call):
        validate("sagemaker", call.operation, call.params)
        requests[call.params["HyperParameterTuningJobName"]] = call.params
        return {"HyperParameterTuningJobArn": "arn:aws:sagemaker:us-east-1:123456789012:hyper-parameter-tuning-job/t"}

    cloud.intercept("sagemaker", "CreateTrainingJob", training)
    cloud.intercept("sagemaker", "CreateHyperParameterTuningJob", tuning)
    cloud.intercept("sagemaker", "DescribeHyperParameterTuningJob", lambda call: call.params)
    cloud.intercept("iam", "SimulatePrincipalPolicy", lambda call: {"EvaluationResults": []})
    return requests


@pytest.fixture(scope="module", params=[2, 3], ids=["v2", "v3"])
def sdk(request, assembly, tmp_path_factory):
    version, folder = request.param, tmp_path_factory.mktemp("sdk")
    (folder / "source").mkdir()
    (folder / "source" / "train.py").write_text("print('loss=1')\n")
    (folder / "config.yaml").write_text(json.dumps(SDK_CONFIG))
    with checked_cloud(assembly) as cloud:
        cloud.client("s3").create_bucket(Bucket="team")
        requests = record_requests(cloud)
        environment = cloud.environment | {
            "PYTHONPATH": os.pathsep.join([str(ROOT / "src"), str(ROOT)]),
            "SAGEMAKER_USER_CONFIG_OVERRIDE": str(folder / "config.yaml"),
            "SAGEMAKER_VALIDATE_ROLE": "false",
        }
        command = [ROOT / f".venv-sdk{version}/bin/python", Path(__file__).parent / "sdk_users" / f"v{version}.py"]
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, timeout=300)
        assert done.returncode == 0, done.stderr[-4000:]
        outputs = cloud.outputs
    results = json.loads((folder / "results.json").read_text())
    return SimpleNamespace(version=version, requests=requests | results.pop("steps"), outputs=outputs, **results)


def own_channels(job):
    return [name for name in channel_names(job) if name not in CODE_CHANNELS]


def assert_attached(sdk, request, channels):
    job = request.get("TrainingJobDefinition", request)
    source = {"S3DataType": "S3Prefix", "S3Uri": sdk.outputs["Collector"], "S3DataDistributionType": "FullyReplicated"}
    assert channel_of(job) == {
        "ChannelName": "trainwarden",
        "DataSource": {"S3DataSource": source},
        "InputMode": "File",
    }
    assert own_channels(job) == channels
    assert re.fullmatch(
        rf"s3://{sdk.outputs['Bucket']}/traces/[0-9a-f]{{32}}", job["Environment"]["TRAINWARDEN_TRACES"]
    )
    assert job["Environment"]["PYTHONPATH"] == FOLDER
    assert tags_of(request)["trainwarden"] == "notify"


@pytest.mark.parametrize("name", ["tuned", "training-step", "tuning-step"])
def test_tuners_and_steps_carry_the_collector(sdk, name):
    assert_attached(sdk, sdk.requests[name], ["train", "trainwarden"])


def test_a_job_with_no_inputs_keeps_the_defaults_of_the_sdks_config_file(sdk):
    assert_attached(sdk, sdk.requests["no-inputs"], ["trainwarden"])
    assert sdk.requests["no-inputs"]["Environment"]["FROM_CONFIG"] == "1"


def test_attaching_twice_keeps_the_jobs_own_inputs_path_and_tags(sdk):
    request = sdk.requests["own-inputs"]
    assert own_channels(request) == ["train", "trainwarden"]
    assert request["Environment"]["PYTHONPATH"] == f"{FOLDER}:/opt/lib"
    assert tags_of(request) == {"team": "vision", "trainwarden": "stop-idle"}


def test_a_job_made_from_the_same_settings_is_not_attached(sdk):
    assert "trainwarden" not in json.dumps(sdk.requests["unattached"]).lower()


def test_network_isolation(sdk):
    request = sdk.requests["isolated"]
    assert_attached(sdk, request, ["trainwarden"])
    assert request["CheckpointConfig"] == {
        "S3Uri": request["Environment"]["TRAINWARDEN_TRACES"] + "/",
        "LocalPath": request["Environment"]["TRAINWARDEN_SYNCED"],
    }


def test_network_isolation_with_checkpoints(sdk):
    request, [warning] = sdk.requests["checkpointing"], sdk.warnings["checkpointing"]
    subfolder = request["Environment"]["TRAINWARDEN_TRACES"].removeprefix("s3://team/checkpoints/")
    assert request["Environment"]["TRAINWARDEN_SYNCED"] == f"/opt/ml/checkpoints/{subfolder}"
    assert request["CheckpointConfig"]["S3Uri"] == "s3://team/checkpoints/"
    assert "resume code" in warning


def test_a_built_in_algorithm_gets_only_the_tag(sdk):
    request, [warning] = sdk.requests["built-in"], sdk.warnings["built-in"]
    assert (channel_names(request), tags_of(request)) == (["train"], {"trainwarden": "notify"})
    assert "PYTHONPATH" not in request["Environment"]
    assert "sagemaker-xgboost is a built-in algorithm" in warning


def test_every_instance_group_gets_the_bundle(sdk):
    assert channel_of(sdk.requests["mixed"])["DataSource"]["S3DataSource"]["InstanceGroupNames"] == ["cpu", "gpu"]


def test_a_pipelines_variables_are_joined_once(sdk):
    environment = sdk.requests["variables"]["Environment"]
    subfolder = environment["TRAINWARDEN_SYNCED"].removeprefix("/opt/ml/checkpoints")
    assert [environment[name]["Std:Join"] for name in ("PYTHONPATH", "TRAINWARDEN_TRACES")] == [
        {"On": "", "Values": [f"{FOLDER}:", {"Get": "Parameters.Path"}]},
        {"On": "", "Values": [{"Get": "Parameters.Checkpoints"}, subfolder]},
    ]


def test_mistakes_are_explained(sdk):
    assert "attach to the estimator or trainer" in sdk.errors["tuner"]
    assert "21 input channels" in sdk.errors["channels"]


def test_what_only_one_sdk_has(sdk):
    if sdk.version == 2:
        assert_attached(sdk, sdk.requests["older-style"], ["train", "trainwarden"])
        assert_attached(sdk, sdk.requests["pretrained"], ["model", "training", "trainwarden"])
        assert "kmeans is a built-in algorithm" in sdk.warnings["kmeans"][0]
    else:
        assert "give checkpoint_config an s3_uri" in sdk.errors["no-uri"]
