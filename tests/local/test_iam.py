"""The offline IAM evaluator: what each call needs, how statements combine, and what it refuses to guess."""

import pytest

from trainwarden_infra.local.iam import AccessControl, Call, Grant, UnsupportedPolicyError

ACCOUNT = "123456789012"
ROOT = f"arn:aws:iam::{ACCOUNT}:root"
ROLE = f"arn:aws:iam::{ACCOUNT}:role/act"
OTHER_ROLE = f"arn:aws:iam::{ACCOUNT}:role/evaluator"
BUCKET = "arn:aws:s3:::b"


def arn(service, resource):
    return f"arn:aws:{service}:us-east-1:{ACCOUNT}:{resource}"


TABLE, TOPIC, GROUP = arn("dynamodb", "table/t"), arn("sns", "alerts"), arn("logs", "log-group:/g")
JOB, PROCESSING = arn("sagemaker", "training-job/j"), arn("sagemaker", "processing-job/p")


def call(action, **params):
    return Call(ROLE, *action.split(":"), params)


def allow(action="*", resource="*", **elements):
    return {"Effect": "Allow", "Action": action, "Resource": resource, **elements}


def deny(action="*", resource="*", **elements):
    return {**allow(action, resource, **elements), "Effect": "Deny"}


def when(operator, key, values):
    return {"Condition": {operator: {key: values}}}


def policy(statements):
    return {"Version": "2012-10-17", "Statement": list(statements)}


def control(*statements, on_resources=None, tags=None):
    return AccessControl(
        {ROLE: [policy(statements)]},
        {resource: policy(own) for resource, own in (on_resources or {}).items()},
        account=ACCOUNT,
        region="us-east-1",
        resource_tags=lambda resource: (tags or {}).get(resource, {}),
    )


def allowed(request, *statements, **options):
    return control(*statements, **options).refusal(request) is None


def key(pk):
    return {"pk": {"S": pk}, "sk": {"S": "other"}}


def step(kind, pk):
    return {kind: {"TableName": "t", "Item" if kind == "Put" else "Key": key(pk)}}


def query(expression, **params):
    values = {":a": {"S": "job#1"}, ":b": {"S": "pause"}}
    names = {"#p": "pk"}
    params |= {"ExpressionAttributeValues": values, "ExpressionAttributeNames": names}
    return call("dynamodb:Query", TableName="t", KeyConditionExpression=expression, **params)


def add_tags(*keys):
    return call("sagemaker:AddTags", ResourceArn=JOB, Tags=[{"Key": name, "Value": "v"} for name in keys])


def list_objects(**params):
    return call("s3:ListObjectsV2", Bucket="b", **params)


def put_events(*sources):
    return call("events:PutEvents", Entries=[{"Source": source, "DetailType": "Finding"} for source in sources])


READ = call("s3:GetObject", Bucket="b", Key="k")
SCAN = call("dynamodb:Scan", TableName="t")
STOP = call("sagemaker:StopTrainingJob", TrainingJobName="j")
LAUNCH = call(
    "sagemaker:CreateProcessingJob",
    ProcessingJobName="p",
    RoleArn=OTHER_ROLE,
    ProcessingResources={"ClusterConfig": {"InstanceType": "ml.t3.medium"}},
    Tags=[{"Key": "team", "Value": "ml"}],
)
OBJECT = {"Bucket": "b", "Key": "k"}
GET, PUT = ("s3:GetObject", f"{BUCKET}/k"), ("s3:PutObject", f"{BUCKET}/k")

NEEDS = [
    (call("s3:HeadObject", **OBJECT), [GET]),
    (call("s3:GetObject", **OBJECT, VersionId="1"), [("s3:GetObjectVersion", f"{BUCKET}/k")]),
    (call("s3:PutObject", **OBJECT, IfNoneMatch="*"), [PUT]),
    (call("s3:PutObject", **OBJECT, IfMatch="etag"), [PUT, GET]),
    (call("s3:UploadPart", **OBJECT), [PUT]),
    (call("s3:CopyObject", **OBJECT, CopySource="/c/a%20b"), [("s3:GetObject", "arn:aws:s3:::c/a b"), PUT]),
    (call("s3:CopyObject", **OBJECT, CopySource=OBJECT), [GET, PUT]),
    (call("s3:HeadBucket", Bucket="b"), [("s3:ListBucket", BUCKET)]),
    (query("pk = :a", IndexName="due"), [("dynamodb:Query", f"{TABLE}/index/due")]),
    (call("dynamodb:BatchGetItem", RequestItems={"t": {"Keys": [key("a")]}}), [("dynamodb:BatchGetItem", TABLE)]),
    (call("dynamodb:TransactGetItems", TransactItems=[step("Get", "a")]), [("dynamodb:GetItem", TABLE)]),
    (
        call("dynamodb:TransactWriteItems", TransactItems=[step("Put", "a"), step("ConditionCheck", "b")]),
        [("dynamodb:PutItem", TABLE), ("dynamodb:ConditionCheckItem", TABLE)],
    ),
    (STOP, [("sagemaker:StopTrainingJob", JOB)]),
    (
        call("sagemaker:DescribeTrainingJob", TrainingJobName="J"),
        [("sagemaker:DescribeTrainingJob", arn("sagemaker", "training-job/J")), ("sagemaker:DescribeTrainingJob", JOB)],
    ),
    (
        LAUNCH,
        [
            ("sagemaker:CreateProcessingJob", PROCESSING),
            ("iam:PassRole", OTHER_ROLE),
            ("sagemaker:AddTags", PROCESSING),
        ],
    ),
    (call("sagemaker:Search", Resource="TrainingJob"), [("sagemaker:Search", "*")]),
    (call("cloudwatch:GetMetricData"), [("cloudwatch:GetMetricData", "*")]),
    (call("logs:FilterLogEvents", logGroupName="/g"), [("logs:FilterLogEvents", f"{GROUP}:log-stream:")]),
    (call("logs:GetLogEvents", logGroupName="/g", logStreamName="s"), [("logs:GetLogEvents", f"{GROUP}:log-stream:s")]),
    (
        call("events:PutEvents", Entries=[{"EventBusName": "own"}, {}]),
        [("events:PutEvents", arn("events", f"event-bus/{name}")) for name in ("own", "default")],
    ),
    (call("sns:ListSubscriptionsByTopic", TopicArn=TOPIC), [("sns:ListSubscriptionsByTopic", TOPIC)]),
    (call("sns:GetSubscriptionAttributes", SubscriptionArn=f"{TOPIC}:1"), [("sns:GetSubscriptionAttributes", TOPIC)]),
    (call("sqs:SendMessage", QueueUrl=f"https://sqs.invalid/{ACCOUNT}/q"), [("sqs:SendMessage", arn("sqs", "q"))]),
    (call("sts:GetCallerIdentity"), []),
]


@pytest.mark.parametrize(("made", "needs"), NEEDS, ids=[made.operation for made, _ in NEEDS])
def test_a_call_needs_exactly_these_permissions(made, needs):
    access = control(*(allow(*need) for need in needs))
    assert access.refusal(made) is None
    assert access.unused_grants() == []
    statements = access.identity_policies[ROLE][0]["Statement"]
    for index, (action, resource) in enumerate(needs):
        removed = statements.pop(index)
        assert f"{action} on resource: {resource} because no" in access.refusal(made)
        statements.insert(index, removed)


@pytest.mark.parametrize(
    ("made", "statement", "expected"),
    [
        (READ, allow("S3:get*", f"{BUCKET}/?"), True),
        (READ, allow("s3:Get", "*"), False),
        (READ, allow("*", f"{BUCKET}/K"), False),
        (READ, allow("*", f"{BUCKET}/[k]"), False),
        (READ, allow("*", BUCKET), False),
        (READ, {"Effect": "Allow", "NotAction": "s3:Put*", "NotResource": f"{BUCKET}/x"}, True),
        (READ, {"Effect": "Allow", "NotAction": "s3:Get*", "Resource": "*"}, False),
        (READ, {"Effect": "Allow", "Action": "*", "NotResource": f"{BUCKET}/*"}, False),
        (call("sagemaker:ListTrainingJobs"), allow("*", "arn:*:*:*:*:*"), False),
        (query("pk = :a", IndexName="due"), allow("*", TABLE), False),
    ],
)
def test_actions_and_resources(made, statement, expected):
    assert allowed(made, statement) is expected


@pytest.mark.parametrize(
    ("own", "on_bucket", "expected"),
    [
        ([allow(), deny("s3:GetObject")], [allow(Principal="*")], False),
        ([], [allow(Principal={"AWS": ROLE})], True),
        ([], [allow(Principal={"AWS": "*"})], True),
        ([], [allow(Principal={"AWS": OTHER_ROLE})], False),
        ([], [allow(Principal={"AWS": ROOT})], False),
        ([], [allow(Principal={"Service": "sagemaker.amazonaws.com"})], False),
        ([allow()], [deny(Principal={"AWS": ROOT})], False),
        ([allow()], [deny(Principal={"AWS": ACCOUNT})], False),
        ([allow()], [deny(Principal={"AWS": OTHER_ROLE})], True),
        ([allow()], [deny(Principal="*", **when("ArnNotEquals", "aws:PrincipalArn", OTHER_ROLE))], False),
        ([allow()], [deny(Principal="*", **when("ArnNotEquals", "aws:PrincipalArn", [OTHER_ROLE, ROLE]))], True),
    ],
)
def test_identity_and_resource_policies_combine(own, on_bucket, expected):
    assert allowed(READ, *own, on_resources={BUCKET: on_bucket}) is expected


def test_a_tables_policy_covers_its_indexes():
    access = control(allow(), on_resources={TABLE: [deny(Principal="*", Sid="Closed")]})
    reason = access.refusal(query("pk = :a", IndexName="due"))
    assert reason.endswith("explicit deny in a resource-based policy (statement Closed)")


BATCH = call(
    "dynamodb:BatchWriteItem",
    RequestItems={"t": [{"PutRequest": {"Item": key("job#1")}}, {"DeleteRequest": {"Key": key("pause")}}]},
)
TRANSACTION = call("dynamodb:TransactWriteItems", TransactItems=[step("Put", "job#1"), step("Update", "pause")])
ONLY_JOBS = ("ForAllValues:StringLike", "dynamodb:LeadingKeys", "job#*")


@pytest.mark.parametrize(
    ("made", "condition", "expected"),
    [
        (READ, ("Bool", "AWS:securetransport", True), True),
        (READ, ("Bool", "aws:SecureTransport", "false"), False),
        (READ, ("NumericLessThan", "s3:TlsVersion", 1.2), False),
        (READ, ("NumericGreaterThanEquals", "s3:TlsVersion", "1.2"), True),
        (READ, ("StringEquals", "aws:PrincipalAccount", ACCOUNT), True),
        (READ, ("ArnLike", "aws:PrincipalArn", "arn:aws:iam::*:role/a*"), True),
        (READ, ("ArnLike", "aws:SourceArn", "*"), False),
        (READ, ("StringNotEquals", "aws:SourceAccount", ACCOUNT), True),
        (READ, ("StringLikeIfExists", "s3:prefix", "x"), True),
        (list_objects(Prefix="traces/a"), ("StringLike", "s3:prefix", "traces/*"), True),
        (list_objects(Prefix="traces/a"), ("StringEquals", "s3:prefix", "traces/*"), False),
        (list_objects(Prefix="state/"), ("StringLikeIfExists", "s3:prefix", "traces/*"), False),
        (list_objects(Prefix="state/"), ("Null", "s3:prefix", "false"), True),
        (list_objects(), ("Null", "s3:prefix", "false"), False),
        (list_objects(), ("StringLike", "s3:prefix", "*"), False),
        (add_tags(), ("ForAllValues:StringEquals", "aws:TagKeys", "a"), True),
        (add_tags(), ("ForAnyValue:StringNotEquals", "aws:TagKeys", "a"), False),
        (add_tags("a", "b"), ("ForAllValues:StringEquals", "aws:TagKeys", "a"), False),
        (add_tags("a", "b"), ("ForAnyValue:StringEquals", "aws:TagKeys", "a"), True),
        (add_tags("a", "b"), ("ForAnyValue:StringNotEquals", "aws:TagKeys", "a"), True),
        (add_tags("a", "b"), ("ForAllValues:StringNotEquals", "aws:TagKeys", "a"), False),
        (add_tags("A"), ("ForAllValues:StringNotEquals", "aws:TagKeys", "a"), True),
        (add_tags("A"), ("ForAllValues:StringNotEqualsIgnoreCase", "aws:TagKeys", "a"), False),
        (add_tags("A"), ("StringEquals", "aws:RequestTag/a", "v"), True),
        (query("sk = :b AND #p = :a"), ONLY_JOBS, True),
        (query("(:b = pk) AND sk >= :a"), ONLY_JOBS, False),
        (query("shard = :a AND due <= :b", IndexName="due"), ONLY_JOBS, True),
        (query("shard = :b AND begins_with(pk, :a)", IndexName="due"), ONLY_JOBS, False),
        (call("dynamodb:PutItem", TableName="t", Item=key("job#1")), ONLY_JOBS, True),
        (BATCH, ONLY_JOBS, False),
        (TRANSACTION, ONLY_JOBS, False),
        (put_events("trainwarden"), ("StringEquals", "events:detail-type", "Finding"), True),
        (put_events("trainwarden", "other"), ("StringEquals", "events:source", "trainwarden"), False),
        (call("cloudwatch:PutMetricData", Namespace="a"), ("StringEquals", "cloudwatch:namespace", "a"), True),
        (LAUNCH, ("StringEqualsIfExists", "iam:PassedToService", "sagemaker.amazonaws.com"), True),
        (LAUNCH, ("StringEqualsIfExists", "iam:PassedToService", "lambda.amazonaws.com"), False),
        (LAUNCH, ("ForAllValues:StringLikeIfExists", "sagemaker:InstanceTypes", "ml.t3.*"), True),
        (LAUNCH, ("ForAllValues:StringLikeIfExists", "sagemaker:InstanceTypes", "ml.m5.*"), False),
        (LAUNCH, ("StringEqualsIfExists", "sagemaker:TaggingAction", "CreateTrainingJob"), False),
    ],
)
def test_conditions(made, condition, expected):
    assert allowed(made, allow(**when(*condition))) is expected


@pytest.mark.parametrize("family", ["aws", "sagemaker"])
@pytest.mark.parametrize("name", ["j", "J"])
@pytest.mark.parametrize(
    ("tags", "expected"),
    [({}, False), ({"trainwarden": "notify"}, False), ({"TrainWarden": "Stop-Idle"}, True)],
)
def test_only_a_job_with_a_stopping_tag_can_be_stopped(family, name, tags, expected):
    statement = allow(**when("StringEqualsIgnoreCase", f"{family}:ResourceTag/trainwarden", ["stop-idle", "stop-slow"]))
    assert allowed(call("sagemaker:StopTrainingJob", TrainingJobName=name), statement, tags={JOB: tags}) is expected


@pytest.mark.parametrize(
    ("statement", "complaint"),
    [
        (allow(NotPrincipal="*"), "NotPrincipal"),
        (allow(Principal="*"), "identity policy takes none"),
        (allow(NotAction="s3:*"), "exactly one of Action"),
        (allow(Effect="allow"), "Effect"),
        (allow("GetObject"), "malformed"),
        (allow("*", "b/*"), "complete ARN"),
        (allow("*", {"Ref": "Bucket"}), "strings"),
        (allow("*", BUCKET + "/${aws:userid}"), "variables"),
        (allow(**when("StringLike", "s3:prefix", "${aws:userid}")), "variables"),
        (allow(**when("DateLessThan", "s3:prefix", "x")), "operator DateLessThan"),
        (allow(**when("NullIfExists", "s3:prefix", "true")), "operator NullIfExists"),
        (allow(**when("StringEquals", "aws:SourceVpc", "x")), "key aws:SourceVpc"),
        (allow(**when("Bool", "aws:SecureTransport", "yes")), "true or false"),
        (allow(**when("NumericEquals", "s3:TlsVersion", "new")), "not a number"),
    ],
)
def test_a_policy_that_is_not_understood_fails_before_any_call(statement, complaint):
    with pytest.raises(UnsupportedPolicyError, match=complaint):
        control(statement)


@pytest.mark.parametrize("principal", [{"Federated": "x"}, {"AWS": f"{ROLE}*"}, {"Service": "*"}, ROLE])
def test_an_unknown_principal_fails_before_any_call(principal):
    with pytest.raises(UnsupportedPolicyError, match="unknown Principal"):
        control(on_resources={BUCKET: [deny(Principal=principal)]})


@pytest.mark.parametrize(
    ("made", "statements", "complaint"),
    [
        (call("s3:DeleteBucket", Bucket="b"), [allow()], "not known"),
        (call("s3:GetObject", Bucket="b"), [allow()], "Key"),
        (call("s3:PutObject", **OBJECT, Tagging="a=b"), [allow()], "Tagging"),
        (put_events(), [], "nothing to authorize"),
        (call("sns:Publish", TopicArn=TOPIC.replace(ACCOUNT, "9" * 12)), [allow()], "not a resource of"),
        (Call(ROLE.replace(ACCOUNT, "9" * 12), "s3", "GetObject", OBJECT), [], "not a role of"),
        (SCAN, [allow(**when(*ONLY_JOBS))], "does not support"),
        (SCAN, [allow(), deny(**when("ForAnyValue:StringEquals", "dynamodb:LeadingKeys", "x"))], "does not support"),
        (call("sagemaker:Search"), [allow(**when("StringEquals", "aws:ResourceTag/a", "b"))], "does not support"),
        (query("shard = :a AND due = :b", IndexName="due"), [allow(**when(*ONLY_JOBS))], "cannot be told"),
        (add_tags("a", "b"), [allow(**when("StringEquals", "aws:TagKeys", "a"))], "several values"),
    ],
)
def test_an_outcome_in_doubt_is_never_guessed(made, statements, complaint):
    with pytest.raises(UnsupportedPolicyError, match=complaint):
        allowed(made, *statements)


def test_a_doubt_that_cannot_turn_the_outcome_is_no_error():
    assert allowed(SCAN, allow(**when(*ONLY_JOBS)), allow("dynamodb:Scan"))
    assert not allowed(SCAN, allow(**when(*ONLY_JOBS)), deny())
    assert not allowed(SCAN, deny(**when(*ONLY_JOBS)))
    never = {"Condition": {**when(*ONLY_JOBS)["Condition"], "Bool": {"aws:SecureTransport": "false"}}}
    assert allowed(SCAN, allow(), deny(**never))


def test_only_allowed_calls_use_up_grants():
    access = control(allow(["s3:Get*", "s3:DeleteObject"], Sid="Traces"), allow("sagemaker:Create*"), deny("sns:*"))
    assert access.refusal(READ) is None
    assert "iam:PassRole" in access.refusal(LAUNCH)
    assert access.used_grants == {Grant(ROLE, "Traces", "s3:Get*")}
    assert access.unused_grants() == [Grant(ROLE, "Traces", "s3:DeleteObject"), Grant(ROLE, "1", "sagemaker:Create*")]
