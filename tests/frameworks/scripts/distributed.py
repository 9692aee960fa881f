import sys
import time

import torch
from timed import Model, Optimizer, loader
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

torch.distributed.init_process_group("gloo")
if sys.argv[1] == "fsdp":
    model = fully_shard(Model(), mesh=init_device_mesh("cpu", (2,)))
else:
    model = torch.nn.parallel.DistributedDataParallel(Model())
optimizer = Optimizer(model.parameters())
for number, batch in enumerate(loader(8)):
    if sys.argv[1] == "stall" and number == 6 and torch.distributed.get_rank() == 1:
        time.sleep(4)
    optimizer.zero_grad()
    loss = model(**batch)["loss"]
    loss.backward()
    optimizer.step()
    if torch.distributed.get_rank() == 0:
        print("loss", loss.item().hex(), flush=True)
torch.distributed.barrier()
torch.distributed.destroy_process_group()
