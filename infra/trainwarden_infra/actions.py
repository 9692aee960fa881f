"""act: the only role that may stop a job."""

from collections.abc import Mapping

from aws_cdk import Duration
from aws_cdk import aws_cloudwatch as cloudwatch
from aws_cdk import aws_events as events
from aws_cdk import aws_lambda as lambda_
from constructs import Construct

from trainwarden.core import items
from trainwarden.core.deployment import METRIC_NAMESPACE, TOPIC_VARIABLE, UNDELIVERED_METRIC, DeployedSettings
from trainwarden.core.events import DECISION_EVENT, FINDING_EVENT, SOURCE
from trainwarden.core.policy import TAG
from trainwarden_infra.channels import Channels
from trainwarden_infra.functions import Handler, alarm_when_any
from trainwarden_infra.grants import sagemaker_arn, statement
from trainwarden_infra.storage import Storage


class Actions(Construct):
    def __init__(
        self,
        scope: Construct,
        construct_id: str,
        *,
        settings: DeployedSettings,
        storage: Storage,
        channels: Channels,
        code: lambda_.Code,
        environment: Mapping[str, str],
    ) -> None:
        super().__init__(scope, construct_id)
        topic = channels.topic
        jobs = [sagemaker_arn(self, "training-job", "*")]
        own_metrics = {"StringEquals": {"cloudwatch:namespace": METRIC_NAMESPACE}}
        act = Handler(self, "act", code, {**environment, TOPIC_VARIABLE: topic.topic_arn})
        act.allow(
            [
                *storage.table_access(["GetItem", "BatchGetItem"], [items.ACTIONS, items.NOTICES]),
                statement("ReadJobs", ["sagemaker:DescribeTrainingJob", "sagemaker:ListTags"], jobs),
                statement("CrossCheck", ["cloudwatch:GetMetricData"], ["*"]),
                statement("RaiseAlarm", ["cloudwatch:PutMetricData"], ["*"], own_metrics),
                statement("Notify", ["sns:Publish"], [topic.topic_arn]),
                statement(
                    "FindSubscribers",
                    ["sns:ListSubscriptionsByTopic", "sns:GetSubscriptionAttributes"],
                    [topic.topic_arn],
                ),
                channels.announcing(DECISION_EVENT),
            ]
        )
        # In a dry run not even a bug can stop a job.
        if not settings.dry_run:
            opted_in = {"StringEqualsIgnoreCase": {f"aws:ResourceTag/{TAG}": settings.catalogue.stopping_policies}}
            act.allow([statement("StopOptedInJobs", ["sagemaker:StopTrainingJob"], jobs, opted_in)])
        finding = events.EventPattern(source=[SOURCE], detail_type=[FINDING_EVENT])
        act.invoke_on(
            [
                events.Rule(self, "Finding", event_bus=channels.bus, event_pattern=finding),
                events.Rule(self, "Schedule", schedule=events.Schedule.rate(Duration.minutes(1))),
            ],
            topic,
        )
        undelivered = cloudwatch.Metric(
            namespace=METRIC_NAMESPACE,
            metric_name=UNDELIVERED_METRIC,
            dimensions_map={"Table": storage.table.table_name},
            statistic="Maximum",
            period=Duration.minutes(5),
        )
        description = (
            "trainwarden cannot deliver its messages, and stops no job whose warning is among them. "
            "Check that its topic has a confirmed subscriber."
        )
        alarm_when_any(self, undelivered, description, topic)
