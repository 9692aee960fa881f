"""Starts jobs with SageMaker SDK v3 as a user would."""

from harness import attach, attach_noting_warnings, finish, note_error, note_steps

# isort: split
from sagemaker.core.helper.session_helper import Session
from sagemaker.core.parameter import ContinuousParameter
from sagemaker.core.shapes import InstanceGroup
from sagemaker.core.workflow.parameters import ParameterString
from sagemaker.core.workflow.pipeline_context import PipelineSession
from sagemaker.mlops.workflow.pipeline import Pipeline
from sagemaker.mlops.workflow.steps import TrainingStep, TuningStep
from sagemaker.train.configs import CheckpointConfig, Compute, InputData, Networking, S3DataSource, SourceCode, Tag
from sagemaker.train.model_trainer import ModelTrainer
from sagemaker.train.tuner import HyperparameterTuner

from tests.attaching.examples import IMAGE, ROLE, XGBOOST

session, pipeline_session = Session(default_bucket="team"), PipelineSession(default_bucket="team")
common = {
    "role": ROLE,
    "training_image": IMAGE,
    "compute": Compute(instance_type="ml.g5.xlarge", instance_count=1),
    "source_code": SourceCode(source_dir="source", entry_script="train.py"),
    "sagemaker_session": session,
}
shared = {"environment": {"PYTHONPATH": "/opt/lib"}, "tags": [Tag(key="team", value="vision")]}
data = [InputData(channel_name="train", data_source="s3://team/train/")]
isolation = Networking(enable_network_isolation=True)


def trainer(**options):
    return ModelTrainer(**common | options)


def tuner(trainer):
    metrics = [{"Name": "loss", "Regex": "loss=(.*)"}]
    return HyperparameterTuner(trainer, "loss", {"lr": ContinuousParameter(0.1, 1.0)}, metrics)


def train(name, trainer, inputs=None):
    trainer.base_job_name = name
    trainer.train(inputs, wait=False, logs=False)


twice = attach(attach(trainer(**shared), "stop-idle"))
train("own-inputs", twice, data)
train("no-inputs", attach(trainer()))
train("unattached", trainer(**shared), data)
train("isolated", attach(trainer(networking=isolation)))
checkpointing = trainer(networking=isolation, checkpoint_config=CheckpointConfig(s3_uri="s3://team/checkpoints/"))
train("checkpointing", attach_noting_warnings("checkpointing", checkpointing))
train("built-in", attach_noting_warnings("built-in", trainer(training_image=XGBOOST, source_code=None)), data)

groups = [
    InstanceGroup(instance_group_name=name, instance_type=kind, instance_count=1)
    for name, kind in (("cpu", "ml.c5.xlarge"), ("gpu", "ml.g5.xlarge"))
]
on_cpu = S3DataSource(s3_data_type="S3Prefix", s3_uri="s3://team/train/", instance_group_names=["cpu"])
mixed = trainer(
    compute=Compute(instance_groups=groups), input_data_config=[InputData(channel_name="train", data_source=on_cpu)]
)
train("mixed", attach(mixed))

tuner(attach(trainer())).tune(data, job_name="tuned", wait=False)
note_error("tuner", lambda: attach(tuner(trainer())))
crowd = [InputData(channel_name=f"c{n}", data_source="s3://team/c/") for n in range(18)]
note_error("channels", lambda: attach(trainer(input_data_config=crowd)))
note_error("no-uri", lambda: attach(trainer(networking=isolation, checkpoint_config=CheckpointConfig())))

path, checkpoints = ParameterString("Path"), ParameterString("Checkpoints")
variable = trainer(
    sagemaker_session=pipeline_session,
    environment={"PYTHONPATH": path},
    networking=isolation,
    checkpoint_config=CheckpointConfig(s3_uri=checkpoints),
)
steps = [
    TrainingStep("training-step", attach(trainer(sagemaker_session=pipeline_session)).train(data)),
    TuningStep("tuning-step", tuner(attach(trainer(sagemaker_session=pipeline_session))).tune(data)),
    TrainingStep("variables", attach(attach(variable)).train()),
]
note_steps(Pipeline("pipeline", [path, checkpoints], steps=steps, sagemaker_session=pipeline_session))
finish()
