import torch
import torch.nn.functional as F
from torch import nn


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = nn.Linear(64, 7200)
        self.second = nn.Linear(7200, 7200)
        self.drop = nn.Dropout(0.1)
        self.head = nn.Linear(7200, 8)

    def forward(self, x):
        return self.head(self.drop(F.gelu(self.second(F.relu(self.first(x))))))


def example():
    with torch.device("meta"):
        model = Net()
    return model, torch.randn(2, 5, 64)
