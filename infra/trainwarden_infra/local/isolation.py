"""Clients and process environments that reach the local cloud and nothing of the developer's own."""

import functools
import os
import shutil
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import boto3
import botocore.config
import botocore.session

from trainwarden.core.clock import CLOCK_VARIABLE
from trainwarden_infra.local import child_clock, own_settings
from trainwarden_infra.local.access import Access
from trainwarden_infra.local.account import ADMIN, PATIENCE_S, REGION

_SECRET = "local"
_DEVELOPERS_OWN = ("AWS_", "AMAZON_", "BOTO_", "CDK_", "TRAINWARDEN_")
_CLIENT_CONFIG = botocore.config.Config(
    proxies={}, retries={"mode": "standard", "total_max_attempts": 1}, read_timeout=2 * PATIENCE_S
)
# A session is not thread-safe while it makes a client.
_SESSION_LOCK = threading.Lock()


@functools.cache
def session() -> Any:
    """Shared by all clouds, because loading service models is slow."""
    return botocore.session.Session()


@functools.cache
def _boto3_session() -> Any:
    return boto3.Session(botocore_session=session())


class Connections:
    def __init__(
        self, endpoint: str, access: Access, folder: Path, time_file: Path, raise_failure: Callable[[], None]
    ) -> None:
        self.endpoint = endpoint
        self._access = access
        self._time_file = time_file
        self._raise_failure = raise_failure
        self._clients: dict[tuple[str, str], Any] = {}
        self._home = folder / "home"
        self._home.mkdir()
        self._clock_folder = folder / "clock"
        self._clock_folder.mkdir()
        shutil.copy(child_clock.__file__, self._clock_folder / f"{child_clock.MODULE}.py")

    def client(self, service: str, caller: str = ADMIN) -> Any:
        with _SESSION_LOCK:
            if (service, caller) not in self._clients:
                client = _boto3_session().client(
                    service,
                    region_name=REGION,
                    endpoint_url=self.endpoint,
                    aws_access_key_id=self._access.access_key(caller),
                    aws_secret_access_key=_SECRET,
                    config=_CLIENT_CONFIG,
                )
                client.meta.events.register("after-call", self._raise_failure_of_cloud)
                self._clients[service, caller] = client
            return self._clients[service, caller]

    def bare_environment(self, caller: str | None, *python_path: str) -> dict[str, str]:
        """For a process in the cloud, which inherits nothing. With no caller it has no credentials or endpoint."""
        return {"PATH": os.defpath, "LANG": "C.UTF-8", "TZ": "UTC", "PYTHONNOUSERSITE": "1"} | self._settings(
            caller, *python_path
        )

    def developers_environment(self) -> dict[str, str]:
        """For a tool that the developer runs: their environment, less all that leads to their account."""
        kept = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(_DEVELOPERS_OWN) and not name.lower().endswith("_proxy")
        }
        return kept | self._settings(ADMIN, kept.get("PYTHONPATH", ""))

    def in_this_process(self) -> AbstractContextManager[None]:
        """Points this process's own AWS settings at the cloud: moto reads them, and so would a stray boto3 client."""
        return own_settings.replaced_by(self._aws_settings(ADMIN))

    def close(self) -> None:
        for client in self._clients.values():
            client.close()

    def _settings(self, caller: str | None, *python_path: str) -> dict[str, str]:
        return self._aws_settings(caller) | {
            "HOME": str(self._home),
            "PYTHONPATH": os.pathsep.join([*filter(None, python_path), str(self._clock_folder)]),
            CLOCK_VARIABLE: f"{child_clock.MODULE}:clock",
            child_clock.TIME_FILE_VARIABLE: str(self._time_file),
        }

    def _aws_settings(self, caller: str | None) -> dict[str, str]:
        offline = {"AWS_REGION": REGION, "AWS_DEFAULT_REGION": REGION, **own_settings.READ_NOTHING}
        if caller is None:
            return offline
        return offline | {
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_ACCESS_KEY_ID": self._access.access_key(caller),
            "AWS_SECRET_ACCESS_KEY": _SECRET,
            "no_proxy": "*",  # macOS otherwise applies the system's proxy
        }

    def _raise_failure_of_cloud(self, parsed: dict[str, Any], **_: object) -> None:
        if parsed.get("Error", {}).get("Code") == "LocalCloudError":
            self._raise_failure()
