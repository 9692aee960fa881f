import re
import shutil
from pathlib import Path

SCRIPTS = Path(__file__).with_name("scripts")


def run_both_ways(job, *arguments, same_errors=True):
    """Runs Python with and without the collector. Losses and weights are printed in hexadecimal, so to the last bit."""
    command = [job.python, *(SCRIPTS / each if each.endswith(".py") else each for each in arguments)]
    plain = job.run(command=command, attached=False)
    shutil.rmtree(job.folder / "checkpoints", ignore_errors=True)
    attached = job.run(command=command)
    assert (plain[0], "0x" in plain[1]) == (0, True), plain[2]
    assert attached[:2] == plain[:2], attached[2]
    # Log lines hold the time and the process id.
    errors = [re.sub(r"\d+", "0", outcome[2]) for outcome in (plain, attached)]
    assert errors[0] == errors[1] if same_errors else "trainwarden:" not in errors[1]
    return job.traces
