"""Starts jobs with SageMaker SDK v2 as a user would."""

from harness import attach, attach_noting_warnings, finish, note_error, note_steps

# isort: split
from sagemaker import KMeans, Session
from sagemaker.estimator import Estimator
from sagemaker.inputs import TrainingInput
from sagemaker.instance_group import InstanceGroup
from sagemaker.pytorch import PyTorch
from sagemaker.tuner import ContinuousParameter, HyperparameterTuner
from sagemaker.workflow.parameters import ParameterString
from sagemaker.workflow.pipeline import Pipeline
from sagemaker.workflow.pipeline_context import PipelineSession
from sagemaker.workflow.steps import TrainingStep, TuningStep

from tests.attaching.examples import IMAGE, ROLE, XGBOOST

session, pipeline_session = Session(default_bucket="team"), PipelineSession(default_bucket="team")
common = {
    "role": ROLE,
    "instance_count": 1,
    "instance_type": "ml.g5.xlarge",
    "sagemaker_session": session,
    "disable_profiler": True,
    "debugger_hook_config": False,
}
shared = {"environment": {"PYTHONPATH": "/opt/lib"}, "tags": [{"Key": "team", "Value": "vision"}]}
data = {"train": "s3://team/train/"}


def estimator(**options):
    return PyTorch("train.py", source_dir="source", image_uri=IMAGE, **common | options)


def tuner(estimator):
    metrics = [{"Name": "loss", "Regex": "loss=(.*)"}]
    return HyperparameterTuner(estimator, "loss", {"lr": ContinuousParameter(0.1, 1.0)}, metrics)


def fit(name, estimator, inputs=None):
    estimator.fit(inputs, job_name=name, wait=False)


twice = attach(attach(estimator(**shared), "stop-idle"))
fit("own-inputs", twice, data)
fit("no-inputs", attach(estimator()))
fit("unattached", estimator(**shared), data)
fit("isolated", attach(estimator(enable_network_isolation=True)))
checkpointing = estimator(enable_network_isolation=True, checkpoint_s3_uri="s3://team/checkpoints/")
fit("checkpointing", attach_noting_warnings("checkpointing", checkpointing))
fit("built-in", attach_noting_warnings("built-in", Estimator(XGBOOST, **common)), data)
attach_noting_warnings("kmeans", KMeans(k=2, **common))
fit("pretrained", attach(estimator(model_uri="s3://team/model.tar.gz")), "s3://team/train/")

groups = [InstanceGroup("cpu", "ml.c5.xlarge", 1), InstanceGroup("gpu", "ml.g5.xlarge", 1)]
mixed = estimator(instance_groups=groups, instance_type=None, instance_count=None)
fit("mixed", attach(mixed), {"train": TrainingInput("s3://team/train/", instance_groups=["cpu"])})

tuner(attach(estimator())).fit(data, job_name="tuned", wait=False)
note_error("tuner", lambda: attach(tuner(estimator())))
note_error("channels", lambda: fit("crowded", attach(estimator()), {f"c{n}": "s3://team/c/" for n in range(20)}))

path, checkpoints = ParameterString("Path"), ParameterString("Checkpoints")
variable = estimator(
    sagemaker_session=pipeline_session,
    environment={"PYTHONPATH": path},
    enable_network_isolation=True,
    checkpoint_s3_uri=checkpoints,
)
steps = [
    TrainingStep("training-step", attach(estimator(sagemaker_session=pipeline_session)).fit(data)),
    TuningStep("tuning-step", tuner(attach(estimator(sagemaker_session=pipeline_session))).fit(data)),
    TrainingStep("variables", attach(attach(variable)).fit()),
    TrainingStep("older-style", estimator=attach(estimator()), inputs=data),
]
note_steps(Pipeline("pipeline", [path, checkpoints], steps=steps, sagemaker_session=pipeline_session))
finish()
