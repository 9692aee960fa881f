"""A ModelTrainer of SageMaker SDK v3. Its tuners and pipeline steps read the same attributes as its train()."""

import importlib
from typing import Any

from trainwarden.attaching.channel import CHANNEL
from trainwarden.attaching.draft import Changes, Checkpoints, Draft, Json, Text


class Trainer:
    def __init__(self, trainer: Any) -> None:
        self._trainer = trainer
        self._configs = importlib.import_module("sagemaker.train.configs")
        self.session = trainer.sagemaker_session
        # train() takes the environment and tags from the SDK's config file only if it finds none, and that file may
        # also turn network isolation on.
        trainer._populate_intelligent_defaults()

    def tags(self) -> list[Json]:
        return [{"Key": tag.key, "Value": tag.value} for tag in self._trainer.tags or []]

    def drafts(self) -> list[Draft]:
        trainer = self._trainer
        code = trainer.source_code
        draft = Draft(
            environment=trainer.environment or {},
            channels=[_outline(channel) for channel in trainer.input_data_config or []],
            instance_groups=[group.instance_group_name for group in trainer.compute.instance_groups or []],
            is_isolated=bool(trainer.networking and trainer.networking.enable_network_isolation),
            checkpoints=self._checkpoints(),
            image=trainer.training_image,
            role=trainer.role,
            names_algorithm=bool(trainer.algorithm_name),
            has_own_entry_point=bool(code),
            # sm_drivers, and code.
            later_channels=1 + bool(code.source_dir) if code else 0,
            join=_join,
        )
        return [draft]

    def write(self, tags: list[Json], changes: list[Changes | None]) -> None:
        trainer, [change] = self._trainer, changes
        trainer.tags = [self._configs.Tag(key=tag["Key"], value=tag["Value"]) for tag in tags]
        if change is None:
            return
        trainer.environment = change.environment
        others = [channel for channel in trainer.input_data_config or [] if channel.channel_name != CHANNEL]
        trainer.input_data_config = [*others, self._channel(change.channel)]
        if (checkpoints := change.checkpoints) != self._checkpoints():
            trainer.checkpoint_config = checkpoints and self._configs.CheckpointConfig(
                s3_uri=checkpoints.s3_uri, local_path=checkpoints.local_path
            )

    def _checkpoints(self) -> Checkpoints | None:
        config = self._trainer.checkpoint_config
        return Checkpoints(config.s3_uri, config.local_path or None) if config else None

    def _channel(self, channel: Json) -> Any:
        configs, source = self._configs, channel["DataSource"]["S3DataSource"]
        s3_source = configs.S3DataSource(
            s3_data_type=source["S3DataType"],
            s3_uri=source["S3Uri"],
            s3_data_distribution_type=source["S3DataDistributionType"],
        )
        if groups := source.get("InstanceGroupNames"):
            s3_source.instance_group_names = groups
        return configs.Channel(
            channel_name=channel["ChannelName"],
            data_source=configs.DataSource(s3_data_source=s3_source),
            input_mode=channel["InputMode"],
        )


def _outline(channel: Any) -> Json:
    """A Channel's or an InputData's name and instance groups, as in a boto3 request."""
    source = getattr(channel.data_source, "s3_data_source", channel.data_source)
    groups = getattr(source, "instance_group_names", None)
    return {"ChannelName": channel.channel_name, "DataSource": {"S3DataSource": {"InstanceGroupNames": groups}}}


def _join(parts: list[Text]) -> Text:
    return importlib.import_module("sagemaker.core.workflow.functions").Join(on="", values=parts)
