"""Who calls, the policies deployed for them, and the record of what was allowed and refused."""

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from trainwarden_infra.local.account import ACCOUNT, ADMIN, REGION, AwsError, Json, LocalCloudError
from trainwarden_infra.local.iam import AccessControl, Call

_LAMBDA_LOGGING = {
    "Version": "2012-10-17",
    "Statement": [
        {
            "Effect": "Allow",
            "Action": ["logs:CreateLogGroup", "logs:CreateLogStream", "logs:PutLogEvents"],
            "Resource": "*",
        }
    ],
}
# The code and the HTTP status of a refusal, where they are not AccessDeniedException and 400.
_REFUSALS = {
    "s3": ("AccessDenied", 403),
    "sns": ("AuthorizationError", 403),
    "sqs": ("AccessDenied", 403),
    "cloudwatch": ("AccessDenied", 403),
    "cloudformation": ("AccessDenied", 403),
    "ec2": ("UnauthorizedOperation", 403),
    "iam": ("AccessDenied", 403),
    "sts": ("AccessDenied", 403),
    "lambda": ("AccessDeniedException", 403),
}


@dataclass(frozen=True)
class Denial:
    call: Call
    reason: str


class Policies:
    """The deployed policy documents, references resolved. A change to one holds from the next call on."""

    def __init__(self) -> None:
        self.identity: dict[str, list[Json]] = {}  # by role ARN
        self.resource: dict[str, Json] = {}  # by the ARN of a bucket, topic or queue
        self.managed: dict[str, Json] = {
            "arn:aws:iam::aws:policy/service-role/AWSLambdaBasicExecutionRole": _LAMBDA_LOGGING
        }
        self.trust: dict[str, Json] = {}  # by role ARN
        self.not_understood: dict[str, str] = {}  # why a role's calls cannot be judged

    def attach(self, role_arn: str, policy_arn: str) -> None:
        if policy_arn in self.managed:
            self.identity[role_arn].append(self.managed[policy_arn])
        else:
            self.not_understood[role_arn] = f"the local cloud does not know the policy {policy_arn}"

    def role_named(self, name: str) -> str:
        return next(arn for arn in self.identity if arn.rpartition("/")[2] == name)

    def trusts(self, role_arn: str, service_principal: str) -> bool:
        """Whether the service may assume the role. Conditions are not judged."""
        statements = self.trust.get(role_arn, {}).get("Statement", [])
        services = [each.get("Principal", {}).get("Service", []) for each in statements if each["Effect"] == "Allow"]
        return any(service_principal in ([named] if isinstance(named, str) else named) for named in services)


class Access:
    def __init__(self, policies: Policies, resource_tags: Callable[[str], Mapping[str, str]]) -> None:
        self.calls: list[Call] = []
        self.denied: list[Denial] = []
        self._policies = policies
        self.control = AccessControl(
            policies.identity, policies.resource, account=ACCOUNT, region=REGION, resource_tags=resource_tags
        )
        self._callers: dict[str, str] = {}

    def access_key(self, caller: str) -> str:
        key = "ASIA" + hashlib.sha256(caller.encode()).hexdigest()[:16].upper()
        self._callers[key] = caller
        return key

    def caller(self, access_key: str) -> str:
        return self._callers.get(access_key, ADMIN)

    def admit(self, call: Call) -> None:
        """Records a role's call, and refuses it as its service would unless the policies allow it."""
        self.calls.append(call)
        if problem := self._policies.not_understood.get(call.role_arn):
            raise LocalCloudError(f"{call.role_arn}: {problem}")
        if reason := self.control.refusal(call):
            self.denied.append(Denial(call, reason))
            code, status = _REFUSALS.get(call.service, ("AccessDeniedException", 400))
            raise AwsError(code, reason, status)
