"""A model, a dataset and an optimizer that each take a known time. No script here but one mentions the collector."""

import time

import torch

DATA_S, FORWARD_S, BACKWARD_S, OPTIMIZER_S, SAVE_S = 0.08, 0.12, 0.16, 0.10, 0.2
BATCH = 4


class Data(torch.utils.data.Dataset):
    def __init__(self, batches):
        self.rows = torch.randn(batches * BATCH, 8, generator=torch.Generator().manual_seed(1))

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        if index % BATCH == 0:
            time.sleep(DATA_S)
        return {"x": self.rows[index]}


class Slow(torch.autograd.Function):
    @staticmethod
    def forward(context, tensor):
        time.sleep(FORWARD_S)
        return tensor.clone()

    @staticmethod
    def backward(context, gradient):
        time.sleep(BACKWARD_S)
        return gradient


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.layers = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Dropout(0.2), torch.nn.Linear(8, 1))

    def forward(self, x, return_loss=True):
        return {"loss": Slow.apply(self.layers(x).float()).square().mean()}


class Optimizer(torch.optim.SGD):
    """Calls its base class, whose hooks fire as well once that has an instance."""

    def __init__(self, parameters):
        parameters = list(parameters)
        torch.optim.SGD(parameters, lr=0.1)
        super().__init__(parameters, lr=0.1)

    def step(self, closure=None):
        loss = closure() if closure else None
        time.sleep(OPTIMIZER_S)
        super().step()
        return loss


class SlowToSave:
    def __reduce__(self):
        time.sleep(SAVE_S)
        return int, ()


def loader(batches, **options):
    return torch.utils.data.DataLoader(Data(batches), batch_size=BATCH, **options)


def show(model):
    print("weights", [float(each.detach().double().sum()).hex() for each in model.parameters()], flush=True)
