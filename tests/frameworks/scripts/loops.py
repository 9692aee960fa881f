import pickle
import sys

import torch
from timed import Model, Optimizer, SlowToSave, loader, show
from torch import save


def update(optimizer, loss):
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print("loss", loss.item().hex())


def plain(model, optimizer):
    for _ in range(2):
        model.train()
        for batch in loader(4):
            update(optimizer, model(**batch)["loss"])
        model.eval()
        with torch.no_grad():
            for batch in loader(3):
                model(**batch)
        torch.save(SlowToSave(), "checkpoint.pt")
    torch.save(model, "model.pt")


def accumulation(model, optimizer):
    for number, batch in enumerate(loader(12), 1):
        model(**batch)["loss"].backward()
        if number % 3 == 0:
            optimizer.step()
            optimizer.zero_grad()


def mixed_precision(model, optimizer):
    scaler = torch.amp.GradScaler("cpu")
    for number, batch in enumerate(loader(8)):
        with torch.autocast("cpu", dtype=torch.bfloat16):
            loss = model(**batch)["loss"]
        optimizer.zero_grad()
        scaler.scale(loss * (float("inf") if number in (2, 3) else 1)).backward()
        scaler.step(optimizer)
        scaler.update()
    print("scale", scaler.get_scale())


def two_optimizers_and_a_frozen_layer(model, optimizer):
    second = torch.optim.Adam(model.layers[2].parameters())
    model.layers[1].eval()
    for batch in loader(8):
        update(optimizer, model(**batch)["loss"])
        second.step()


def workers(model, optimizer):
    for context in ("fork", "spawn"):
        for batch in loader(4, num_workers=2, multiprocessing_context=context):
            update(optimizer, model(**batch)["loss"])


def no_loader(model, optimizer):
    for _ in range(4):
        model.train()
        update(optimizer, model(torch.ones(4, 8))["loss"])
        model.eval()
        with torch.no_grad():
            model(torch.ones(4, 8))


def fetching_under_no_grad(model, optimizer):
    batches = iter(loader(6))
    for _ in range(6):
        with torch.no_grad():
            batch = next(batches)
        update(optimizer, model(**batch)["loss"])


def _child(rank):
    model = Model()
    optimizer = Optimizer(model.parameters())
    for batch in loader(3):
        model(**batch)["loss"].backward()
        optimizer.step()


def launcher_that_looks_at_a_batch(model, optimizer):
    next(iter(loader(1)))
    for method in ("spawn", "fork"):
        torch.multiprocessing.start_processes(_child, nprocs=2, start_method=method)


def _save(tensor: torch.Tensor):
    torch.save(tensor, "scripted.pt")


def wrapped_functions_are_still_themselves(model, optimizer):
    def frozen(x):
        model.layers[1].eval()
        return model.layers(x)

    torch.compile(frozen, fullgraph=True, backend="eager")(torch.ones(4, 8))
    torch.jit.script(_save)
    assert pickle.loads(pickle.dumps(save)) is torch.save


def compiled(model, optimizer):
    """Prints how many operations were compiled, which the collector must not change."""
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph)
        return graph

    network = torch.compile(model.layers, fullgraph=True, backend=backend)
    adam = torch.optim.Adam(model.parameters())
    compiled_update = torch.compile(lambda: adam.step(), backend=backend)

    @torch.compile(backend=backend)
    def whole_step(x):
        model.train()
        adam.zero_grad()
        model.layers(x).square().mean().backward()
        adam.step()

    for batch in loader(4):
        network(batch["x"]).square().mean().backward()
        compiled_update()
    for batch in loader(4):
        whole_step(batch["x"])
    print("operations", sum(node.op.startswith("call") for graph in graphs for node in graph.graph.nodes))


if __name__ == "__main__":
    model = Model()
    globals()[sys.argv[1]](model, Optimizer(model.parameters()))
    show(model)
