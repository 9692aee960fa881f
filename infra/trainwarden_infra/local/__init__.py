"""The deployed stack on moto, under a virtual clock."""

from trainwarden_infra.local import own_settings
from trainwarden_infra.local.account import ACCOUNT, REGION, AwsError, LocalCloudError
from trainwarden_infra.local.assembly import Assembly, synthesize

# moto opens a boto3 session, and so reads the developer's profile, while it is imported.
with own_settings.replaced_by(own_settings.READ_NOTHING):
    from trainwarden_infra.local.cloud import LocalCloud
    from trainwarden_infra.local.lambdas import LambdaError
    from trainwarden_infra.local.sagemaker.jobs import SageMakerSettings
    from trainwarden_infra.local.sagemaker.processing import ProcessingJob
    from trainwarden_infra.local.sagemaker.training import Plan, TrainingJob
    from trainwarden_infra.local.sns import Message

__all__ = [
    "ACCOUNT",
    "REGION",
    "Assembly",
    "AwsError",
    "LambdaError",
    "LocalCloud",
    "LocalCloudError",
    "Message",
    "Plan",
    "ProcessingJob",
    "SageMakerSettings",
    "TrainingJob",
    "synthesize",
]
