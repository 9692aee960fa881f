"""An estimator of SageMaker SDK v2."""

import functools
import importlib
from typing import Any

from trainwarden.attaching.channel import collector_channel, other_channels
from trainwarden.attaching.draft import Changes, Checkpoints, Draft, Json, Text

_BUNDLE_ATTRIBUTE = "_trainwarden_collector"


class Estimator:
    def __init__(self, estimator: Any) -> None:
        self._estimator = estimator
        self.session = estimator.sagemaker_session

    def tags(self) -> list[Json]:
        tags = self._estimator.tags or []
        return [{"Key": key, "Value": value} for key, value in tags.items()] if isinstance(tags, dict) else list(tags)

    def drafts(self) -> list[Draft]:
        estimator = self._estimator
        names_algorithm = bool(getattr(estimator, "algorithm_arn", None))
        has_own_entry_point = bool(estimator.entry_point or estimator.container_entry_point)
        checkpoints = Checkpoints(estimator.checkpoint_s3_uri, estimator.checkpoint_local_path)
        draft = Draft(
            environment=estimator.environment or {},
            is_isolated=bool(estimator.enable_network_isolation()),
            checkpoints=checkpoints if checkpoints.s3_uri else None,
            image=None if names_algorithm or has_own_entry_point else estimator.training_image_uri(),
            role=estimator.role,
            names_algorithm=names_algorithm,
            has_own_entry_point=has_own_entry_point,
            join=_join,
        )
        return [draft]

    def write(self, tags: list[Json], changes: list[Changes | None]) -> None:
        estimator, [change] = self._estimator, changes
        estimator.tags = tags
        if change is None:
            return
        estimator.environment = change.environment
        if change.checkpoints or estimator.checkpoint_s3_uri:
            checkpoints = change.checkpoints or Checkpoints(None, None)
            estimator.checkpoint_s3_uri, estimator.checkpoint_local_path = checkpoints.s3_uri, checkpoints.local_path
        setattr(estimator, _BUNDLE_ATTRIBUTE, change.channel["DataSource"]["S3DataSource"]["S3Uri"])
        _extend_channel_loading()


@functools.cache
def _extend_channel_loading() -> None:
    """An estimator has no channels until it is given inputs, and a tuner or a step never calls its fit().

    They all get their channels from this one function. For an estimator that is not attached it works as before.
    """
    job = importlib.import_module("sagemaker.job")._Job
    load_config = job._load_config

    @functools.wraps(load_config)
    def load_config_with_collector(inputs: Any, estimator: Any, *args: Any, **kwargs: Any) -> Any:
        config = load_config(inputs, estimator, *args, **kwargs)
        if uri := vars(estimator).get(_BUNDLE_ATTRIBUTE):
            channels = other_channels(config["input_config"] or [])
            groups = [group.instance_group_name for group in estimator.instance_groups or []]
            config["input_config"] = [*channels, collector_channel(uri, channels, groups)]
        return config

    job._load_config = staticmethod(load_config_with_collector)


def _join(parts: list[Text]) -> Text:
    return importlib.import_module("sagemaker.workflow.functions").Join(on="", values=parts)
