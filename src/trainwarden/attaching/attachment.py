"""`attach`: works out every change first and only then makes them, so that a refused target stays as it was."""

import functools
import sys
import warnings
from typing import Any, TypeVar

from trainwarden.attaching.algorithms import why_no_collector
from trainwarden.attaching.boto3_request import Request
from trainwarden.attaching.channel import collector_channel
from trainwarden.attaching.destination import destination
from trainwarden.attaching.draft import Changes, Target
from trainwarden.attaching.environment import environment_with, setting_variables
from trainwarden.attaching.location import DEFAULT_STACK, find_bundle
from trainwarden.attaching.sdk_v2 import Estimator
from trainwarden.attaching.sdk_v3 import Trainer
from trainwarden.attaching.tagging import with_policy
from trainwarden.collector.settings import INTERVAL_MS, PROFILE_NUM_STEPS, PROFILE_START_STEP
from trainwarden.core.errors import InputError

T = TypeVar("T")


def attach(
    target: T,
    policy: str | None = None,
    *,
    collector: str | None = None,
    stack: str = DEFAULT_STACK,
    session: Any = None,
    interval_ms: int | None = None,
    profile_start_step: int | None = None,
    profile_num_steps: int | None = None,
) -> T:
    """Adds trainwarden's tag, environment and input channel to the target, and returns it.

    The target is a boto3 training or tuning request, an SDK v2 estimator or an SDK v3 ModelTrainer. With no `policy`,
    its tag is kept, or else is notify. The bundle's S3 URI is `collector`, else TRAINWARDEN_COLLECTOR, else the output
    of `stack`, read through `session`. Raises InputError.
    """
    settings = setting_variables(
        {INTERVAL_MS: interval_ms, PROFILE_START_STEP: profile_start_step, PROFILE_NUM_STEPS: profile_num_steps}
    )
    adapted = _adapted(target)
    tags = with_policy(adapted.tags(), policy)
    # Not looked up for a job that gets only the tag.
    bundle = functools.cache(lambda: find_bundle(collector, stack, session or adapted.session))
    changes: list[Changes | None] = []
    remarks: list[str | None] = []
    for draft in adapted.drafts():
        if reason := why_no_collector(draft):
            changes.append(None)
            remarks.append(f"the job gets the tag but not the collector: {reason}. It is watched through CloudWatch.")
            continue
        traces = destination(draft, bundle().bucket)
        channel = collector_channel(bundle().uri, draft.channels, draft.instance_groups, draft.later_channels)
        changes.append(Changes(environment_with(draft, traces.variables | settings), channel, traces.checkpoints))
        remarks.append(traces.warning)
    for remark in dict.fromkeys(filter(None, remarks)):
        warnings.warn(f"trainwarden: {remark}", stacklevel=2)
    adapted.write(tags, changes)
    return target


def _adapted(target: Any) -> Target:
    if isinstance(target, dict):
        return Request(target)
    if _is_instance(target, "sagemaker.estimator", "EstimatorBase"):
        return Estimator(target)
    if _is_instance(target, "sagemaker.train.model_trainer", "ModelTrainer"):
        return Trainer(target)
    raise InputError(
        f"cannot attach to a {type(target).__name__}: expected a boto3 request, an SDK v2 estimator or an SDK v3 "
        "ModelTrainer. For a tuner or a pipeline step, attach to the estimator or trainer that it is made from."
    )


def _is_instance(target: Any, module: str, name: str) -> bool:
    """Imports nothing: an object of an SDK's class exists only once the user has imported it."""
    return isinstance(target, getattr(sys.modules.get(module), name, ()))
