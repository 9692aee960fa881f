import json

import pytest

from tests.local.helpers import refused
from trainwarden_infra.local import LocalCloud

DAY = 86400


def query(host="algo-1", period=60, id_="q"):
    dimensions = [{"Name": "Host", "Value": f"job/{host}"}]
    metric = {"Namespace": "/aws/sagemaker/TrainingJobs", "MetricName": "GPUUtilization", "Dimensions": dimensions}
    return {"Id": id_, "MetricStat": {"Metric": metric, "Period": period, "Stat": "Average"}}


def record(cloud, minutes, host="algo-1", delay=0):
    """From now on, each minute's value is its number."""
    for minute in range(minutes):
        time = cloud.now + 60 * minute
        cloud.metrics.put("job", host, "GPUUtilization", time, minute, visible_at=time + delay)
    return cloud.now


def read(cloud, start, end, queries=None, **options):
    client = cloud.client("cloudwatch")
    return client.get_metric_data(MetricDataQueries=queries or [query()], StartTime=start, EndTime=end, **options)


def values(*arguments, **options):
    return read(*arguments, **options)["MetricDataResults"][0]["Values"]


def test_newest_first_from_the_rounded_start_to_before_the_end(cloud):
    start = record(cloud, 10)
    cloud.run(600)

    [result] = read(cloud, start + 119, start + 240)["MetricDataResults"]
    assert (result["Values"], result["StatusCode"]) == ([3, 2, 1], "Complete")
    assert [time.timestamp() - start for time in result["Timestamps"]] == [180, 120, 60]
    assert values(cloud, start, cloud.now, [query(period=300)], ScanBy="TimestampAscending") == [2, 7]
    assert values(cloud, start, cloud.now, [query("algo-2")]) == []


def test_a_point_is_visible_only_from_its_time_on(cloud):
    start = record(cloud, 10, delay=150)
    cloud.run(240)
    assert values(cloud, start, start + 600) == [1, 0]


def test_old_points_are_kept_only_at_a_coarser_resolution(cloud):
    start = record(cloud, 10)
    cloud.run(16 * DAY, step=16 * DAY)
    assert values(cloud, start, start + 600) == []
    assert values(cloud, start + 200, start + 600, [query(period=300)]) == [7, 2]
    cloud.run(48 * DAY, step=48 * DAY)
    assert values(cloud, start, start + 600, [query(period=300)]) == []
    assert values(cloud, start, start + 600, [query(period=3600)]) == [4.5]


def test_pages_cut_across_series_and_each_result_has_its_status(cloud):
    start = record(cloud, 3)
    record(cloud, 1, "algo-2")
    record(cloud, 3, "algo-3")
    cloud.run(600)
    cloud.metrics.page_size = 3
    cloud.metrics.unreadable.add("job/algo-3")

    queries = [query(f"algo-{n}", id_=f"q{n}") for n in (1, 2, 3)]
    paginator = cloud.client("cloudwatch").get_paginator("get_metric_data")
    pages = paginator.paginate(
        MetricDataQueries=queries, StartTime=start, EndTime=cloud.now, ScanBy="TimestampAscending"
    )
    assert [[(each["Values"], each["StatusCode"]) for each in page["MetricDataResults"]] for page in pages] == [
        [([0, 1], "PartialData"), ([0], "Complete"), ([], "InternalError")],
        [([2], "Complete"), ([], "Complete"), ([], "InternalError")],
    ]


@pytest.mark.parametrize(
    ("queries", "seconds"),
    [
        ([query(id_=f"q{n}") for n in range(501)], 60),
        ([query(), query()], 60),
        ([query(id_="algo-1")], 60),
        ([query(period=90)], 60),
        ([query()], 0),
    ],
)
def test_bad_queries_are_refused(cloud, queries, seconds):
    with refused("ValidationError"):
        read(cloud, cloud.now - seconds, cloud.now, queries)


def test_a_metric_put_through_the_api_is_listed_and_read(cloud):
    metric = query()["MetricStat"]["Metric"]
    client = cloud.client("cloudwatch")
    datum = {"MetricName": metric["MetricName"], "Dimensions": metric["Dimensions"], "Value": 5}
    client.put_metric_data(Namespace=metric["Namespace"], MetricData=[datum])

    assert client.list_metrics(Dimensions=[{"Name": "Host"}])["Metrics"] == [metric]
    assert client.list_metrics(Namespace="other")["Metrics"] == []
    assert values(cloud, cloud.now, cloud.now + 60) == [5]


def test_an_email_subscription_gets_nothing_until_it_is_confirmed():
    with LocalCloud(confirm_subscriptions=False) as cloud:
        sns = cloud.client("sns")
        topic = sns.create_topic(Name="topic")["TopicArn"]
        sns.subscribe(TopicArn=topic, Protocol="email", Endpoint="a@example.com")

        def state():
            [subscription] = sns.list_subscriptions_by_topic(TopicArn=topic)["Subscriptions"]
            confirmed = sns.get_topic_attributes(TopicArn=topic)["Attributes"]["SubscriptionsConfirmed"]
            return subscription["SubscriptionArn"] == "PendingConfirmation", confirmed

        sns.publish(TopicArn=topic, Message="lost")
        assert state() == (True, "0")
        cloud.sns.confirm_subscriptions()
        cloud.run(60)
        sns.publish(TopicArn=topic, Subject="Grüße", Message="a & <b>")

        assert state() == (False, "1")
        assert [(each.time, each.subject, each.body) for each in cloud.messages] == [(cloud.now, "Grüße", "a & <b>")]


def test_filter_policies_choose_the_recipients(cloud):
    sns = cloud.client("sns")
    topic = sns.create_topic(Name="topic")["TopicArn"]
    for owner in ("ann", "bob"):
        policy = {"FilterPolicy": json.dumps({"owner": [owner]})}
        sns.subscribe(TopicArn=topic, Protocol="email", Endpoint=f"{owner}@example.com", Attributes=policy)
    for owner in ("bob", "Ann"):
        attributes = {"owner": {"DataType": "String", "StringValue": owner}}
        sns.publish(TopicArn=topic, Message="text", MessageAttributes=attributes)

    assert [(each.attributes, each.recipients) for each in cloud.messages] == [({"owner": "bob"}, ("bob@example.com",))]


def test_subjects_and_sizes_are_limited(cloud):
    sns = cloud.client("sns")
    topic = sns.create_topic(Name="topic")["TopicArn"]
    sns.publish(TopicArn=topic, Subject="x" * 99, Message="x" * 2**18)
    for subject in ("x" * 100, "two\nlines", "\x1b[0m"):
        with refused("InvalidParameter", "Subject"):
            sns.publish(TopicArn=topic, Subject=subject, Message="text")
    with refused("InvalidParameter", "too long"):
        sns.publish(TopicArn=topic, Message="é" * (2**17 + 1))
    with refused("ParameterValueInvalid"):
        sns.publish(TopicArn=topic, Message="x", MessageAttributes={"a": {"DataType": "String", "StringValue": ""}})
