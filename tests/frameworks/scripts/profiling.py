import contextlib
import select
import sys
import threading

import torch

import trainwarden

model = torch.nn.Linear(8, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)


def train(steps):
    for _ in range(steps):
        model(torch.ones(4, 8)).sum().backward()
        optimizer.step()


def own_profiler(steps):
    schedule = torch.profiler.schedule(wait=3, warmup=1, active=2, repeat=1)
    with torch.profiler.profile(schedule=schedule) as profiler:
        for _ in range(steps):
            train(1)
            profiler.step()
    print("their linear calls", sum(event.name == "aten::linear" for event in profiler.events()))


if sys.argv[1] == "range":
    train(12)
elif sys.argv[1] == "calls":
    train(2)
    trainwarden.start_profile()
    train(4)
    trainwarden.stop_profile()
    train(6)
elif sys.argv[1] == "theirs-first":
    own_profiler(12)
elif sys.argv[1] == "ours-first":
    train(3)
    own_profiler(9)
elif sys.argv[1] == "thread":
    threading.Thread(target=train, args=(4,)).start()
elif sys.argv[1] == "workers":
    train(3)
    loader = torch.utils.data.DataLoader([0], num_workers=1, collate_fn=lambda _: torch.autograd._profiler_enabled())
    print("profiled in the worker:", *loader)
elif sys.argv[1] == "until-told":
    with contextlib.suppress(KeyboardInterrupt):
        while not select.select([sys.stdin], [], [], 0.02)[0]:
            train(1)
