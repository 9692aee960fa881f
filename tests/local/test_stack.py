from tests.local.fixtures import EMAIL, IMAGE_PYTHON
from trainwarden_infra.local import LocalCloud


def test_the_real_stack_deploys_and_a_tag_starts_its_evaluator(assembly):
    with LocalCloud(assembly, evaluator_python=IMAGE_PYTHON) as cloud:
        topic = cloud.outputs["Topic"]
        [subscription] = cloud.client("sns").list_subscriptions_by_topic(TopicArn=topic)["Subscriptions"]
        assert subscription["Endpoint"] == EMAIL

        cloud.start_job("job", tags={"trainwarden": "notify"})
        cloud.run(360)

        [evaluator] = cloud.processing_jobs
        assert evaluator.running, cloud.recent_logs()
        assert any(call.operation == "GetMetricData" for call in cloud.calls)
        assert not cloud.lambda_errors
        assert not cloud.denied
