"""How each type of CloudFormation resource comes to be. A type that is not named here fails the deployment."""

import hashlib
import json
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from trainwarden_infra.local.access import Policies
from trainwarden_infra.local.account import ACCOUNT, REGION, Json, LocalCloudError, arn_of
from trainwarden_infra.local.gateway import Gateway
from trainwarden_infra.local.isolation import Connections
from trainwarden_infra.local.lambdas import Function, Lambdas
from trainwarden_infra.local.sandbox import unpack

# Accepted, and without effect: no alarm is evaluated, and logs are kept with each invocation.
INERT = {"AWS::CDK::Metadata", "AWS::CloudWatch::Alarm", "AWS::CloudWatch::Dashboard", "AWS::Logs::LogGroup"}

_MAX_ENVIRONMENT_BYTES = 4096


@dataclass(frozen=True)
class Declared:
    type: str
    logical_id: str
    properties: Json
    stack_name: str
    stack_id: str

    def name(self, property_name: str, limit: int = 64) -> str:
        """The given name, or one like those that CloudFormation makes up."""
        stem = f"{self.stack_name}-{self.logical_id}"
        suffix = hashlib.sha256(stem.encode()).hexdigest()[:12].upper()
        return str(self.properties.get(property_name) or f"{stem[: limit - 13]}-{suffix}")

    def pick(self, *names: str) -> Json:
        return {name: self.properties[name] for name in names if name in self.properties}


@dataclass
class Created:
    """A resource, under the names that moto's CloudFormation reads."""

    physical_resource_id: str
    attributes: Json = field(default_factory=dict)
    logical_resource_id: str = ""
    cf_resource_type: str = ""

    def get_cfn_attribute(self, name: str) -> Any:
        if name not in self.attributes:
            raise LocalCloudError(f"{self.logical_resource_id} ({self.cf_resource_type}) has no attribute {name}")
        return self.attributes[name]

    def is_created(self) -> bool:
        return True


class Resources:
    def __init__(
        self, connections: Connections, gateway: Gateway, policies: Policies, lambdas: Lambdas, cache: Path
    ) -> None:
        self._connections = connections
        self._client = connections.client
        self._gateway = gateway
        self._policies = policies
        self._lambdas = lambdas
        self._cache = cache
        self._creators: dict[str, Callable[[Declared], Created | None]] = {
            "AWS::DynamoDB::Table": self._table,
            "AWS::ECR::Repository": self._repository,
            "AWS::Events::EventBus": self._bus,
            "AWS::Events::Rule": self._rule,
            "AWS::IAM::ManagedPolicy": self._managed_policy,
            "AWS::IAM::Policy": self._inline_policy,
            "AWS::IAM::Role": self._role,
            "AWS::Lambda::EventInvokeConfig": self._invoke_config,
            "AWS::Lambda::Function": self._function,
            "AWS::Lambda::Permission": self._permission,
            "AWS::S3::Bucket": self._bucket,
            "AWS::S3::BucketPolicy": self._bucket_policy,
            "AWS::SNS::Subscription": self._subscription,
            "AWS::SNS::Topic": self._topic,
            "AWS::SNS::TopicPolicy": self._topic_policy,
            "AWS::SQS::Queue": self._queue,
            "AWS::SQS::QueuePolicy": self._queue_policy,
            "AWS::SSM::Parameter": self._parameter,
        }

    def create(self, declared: Declared) -> Created:
        if declared.type in INERT:
            return _inert(declared)
        if declared.type.startswith("Custom::") or declared.type == "AWS::CloudFormation::CustomResource":
            return self._custom(declared)
        if declared.type not in self._creators:
            raise LocalCloudError(f"{declared.logical_id}: the local cloud cannot create an {declared.type}")
        return self._creators[declared.type](declared) or Created(declared.name(""))

    def _bucket(self, declared: Declared) -> Created:
        name = declared.name("BucketName", 63).lower()
        self._client("s3").create_bucket(Bucket=name)
        if versioning := declared.properties.get("VersioningConfiguration"):
            self._client("s3").put_bucket_versioning(Bucket=name, VersioningConfiguration=versioning)
        return Created(name, {"Arn": f"arn:aws:s3:::{name}", "RegionalDomainName": f"{name}.s3.{REGION}.amazonaws.com"})

    def _bucket_policy(self, declared: Declared) -> None:
        self._policies.resource[f"arn:aws:s3:::{declared.properties['Bucket']}"] = declared.properties["PolicyDocument"]

    def _table(self, declared: Declared) -> Created:
        name = declared.name("TableName", 255)
        schema = declared.pick("KeySchema", "AttributeDefinitions", "GlobalSecondaryIndexes", "LocalSecondaryIndexes")
        billing = declared.pick("BillingMode", "ProvisionedThroughput")
        self._client("dynamodb").create_table(TableName=name, **schema, **billing)
        if declared.pick("TimeToLiveSpecification"):
            self._client("dynamodb").update_time_to_live(TableName=name, **declared.pick("TimeToLiveSpecification"))
        return Created(name, {"Arn": arn_of("dynamodb", f"table/{name}")})

    def _repository(self, declared: Declared) -> Created:
        name = declared.name("RepositoryName", 256).lower()
        repository = self._client("ecr").create_repository(repositoryName=name)["repository"]
        return Created(name, {"Arn": repository["repositoryArn"]})

    def _parameter(self, declared: Declared) -> Created:
        name = declared.name("Name")
        self._client("ssm").put_parameter(Name=name, **declared.pick("Type", "Value"))
        return Created(name, declared.pick("Type", "Value"))

    def _bus(self, declared: Declared) -> Created:
        name = declared.properties["Name"]
        return Created(name, {"Name": name, "Arn": self._client("events").create_event_bus(Name=name)["EventBusArn"]})

    def _rule(self, declared: Declared) -> Created:
        name = declared.name("Name")
        bus = declared.pick("EventBusName")
        trigger = _as_text(declared.pick("EventPattern", "ScheduleExpression", "State"))
        arn = self._client("events").put_rule(Name=name, **bus, **trigger)["RuleArn"]
        if targets := declared.properties.get("Targets"):
            self._client("events").put_targets(Rule=name, Targets=targets, **bus)
        return Created(name, {"Arn": arn})

    def _topic(self, declared: Declared) -> Created:
        name = declared.name("TopicName", 256)
        arn = self._client("sns").create_topic(Name=name, Attributes=declared.pick("DisplayName"))["TopicArn"]
        for subscription in declared.properties.get("Subscription", []):
            self._client("sns").subscribe(TopicArn=arn, **subscription)
        return Created(arn, {"TopicArn": arn, "TopicName": name})

    def _topic_policy(self, declared: Declared) -> None:
        for arn in declared.properties["Topics"]:
            self._policies.resource[arn] = declared.properties["PolicyDocument"]

    def _subscription(self, declared: Declared) -> Created:
        subscribed = self._client("sns").subscribe(
            **declared.pick("TopicArn", "Protocol", "Endpoint"),
            Attributes=_as_text(declared.pick("FilterPolicy", "FilterPolicyScope", "RawMessageDelivery")),
            ReturnSubscriptionArn=True,
        )
        return Created(subscribed["SubscriptionArn"])

    def _queue(self, declared: Declared) -> Created:
        name = declared.name("QueueName", 80)
        url = self._client("sqs").create_queue(QueueName=name)["QueueUrl"]
        return Created(url, {"Arn": arn_of("sqs", name), "QueueName": name, "QueueUrl": url})

    def _queue_policy(self, declared: Declared) -> None:
        for url in declared.properties["Queues"]:
            self._policies.resource[arn_of("sqs", url.rpartition("/")[2])] = declared.properties["PolicyDocument"]

    def _role(self, declared: Declared) -> Created:
        name, properties = declared.name("RoleName"), declared.properties
        arn = f"arn:aws:iam::{ACCOUNT}:role{properties.get('Path', '/')}{name}"
        self._policies.trust[arn] = properties["AssumeRolePolicyDocument"]
        self._policies.identity[arn] = [policy["PolicyDocument"] for policy in properties.get("Policies", [])]
        for policy_arn in properties.get("ManagedPolicyArns", []):
            self._policies.attach(arn, policy_arn)
        if "PermissionsBoundary" in properties:
            self._policies.not_understood[arn] = "the local cloud does not judge permissions boundaries"
        return Created(name, {"Arn": arn})

    def _inline_policy(self, declared: Declared) -> None:
        for name in declared.properties.get("Roles", []):
            self._policies.identity[self._policies.role_named(name)].append(declared.properties["PolicyDocument"])

    def _managed_policy(self, declared: Declared) -> Created:
        path = declared.properties.get("Path", "/")
        arn = f"arn:aws:iam::{ACCOUNT}:policy{path}{declared.name('ManagedPolicyName', 128)}"
        self._policies.managed[arn] = declared.properties["PolicyDocument"]
        self._inline_policy(declared)
        return Created(arn, {"PolicyArn": arn})

    def _function(self, declared: Declared) -> Created:
        properties = declared.properties
        code, environment = properties["Code"], properties.get("Environment", {}).get("Variables", {})
        if "S3Bucket" not in code or properties.get("Layers") or not properties["Runtime"].startswith("python"):
            raise LocalCloudError(f"{declared.logical_id}: the local cloud runs only Python zips, without layers")
        if len(json.dumps(environment, separators=(",", ":"))) > _MAX_ENVIRONMENT_BYTES:
            raise LocalCloudError(f"{declared.logical_id}: the environment variables exceed Lambda's 4 KB limit")
        if not self._policies.trusts(properties["Role"], "lambda.amazonaws.com"):
            raise LocalCloudError(f"{declared.logical_id}: the function's role cannot be assumed by Lambda")
        archive = self._client("s3").get_object(Bucket=code["S3Bucket"], Key=code["S3Key"])["Body"].read()
        function = Function(
            name=declared.name("FunctionName"),
            logical_id=declared.logical_id,
            handler=properties["Handler"],
            role_arn=properties["Role"],
            code=unpack(archive, self._cache),
            environment=_as_text(environment),
            timeout_s=properties.get("Timeout", 3),
            memory_mb=properties.get("MemorySize", 128),
        )
        self._lambdas.functions[function.name] = function
        return Created(function.name, {"Arn": function.arn})

    def _permission(self, declared: Declared) -> None:
        self._lambdas.find(declared.properties["FunctionName"]).permissions.append(declared.properties)

    def _invoke_config(self, declared: Declared) -> None:
        function = self._lambdas.find(declared.properties["FunctionName"])
        function.retries = declared.properties.get("MaximumRetryAttempts", function.retries)
        function.on_failure = declared.properties.get("DestinationConfig", {}).get("OnFailure", {}).get("Destination")

    def _custom(self, declared: Declared) -> Created:
        request_id, responses = str(uuid.uuid4()), list[bytes]()
        mailbox = f"/custom-resource-responses/{request_id}"
        self._gateway.mailboxes[mailbox] = responses.append
        identity = {"StackId": declared.stack_id, "RequestId": request_id, "LogicalResourceId": declared.logical_id}
        event = identity | {
            "RequestType": "Create",
            "ServiceToken": declared.properties["ServiceToken"],
            "ResponseURL": self._connections.endpoint + mailbox,
            "ResourceType": declared.type,
            "ResourceProperties": _scalars_as_text(declared.properties),
        }
        [invocation] = self._lambdas.invoke(self._lambdas.find(declared.properties["ServiceToken"]), event)
        self._gateway.raise_failure()
        response = json.loads(responses[0]) if responses else {}
        names_itself = identity.items() <= response.items() and response.get("PhysicalResourceId")
        if response.get("Status") != "SUCCESS" or not names_itself:
            problem = f"responded {response}" if response else f"sent no response, and ended with {invocation.result}"
            raise LocalCloudError(f"{declared.logical_id}: its function {problem}\n{invocation.log}")
        return Created(response["PhysicalResourceId"], response.get("Data", {}))


def _inert(declared: Declared) -> Created:
    if declared.type == "AWS::Logs::LogGroup":
        name = declared.name("LogGroupName")
        return Created(name, {"Arn": arn_of("logs", f"log-group:{name}:*")})
    name = declared.name("AlarmName")
    return Created(name, {"Arn": arn_of("cloudwatch", f"alarm:{name}")})


def _as_text(values: Json) -> dict[str, str]:
    return {name: value if isinstance(value, str) else json.dumps(value) for name, value in values.items()}


def _scalars_as_text(value: Any) -> Any:
    """CloudFormation hands numbers and booleans to a custom resource as strings."""
    if isinstance(value, dict):
        return {name: _scalars_as_text(item) for name, item in value.items()}
    if isinstance(value, list):
        return [_scalars_as_text(item) for item in value]
    return value if isinstance(value, str) else json.dumps(value)
