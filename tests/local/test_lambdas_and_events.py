import json
import os

import pytest

from tests.local.helpers import refused
from tests.local.probe_stack import probe_assembly, resource, rule
from trainwarden_infra.local import LambdaError, LocalCloud, LocalCloudError, Plan


@pytest.fixture
def cloud(tmp_path):
    rules = {
        **rule("Forbidden", permitted=False, EventBusName={"Ref": "Bus"}, EventPattern={"source": ["forbidden"]}),
        **rule("Jobs", EventPattern={"source": ["aws.sagemaker"]}),
    }
    with LocalCloud(probe_assembly(tmp_path, rules)) as cloud:
        yield cloud


def entry(detail=None, **fields):
    return {
        "EventBusName": "ours",
        "Source": "orders",
        "DetailType": "order",
        "Detail": json.dumps(detail or {}),
    } | fields


def put(cloud, *entries):
    return cloud.client("events").put_events(Entries=list(entries))


def test_a_function_has_its_settings_and_the_virtual_clock_in_a_process_that_stays_warm(cloud):
    first = cloud.invoke("probe")
    cloud.run(90)
    second = cloud.invoke("probe")

    assert first["environment"]["BUS"] == "ours"
    assert cloud.access.caller(first["environment"]["AWS_ACCESS_KEY_ID"]) == cloud.lambdas.find("probe").role_arn
    assert (first["now"], second["now"]) == (cloud.now - 90, cloud.now)
    assert first["pid"] == second["pid"] != os.getpid()
    assert [each.log for each in cloud.lambdas.invocations] == ["handling {}\n"] * 2


def test_a_function_sees_its_zip_and_the_standard_library_only(cloud):
    modules = ["probe", "json", "boto3", "numpy", "pytest", "moto", "trainwarden", "trainwarden_lambdas"]
    assert cloud.invoke("probe", {"modules": modules})["importable"] == ["probe", "json"]


def test_a_process_that_dies_fails_its_invocation_and_is_replaced(cloud):
    with pytest.raises(LambdaError, match="ExitError"):
        cloud.invoke("probe", {"exit": True})
    assert cloud.invoke("probe")["now"] == cloud.now


def test_a_handler_that_cannot_be_imported_is_an_error(cloud):
    cloud.lambdas.find("probe").handler = "numpy.handler"
    with pytest.raises(LambdaError, match="No module named 'numpy'"):
        cloud.invoke("numpy")


def test_a_function_that_overruns_is_ended(cloud, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    cloud.lambdas.find("probe").timeout_s = 0.2
    with pytest.raises(LambdaError, match="timed out"):
        cloud.invoke("probe", {"meet": str(tmp_path / "pipe")})


def test_a_failed_event_is_retried_after_one_and_two_minutes_and_then_queued(cloud):
    start = cloud.now
    put(cloud, entry({"raise": True}))
    cloud.run(120)
    assert not cloud.failed_events
    cloud.run(600)

    assert [error.time - start for error in cloud.lambda_errors] == [0, 60, 180]
    assert "ValueError: as ordered" in cloud.lambda_errors[0].log
    sqs = cloud.client("sqs")
    [message] = sqs.receive_message(QueueUrl=sqs.get_queue_url(QueueName="failures")["QueueUrl"])["Messages"]
    assert [json.loads(message["Body"])] == cloud.failed_events
    assert cloud.failed_events[0]["requestPayload"]["detail"] == {"raise": True}


def test_a_failure_queue_that_the_role_cannot_write_fails_the_test(cloud):
    cloud.policies.identity[cloud.lambdas.find("probe").role_arn].clear()
    put(cloud, entry({"raise": True}))
    with pytest.raises(LocalCloudError, match="on-failure queue"):
        cloud.run(180)


def test_events_follow_the_rules_of_their_own_bus_and_need_permission(cloud):
    put(cloud, entry({"n": 1}), entry(Source="other"), entry(EventBusName="default"), entry(Source="forbidden"))
    cloud.run(0)

    assert [each.event["detail"] for each in cloud.lambdas.invocations] == [{"n": 1}]
    [denial] = cloud.denied
    assert "Forbidden" in denial.reason
    assert len(cloud.events) == 4


def test_copies_of_an_event_run_at_the_same_time(cloud, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    cloud.route_events(lambda event: [0, 0])
    put(cloud, entry({"meet": str(tmp_path / "pipe")}))
    cloud.run(0)

    assert not cloud.lambda_errors
    assert len({each.result["pid"] for each in cloud.lambdas.invocations}) == 2


def test_a_hook_drops_delays_and_reorders(cloud):
    start = cloud.now
    cloud.route_events(lambda event: {1: [], 2: [120], 3: [0, 60]}.get(event["detail"]["n"]))
    put(cloud, *(entry({"n": n}) for n in (1, 2, 3, 4)))
    cloud.run(300)

    arrivals = [(each.time - start, each.event["detail"]["n"]) for each in cloud.lambdas.invocations]
    assert arrivals == [(0, 3), (0, 4), (60, 3), (120, 2)]


def test_the_end_of_a_training_job_is_told_twice(cloud):
    cloud.start_job("job", plan=Plan(training=60))
    cloud.run(600)

    told = [each.event["detail"]["SecondaryStatus"] for each in cloud.lambdas.invocations]
    assert told == ["Starting", "Downloading", "Training", "Uploading", "Completed", "Completed"]


def test_a_schedule_fires_on_the_virtual_clock_and_once_in_a_coarse_step(tmp_path):
    with LocalCloud(probe_assembly(tmp_path, rule("Ticks", ScheduleExpression="rate(5 minutes)"))) as cloud:
        start = cloud.now
        cloud.client("events").put_events(Entries=[entry(EventBusName="default")])
        cloud.run(660)
        cloud.run(1800, step=1800)
        cloud.run(240)
        [name] = [each["Name"] for each in cloud.client("events").list_rules()["Rules"]]
        cloud.client("events").disable_rule(Name=name)
        cloud.run(600)

        assert [each.time - start for each in cloud.lambdas.invocations] == [300, 600, 2460, 2700]


def test_put_events_fails_entries_one_by_one_and_accepts_a_missing_bus(cloud):
    answer = put(
        cloud,
        entry(EventBusName="missing"),
        entry(Detail="{"),
        entry({"value": float("nan")}),
        entry(Source="aws.sagemaker"),
        entry(DetailType=""),
    )

    assert [each.get("ErrorCode") for each in answer["Entries"]] == [
        None,
        "MalformedDetail",
        "MalformedDetail",
        "NotAuthorizedForSourceException",
        "InvalidArgument",
    ]
    assert answer["FailedEntryCount"] == 4
    assert not cloud.events
    with refused("ValidationException", "less than or equal to 10"):
        put(cloud, *[entry()] * 11)
    with refused("ValidationException", "over the limit"):
        put(cloud, *[entry({"text": "x" * 2**19})] * 2)


def custom(status):
    token = {"Fn::GetAtt": ["Probe", "Arn"]}
    return {"Thing": resource("Custom::Thing", ServiceToken=token, Status=status, Number=7)}


def test_a_custom_resource_runs_its_function(tmp_path):
    outputs = {"Echo": {"Fn::GetAtt": ["Thing", "Echo"]}, "Id": {"Ref": "Thing"}}
    with LocalCloud(probe_assembly(tmp_path, custom("SUCCESS"), outputs)) as cloud:
        assert cloud.outputs == {"Echo": "'7'", "Id": "made"}


@pytest.mark.parametrize(
    ("resources", "complaint"),
    [
        (custom("FAILED"), "Thing: its function responded .*FAILED"),
        (custom("none"), "Thing: its function sent no response"),
        ({"Stream": resource("AWS::Kinesis::Stream")}, "Stream: .* cannot create an AWS::Kinesis::Stream"),
    ],
)
def test_a_resource_that_is_not_created_fails_the_deployment(tmp_path, resources, complaint):
    with pytest.raises(LocalCloudError, match=complaint):
        LocalCloud(probe_assembly(tmp_path, resources))
