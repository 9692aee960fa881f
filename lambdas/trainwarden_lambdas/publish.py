"""A CloudFormation custom resource that copies a code asset into the bucket. Old versions stay."""

import json
import urllib.request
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
    s3.put_object(Bucket=properties["Bucket"], Key=properties["Key"], Body=body)
