"""The input channel through which SageMaker puts the bundle on every host."""

from collections.abc import Sequence

from trainwarden.attaching import limits
from trainwarden.attaching.draft import Json, Text

CHANNEL = "trainwarden"
FOLDER = f"/opt/ml/input/data/{CHANNEL}"


def other_channels(channels: Sequence[Json]) -> list[Json]:
    return [channel for channel in channels if channel.get("ChannelName") != CHANNEL]


def collector_channel(uri: str, channels: Sequence[Json], groups: Sequence[Text], later_channels: int = 0) -> Json:
    others = other_channels(channels)
    limits.require_room("the job", len(others) + later_channels + 1, "input channels", limits.CHANNELS)
    source: Json = {"S3DataType": "S3Prefix", "S3Uri": uri, "S3DataDistributionType": "FullyReplicated"}
    # SageMaker wants instance groups named on every channel or on none.
    if groups and any(each.get("DataSource", {}).get("S3DataSource", {}).get("InstanceGroupNames") for each in others):
        source["InstanceGroupNames"] = list(groups)
    return {"ChannelName": CHANNEL, "DataSource": {"S3DataSource": source}, "InputMode": "File"}
