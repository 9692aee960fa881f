"""A small assembly, written by hand, whose function does what its event says."""

import json

from trainwarden_infra.local import ACCOUNT, REGION, Assembly

ASSET_BUCKET = "assets"
QUEUE_ARN = f"arn:aws:sqs:{REGION}:{ACCOUNT}:failures"

HANDLER = """
import importlib.util, json, os, pkgutil, urllib.request

clock = pkgutil.resolve_name(os.environ["TRAINWARDEN_CLOCK"])()


def handler(event, context):
    if "ResponseURL" in event:
        return respond(event)
    order = event.get("detail", event)
    print("handling", order)
    if order.get("raise"):
        raise ValueError("as ordered")
    if order.get("exit"):
        os._exit(3)
    if order.get("meet"):
        # Opening a named pipe blocks until its other end is opened, here by a concurrent invocation.
        try:
            os.mkdir(order["meet"] + ".first")
            open(order["meet"], "rb").close()
        except FileExistsError:
            open(order["meet"], "wb").close()
    clock.sleep(3600)
    return {
        "pid": os.getpid(),
        "now": clock.now(),
        "environment": dict(os.environ),
        "importable": [name for name in order.get("modules", []) if importlib.util.find_spec(name)],
    }


def respond(event):
    properties = event["ResourceProperties"]
    if properties["Status"] == "none":
        return
    response = {name: event[name] for name in ("StackId", "RequestId", "LogicalResourceId")}
    response.update(Status=properties["Status"], PhysicalResourceId="made", Data={"Echo": repr(properties["Number"])})
    urllib.request.urlopen(urllib.request.Request(event["ResponseURL"], json.dumps(response).encode(), method="PUT"))
"""


def arn(logical_id):
    return {"Fn::GetAtt": [logical_id, "Arn"]}


def resource(type_name, **properties):
    return {"Type": type_name, "Properties": properties}


def allow(action, on="*"):
    return {"Version": "2012-10-17", "Statement": [{"Effect": "Allow", "Action": action, "Resource": on}]}


def rule(name, permitted=True, **trigger):
    resources = {name: resource("AWS::Events::Rule", Targets=[{"Id": "probe", "Arn": arn("Probe")}], **trigger)}
    if permitted:
        resources[f"{name}Permission"] = resource(
            "AWS::Lambda::Permission",
            Action="lambda:InvokeFunction",
            FunctionName=arn("Probe"),
            Principal="events.amazonaws.com",
            SourceArn=arn(name),
        )
    return resources


def probe_assembly(folder, resources=None, outputs=None):
    trust = {"Effect": "Allow", "Action": "sts:AssumeRole", "Principal": {"Service": "lambda.amazonaws.com"}}
    template = {
        "Resources": {
            "Failures": resource("AWS::SQS::Queue", QueueName="failures"),
            "Bus": resource("AWS::Events::EventBus", Name="ours"),
            "Role": resource(
                "AWS::IAM::Role",
                AssumeRolePolicyDocument={"Statement": [trust]},
                Policies=[{"PolicyName": "own", "PolicyDocument": allow("sqs:SendMessage", arn("Failures"))}],
            ),
            "Probe": resource(
                "AWS::Lambda::Function",
                Code={"S3Bucket": ASSET_BUCKET, "S3Key": "probe.zip"},
                Handler="probe.handler",
                Runtime="python3.12",
                Role=arn("Role"),
                Timeout=30,
                Environment={"Variables": {"BUS": {"Ref": "Bus"}}},
            ),
            "Retries": resource(
                "AWS::Lambda::EventInvokeConfig",
                FunctionName={"Ref": "Probe"},
                Qualifier="$LATEST",
                DestinationConfig={"OnFailure": {"Destination": arn("Failures")}},
            ),
            **rule("Orders", EventBusName={"Ref": "Bus"}, EventPattern={"source": ["orders"]}),
            **(resources or {}),
        },
        "Outputs": {name: {"Value": value} for name, value in (outputs or {}).items()},
    }
    asset = {
        "source": {"path": "probe", "packaging": "zip"},
        "destinations": {"here": {"bucketName": ASSET_BUCKET, "objectKey": "probe.zip"}},
    }
    (folder / "probe").mkdir()
    (folder / "probe" / "probe.py").write_text(HANDLER)
    (folder / "Probe.template.json").write_text(json.dumps(template))
    (folder / "Probe.assets.json").write_text(json.dumps({"files": {"probe": asset}}))
    return Assembly(folder, "Probe")
