"""What an instance type holds: from the bundled table, or from EC2 for a type newer than the table."""

import csv
import functools
from dataclasses import dataclass
from importlib import resources
from typing import Any

from botocore.exceptions import ClientError

from trainwarden.core.aws import Clients, error_code


@dataclass(frozen=True)
class Hardware:
    cores: int
    gpus: int
    gpu_model: str = ""
    # Trainium and the like: nothing that we read says whether it works.
    has_unseen_accelerator: bool = False


@functools.cache
def instance_types() -> dict[str, Hardware]:
    rows = csv.DictReader(resources.files(__package__).joinpath("instances.csv").read_text().splitlines())
    return {
        row["type"]: Hardware(int(row["cores"]), int(row["gpus"]), row["gpu_model"], row["other_accelerator"] == "yes")
        for row in rows
    }


def look_up_hardware(clients: Clients, instance_type: str) -> Hardware | None:
    if instance_type in instance_types():
        return instance_types()[instance_type]
    try:
        answer = clients.ec2.describe_instance_types(InstanceTypes=[instance_type.removeprefix("ml.")])
    except ClientError as error:
        # An unknown type is only not judged, so being denied need not keep the job from being watched.
        if error_code(error).startswith(("InvalidInstanceType", "UnauthorizedOperation")):
            return None
        raise
    return next(map(hardware_from_ec2, answer["InstanceTypes"]), None)


def hardware_from_ec2(described: dict[str, Any]) -> Hardware:
    gpus = described.get("GpuInfo", {}).get("Gpus", [])
    count = sum(gpu["Count"] for gpu in gpus)
    others = ("NeuronInfo", "InferenceAcceleratorInfo", "FpgaInfo", "MediaAcceleratorInfo")
    # A fraction of a GPU has a count of 0.
    unseen = any(key in described for key in others) or any(
        gpu["Manufacturer"] != "NVIDIA" or not gpu["Count"] for gpu in gpus
    )
    return Hardware(described["VCpuInfo"]["DefaultVCpus"], count, gpus[0]["Name"] if gpus else "", unseen)


def smaller_types(instance_type: str, gpus_needed: int) -> list[str]:
    """The types with the same GPU model and the fewest GPUs that suffice, if that is fewer than this one has."""
    current = instance_types().get(instance_type)
    fitting = {
        name: hardware.gpus
        for name, hardware in instance_types().items()
        if current and hardware.gpu_model == current.gpu_model and gpus_needed <= hardware.gpus < current.gpus
    }
    return [name for name, gpus in fitting.items() if gpus == min(fitting.values())]
