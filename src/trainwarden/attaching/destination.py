"""Where a job's traces go: straight to S3 or, with no network, into a folder that SageMaker syncs."""

import re
import secrets
from dataclasses import dataclass

from trainwarden.attaching.draft import Checkpoints, Draft, Text, spelled
from trainwarden.collector.settings import SYNCED, TRACES
from trainwarden.core.errors import InputError

_SUBFOLDER = "trainwarden-traces"
# Not /opt/ml/checkpoints: many scripts resume from whatever they find there.
_OWN_FOLDER = f"/opt/ml/{_SUBFOLDER}"
_DEFAULT_CHECKPOINT_FOLDER = "/opt/ml/checkpoints"
_TOKEN = re.compile(r"traces/([0-9a-f]{32})\b")


@dataclass(frozen=True)
class Destination:
    variables: dict[str, Text]
    checkpoints: Checkpoints | None
    warning: str | None = None


def destination(draft: Draft, bucket: str) -> Destination:
    earlier = _TOKEN.search(spelled(draft.environment.get(TRACES)))
    token = earlier[1] if earlier else secrets.token_hex(16)
    traces = f"s3://{bucket}/traces/{token}"
    users = None if _is_ours(draft.checkpoints) else draft.checkpoints
    if not draft.is_isolated:
        return Destination({TRACES: traces}, users)
    if users is None:
        # The training policy allows a listing only with the slash after the token.
        return Destination({TRACES: traces, SYNCED: _OWN_FOLDER}, Checkpoints(f"{traces}/", _OWN_FOLDER))
    if not users.s3_uri:
        raise InputError("under network isolation traces travel with the checkpoints: give checkpoint_config an s3_uri")
    subfolder = f"{_SUBFOLDER}/{token}"
    variables = {
        TRACES: _below(draft, users.s3_uri, subfolder),
        SYNCED: _below(draft, users.local_path or _DEFAULT_CHECKPOINT_FOLDER, subfolder),
    }
    warning = (
        f"under network isolation the traces go to {_SUBFOLDER}/ in the job's checkpoint folder. Check that your "
        "resume code does not take a non-empty folder for a checkpoint. The evaluator does not read traces there and "
        "watches the job through CloudWatch; `trainwarden analyze sagemaker://JOB` reads them."
    )
    return Destination(variables, users, warning)


def _is_ours(checkpoints: Checkpoints | None) -> bool:
    return bool(checkpoints and checkpoints.local_path == _OWN_FOLDER and _TOKEN.search(spelled(checkpoints.s3_uri)))


def _below(draft: Draft, folder: Text, name: str) -> Text:
    return draft.joined(folder.rstrip("/") if isinstance(folder, str) else folder, f"/{name}")
