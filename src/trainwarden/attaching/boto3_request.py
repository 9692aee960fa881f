"""The arguments of boto3's create_training_job or create_hyper_parameter_tuning_job."""

from collections.abc import Mapping
from typing import Any

from trainwarden.attaching.channel import other_channels
from trainwarden.attaching.draft import Changes, Checkpoints, Draft, Json
from trainwarden.core.errors import InputError

_ONE, _MANY = "TrainingJobDefinition", "TrainingJobDefinitions"


class Request:
    session = None

    def __init__(self, request: Json) -> None:
        self._request = request
        self._is_tuning = _ONE in request or _MANY in request
        if not self._is_tuning and not request.keys() & {"AlgorithmSpecification", "ServerlessJobConfig"}:
            raise InputError(
                f"the request has no AlgorithmSpecification, {_ONE} or {_MANY}: "
                "expected the arguments of create_training_job or create_hyper_parameter_tuning_job"
            )

    def tags(self) -> list[Json]:
        return _entries(self._request, "Tags")

    def drafts(self) -> list[Draft]:
        return [_draft(job, self._is_tuning) for job in self._jobs()]

    def write(self, tags: list[Json], changes: list[Changes | None]) -> None:
        request = self._request
        # A definition may also be part of another request.
        if _ONE in request:
            request[_ONE] = dict(request[_ONE])
        if _MANY in request:
            request[_MANY] = [dict(job) for job in request[_MANY]]
        for job, change in zip(self._jobs(), changes, strict=True):
            if change:
                _change(job, change)
        request["Tags"] = tags

    def _jobs(self) -> list[Json]:
        if not self._is_tuning:
            return [self._request]
        single = [self._request[_ONE]] if _ONE in self._request else []
        return [*_entries({_ONE: single}, _ONE), *_entries(self._request, _MANY)]


def _draft(job: Json, is_tuned: bool) -> Draft:
    algorithm, checkpoints = _fields(job, "AlgorithmSpecification"), _fields(job, "CheckpointConfig")
    hyperparameters = _fields(job, "StaticHyperParameters" if is_tuned else "HyperParameters")
    environment = _fields(job, "Environment")
    if wrong := [name for name, value in environment.items() if not isinstance(value, str)]:
        raise InputError(f"the request's Environment: the value of {wrong[0]} is not a string")
    return Draft(
        environment=environment,
        channels=_entries(job, "InputDataConfig"),
        instance_groups=[
            group.get("InstanceGroupName") for group in _entries(_fields(job, "ResourceConfig"), "InstanceGroups")
        ],
        is_isolated=bool(job.get("EnableNetworkIsolation")),
        checkpoints=Checkpoints(checkpoints.get("S3Uri"), checkpoints.get("LocalPath")) if checkpoints else None,
        image=algorithm.get("TrainingImage"),
        role=job.get("RoleArn"),
        names_algorithm=bool(algorithm.get("AlgorithmName")),
        has_own_entry_point="sagemaker_program" in hyperparameters or "ContainerEntrypoint" in algorithm,
        is_tuned=is_tuned,
    )


def _change(job: Json, changes: Changes) -> None:
    job["Environment"] = changes.environment
    job["InputDataConfig"] = [*other_channels(_entries(job, "InputDataConfig")), changes.channel]
    if checkpoints := changes.checkpoints:
        folder = {"LocalPath": checkpoints.local_path} if checkpoints.local_path else {}
        job["CheckpointConfig"] = {"S3Uri": checkpoints.s3_uri, **folder}
    else:
        job.pop("CheckpointConfig", None)


def _fields(parent: Mapping[str, Any], key: str) -> Mapping[str, Any]:
    value = parent.get(key) or {}
    if not isinstance(value, Mapping):
        raise InputError(f"the request's {key}: expected a dict, not {type(value).__name__}")
    return value


def _entries(parent: Mapping[str, Any], key: str) -> list[Json]:
    value = parent.get(key) or []
    if not isinstance(value, list | tuple) or not all(isinstance(entry, dict) for entry in value):
        raise InputError(f"the request's {key}: expected {'a dict' if key == _ONE else 'a list of dicts'}")
    return list(value)
