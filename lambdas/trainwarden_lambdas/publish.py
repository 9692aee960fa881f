"""A CloudFormation custom resource that copies a code asset into the bucket, or unpacks it there. Old versions stay."""

import io
import json
import urllib.request
import zipfile
from typing import Any

from trainwarden.core.aws import Clients, error_line


def handler(event: dict[str, Any], context: object) -> None:
    answer = {key: event[key] for key in ("StackId", "RequestId", "LogicalResourceId")}
    answer |= {"PhysicalResourceId": event.get("PhysicalResourceId", "trainwarden-code"), "Status": "SUCCESS"}
    try:
        if event["RequestType"] != "Delete":
            _copy(event["ResourceProperties"])
    except Exception as error:
        # With no answer, CloudFormation would wait an hour.
        answer |= {"Status": "FAILED", "Reason": error_line(error)}
    # The URL is signed for an empty content type.
    request = urllib.request.Request(
        event["ResponseURL"], json.dumps(answer).encode(), {"Content-Type": ""}, method="PUT"
    )
    urllib.request.urlopen(request, timeout=30).close()


def _copy(properties: dict[str, str]) -> None:
    s3 = Clients().s3
    body = s3.get_object(Bucket=properties["SourceBucket"], Key=properties["SourceKey"])["Body"].read()
    key = properties["Key"]
    for name, content in (_unpacked(body) if key.endswith("/") else {"": body}).items():
        s3.put_object(Bucket=properties["Bucket"], Key=key + name, Body=content)


def _unpacked(body: bytes) -> dict[str, bytes]:
    with zipfile.ZipFile(io.BytesIO(body)) as archive:
        return {entry.filename: archive.read(entry) for entry in archive.infolist() if not entry.is_dir()}
