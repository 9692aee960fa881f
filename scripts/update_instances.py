"""Rewrites the table of instance types from botocore's list of training types and the EC2 data that moto ships."""

import csv
from pathlib import Path

import botocore.session
from moto.ec2.models.instance_types import INSTANCE_TYPES

from trainwarden.core import hardware
from trainwarden.core.hardware import Hardware, hardware_from_ec2

# SageMaker still lists these, and EC2 no longer describes them.
RETIRED = {
    "ml.p2.xlarge": Hardware(4, 1, "K80"),
    "ml.p2.8xlarge": Hardware(32, 8, "K80"),
    "ml.p2.16xlarge": Hardware(64, 16, "K80"),
    "ml.p3.2xlarge": Hardware(8, 1, "V100"),
    "ml.p3.8xlarge": Hardware(32, 4, "V100"),
    "ml.p3.16xlarge": Hardware(64, 8, "V100"),
}


def main() -> None:
    names = botocore.session.get_session().get_service_model("sagemaker").shape_for("TrainingInstanceType").enum
    described = {f"ml.{name}": entry for name, entry in INSTANCE_TYPES.items()}
    table = RETIRED | {name: hardware_from_ec2(described[name]) for name in names if name in described}
    with Path(hardware.__file__).with_name("instances.csv").open("w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["type", "cores", "gpus", "gpu_model", "other_accelerator"])
        for name, row in sorted(table.items(), key=lambda item: (item[0].split(".")[1], item[1].cores)):
            writer.writerow([name, row.cores, row.gpus, row.gpu_model, "yes" if row.has_unseen_accelerator else ""])


if __name__ == "__main__":
    main()
