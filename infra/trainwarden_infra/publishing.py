"""Copies assets to code/HASH/, where they stay: the CDK's own bucket may be cleaned under a running job."""

from pathlib import Path

from aws_cdk import CustomResource
from aws_cdk import aws_lambda as lambda_
from aws_cdk import aws_s3_assets as assets
from constructs import Construct

from trainwarden_infra.functions import Handler
from trainwarden_infra.grants import statement
from trainwarden_infra.storage import CODE, Storage


class Publisher(Construct):
    def __init__(self, scope: Construct, construct_id: str, *, storage: Storage, code: lambda_.Code) -> None:
        super().__init__(scope, construct_id)
        self._bucket = storage.bucket
        self._handler = Handler(self, "publish", code, {})
        self._handler.allow([statement("WriteCode", ["s3:PutObject"], [storage.objects(CODE)])])
        self.role = self._handler.role

    def publish(self, scope: Construct, construct_id: str, archive: Path, name: str) -> str:
        """Returns the URI of code/HASH/NAME. A name that ends in a slash gets the archive's files, unpacked."""
        asset = assets.Asset(scope, construct_id, path=str(archive))
        key = f"{CODE}{asset.asset_hash[:32]}/{name}"
        source = asset.bucket.arn_for_objects(asset.s3_object_key)
        self._handler.allow([statement(f"Read{construct_id}", ["s3:GetObject"], [source])])
        published = CustomResource(
            asset,
            "Published",
            service_token=self._handler.function.function_arn,
            resource_type="Custom::TrainwardenCode",
            properties={
                "SourceBucket": asset.s3_bucket_name,
                "SourceKey": asset.s3_object_key,
                "Bucket": self._bucket.bucket_name,
                "Key": key,
            },
        )
        if self._bucket.policy:
            # It names the one role that may write here, which a deploy may have replaced.
            published.node.add_dependency(self._bucket.policy)
        return self._bucket.s3_url_for_object(key)
