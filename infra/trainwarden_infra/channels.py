"""Where trainwarden speaks: a topic for people and a bus for programs."""

from aws_cdk import Aws, Names
from aws_cdk import aws_events as events
from aws_cdk import aws_iam as iam
from aws_cdk import aws_sns as sns
from aws_cdk import aws_sns_subscriptions as subscriptions
from constructs import Construct

from trainwarden.core.events import SOURCE
from trainwarden_infra.grants import statement


class Channels(Construct):
    def __init__(self, scope: Construct, construct_id: str, email: str | None) -> None:
        super().__init__(scope, construct_id)
        self.bus = events.EventBus(self, "Bus", event_bus_name=Names.unique_resource_name(self, max_length=64))
        # Not encrypted at rest: alarms cannot publish under AWS's own key, and a key of ours would cost while idle.
        self.topic = sns.Topic(self, "Topic", display_name="trainwarden", enforce_ssl=True)
        # Enforcing TLS replaces the topic's default policy, which is what let alarms publish.
        self.topic.add_to_resource_policy(
            iam.PolicyStatement(
                sid="Alarms",
                principals=[iam.ServicePrincipal("cloudwatch.amazonaws.com")],
                actions=["sns:Publish"],
                resources=[self.topic.topic_arn],
                conditions={"StringEquals": {"aws:SourceAccount": Aws.ACCOUNT_ID}},
            )
        )
        if email:
            self.topic.add_subscription(subscriptions.EmailSubscription(email))

    def announcing(self, detail_type: str) -> iam.PolicyStatement:
        condition = {"StringEquals": {"events:source": SOURCE, "events:detail-type": detail_type}}
        return statement("Announce", ["events:PutEvents"], [self.bus.event_bus_arn], condition)
