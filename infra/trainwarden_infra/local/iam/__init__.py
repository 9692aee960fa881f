"""Decides offline whether IAM would allow a role's call, and raises on whatever it does not understand."""

from trainwarden_infra.local.iam.access import AccessControl, Grant
from trainwarden_infra.local.iam.request import Call, UnsupportedPolicyError

__all__ = ["AccessControl", "Call", "Grant", "UnsupportedPolicyError"]
