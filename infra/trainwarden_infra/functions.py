"""A Lambda function with a role of its own, a log group, and, when events invoke it, a failure queue and an alarm."""

from collections.abc import Iterable, Mapping

from aws_cdk import Duration, RemovalPolicy
from aws_cdk import aws_cloudwatch as cloudwatch
from aws_cdk import aws_cloudwatch_actions as cloudwatch_actions
from aws_cdk import aws_events as events
from aws_cdk import aws_events_targets as targets
from aws_cdk import aws_iam as iam
from aws_cdk import aws_lambda as lambda_
from aws_cdk import aws_lambda_destinations as destinations
from aws_cdk import aws_logs as logs
from aws_cdk import aws_sns as sns
from aws_cdk import aws_sqs as sqs
from constructs import Construct

from trainwarden_infra.grants import acknowledge, statement


class Handler(Construct):
    """Runs `trainwarden_lambdas.NAME.handler`. No concurrency is reserved: that fails in a new account."""

    def __init__(self, scope: Construct, name: str, code: lambda_.Code, environment: Mapping[str, str]) -> None:
        super().__init__(scope, name.title())
        self._name = name
        self.role = iam.Role(self, "Role", assumed_by=iam.ServicePrincipal("lambda.amazonaws.com"))
        log_group = logs.LogGroup(
            self, "Logs", retention=logs.RetentionDays.THREE_MONTHS, removal_policy=RemovalPolicy.DESTROY
        )
        self.allow([statement("WriteLogs", ["logs:CreateLogStream", "logs:PutLogEvents"], [log_group.log_group_arn])])
        self.function = lambda_.Function(
            self,
            "Function",
            description=f"trainwarden {name}",
            runtime=lambda_.Runtime.PYTHON_3_12,
            handler=f"trainwarden_lambdas.{name}.handler",
            code=code,
            role=self.role,
            log_group=log_group,
            environment=environment,
            memory_size=512,
            timeout=Duration.minutes(4),
        )
        acknowledge(self.function, "AwsSolutions-L1", "It is the evaluator's Python version, on which the tests run.")

    def allow(self, statements: Iterable[iam.PolicyStatement]) -> None:
        for each in statements:
            self.role.add_to_principal_policy(each)

    def invoke_on(self, rules: Iterable[events.Rule], topic: sns.ITopic) -> None:
        for rule in rules:
            rule.add_target(targets.LambdaFunction(self.function))
        failures = sqs.Queue(
            self,
            "Failures",
            encryption=sqs.QueueEncryption.SQS_MANAGED,
            enforce_ssl=True,
            retention_period=Duration.days(14),
        )
        acknowledge(failures, "AwsSolutions-SQS3", "This queue is itself where failed events end.")
        # An old event is worth nothing: the next scheduled run does the same work.
        self.function.configure_async_invoke(
            on_failure=destinations.SqsDestination(failures), max_event_age=Duration.minutes(30)
        )
        alarm_when_any(
            self,
            failures.metric_number_of_messages_sent(period=Duration.minutes(5)),
            f"trainwarden's {self._name} function failed three times on one event. Its failure queue holds the error.",
            topic,
        )


def alarm_when_any(scope: Construct, metric: cloudwatch.Metric, description: str, topic: sns.ITopic) -> None:
    alarm = metric.create_alarm(
        scope,
        "Alarm",
        alarm_description=description,
        threshold=1,
        evaluation_periods=1,
        treat_missing_data=cloudwatch.TreatMissingData.NOT_BREACHING,
    )
    alarm.add_alarm_action(cloudwatch_actions.SnsAction(topic))
