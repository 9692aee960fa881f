"""Zip archives whose bytes depend only on their files, so that an unchanged deployment changes nothing."""

from __future__ import annotations

import io
import zipfile
from collections.abc import Mapping
from pathlib import PurePosixPath


def zipped(files: Mapping[str, bytes]) -> bytes:
    folders = {f"{parent}/": b"" for name in files for parent in PurePosixPath(name).parents if parent.name}
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as target:
        for name, body in sorted({**folders, **files}.items()):
            entry = zipfile.ZipInfo(name)
            entry.create_system = 3
            entry.external_attr = (0o40755 if name in folders else 0o100644) << 16
            target.writestr(entry, body, zipfile.ZIP_STORED if name in folders else zipfile.ZIP_DEFLATED)
    return archive.getvalue()
