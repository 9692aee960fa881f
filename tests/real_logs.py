"""The real nvidia-smi logs, their expected values, and copies with idle hours appended."""

import json
import re
from datetime import datetime, timedelta

from tests.shared_data import DATA

FOLDER = DATA / "nvidia-smi"
EXPECTED = json.loads((FOLDER / "expected.json").read_text()) if FOLDER.is_dir() else {}
READABLE = [name for name in EXPECTED if name != "4gpu-one-unused.txt"]
WITH_GPU_USE = [name for name in READABLE if EXPECTED[name]["util_mean"] is not None]

_NO_HEADER = {
    "1gpu-long-pauses.csv": "timestamp,utilization.gpu,utilization.memory,memory.used,memory.total,"
    "temperature.gpu,power.draw"
}


def columns_of(name):
    return _NO_HEADER[name].split(",") if name in _NO_HEADER else None


def with_idle_hours(name, folder, hours=3):
    """The log, then its last sweep again every 20 seconds with GPU use at 0."""
    text = (FOLDER / name).read_text()
    if name.endswith(".log"):
        spelling, stamps = "%a %b %d %H:%M:%S %Y", list(re.finditer(r"(?m)^\w{3} \w{3} .* \d{4}", text))
        stamp, sweep = stamps[-1][0], re.sub(r"\d+%(\s+Default)", r"0%\1", text[stamps[-1].start() :])
    else:
        lines = text.splitlines()
        header = columns_of(name) or lines[0].split(",")
        use = next(index for index, title in enumerate(header) if re.search("utilization.gpu", title))
        rows = [line.split(",") for line in lines[-EXPECTED[name]["gpus"] :]]
        stamp = max(line.split(",")[0] for line in lines[1:] if line[0].isdigit())
        spelling = "%Y-%m-%dT%H:%M:%S.%fZ" if "T" in stamp else "%Y/%m/%d %H:%M:%S.%f"
        sweep = "".join(",".join([stamp, *row[1:use], " 0", *row[use + 1 :]]) + "\n" for row in rows)
    last = datetime.strptime(stamp, spelling)  # noqa: DTZ007
    times = ((last + timedelta(seconds=second)).strftime(spelling) for second in range(20, hours * 3600 + 1, 20))
    path = folder / name
    path.write_text(text.rstrip("\n") + "\n" + "".join(sweep.replace(stamp, time) for time in times))
    return path
