"""Requests as a user writes them."""

COLLECTOR = "s3://warden/code/0a1b/collector/"
FOLDER = "/opt/ml/input/data/trainwarden"
ROLE = "arn:aws:iam::123456789012:role/training"
IMAGE = "763104351884.dkr.ecr.us-east-1.amazonaws.com/pytorch-training:2.6-gpu-py312"
XGBOOST = "683313688378.dkr.ecr.us-east-1.amazonaws.com/sagemaker-xgboost:1.7-1"


def definition(image=IMAGE, **fields):
    return {
        "RoleArn": ROLE,
        "AlgorithmSpecification": {"TrainingImage": image, "TrainingInputMode": "Pipe"},
        "OutputDataConfig": {"S3OutputPath": "s3://team/output/"},
        "ResourceConfig": {"InstanceType": "ml.g5.xlarge", "InstanceCount": 1, "VolumeSizeInGB": 30},
        "StoppingCondition": {"MaxRuntimeInSeconds": 3600},
    } | fields


def training_request(image=IMAGE, **fields):
    return {"TrainingJobName": "resnet-7"} | definition(image, **fields)


def tuning_request(**fields):
    config = {"Strategy": "Random", "ResourceLimits": {"MaxParallelTrainingJobs": 2}}
    return {"HyperParameterTuningJobName": "search", "HyperParameterTuningJobConfig": config} | fields


def data_channel(name, **source):
    source = {"S3DataType": "S3Prefix", "S3Uri": f"s3://team/{name}/"} | source
    return {"ChannelName": name, "DataSource": {"S3DataSource": source}}


def channel_of(job):
    [channel] = [each for each in job["InputDataConfig"] if each["ChannelName"] == "trainwarden"]
    return channel


def channel_names(job):
    return sorted(channel["ChannelName"] for channel in job.get("InputDataConfig", []))


def tags_of(request):
    tags = {tag["Key"]: tag["Value"] for tag in request["Tags"]}
    assert len(tags) == len(request["Tags"])
    return tags
