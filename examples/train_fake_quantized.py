"""Train a small classifier whose products see only MXFP4, on a GPU if there is one.

A model that is trained in float32 and rounded afterwards is scored beside it.
"""

import torch

import gpu

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
FORMAT = "mxfp4"
torch.set_num_threads(1)  # the layers are too small to share out


class QuantizedLinear(torch.nn.Linear):
    """Keeps float32 weights for the optimizer, and rounds both operands of the product."""

    rounds = False

    def forward(self, x):
        if not self.rounds:
            return super().forward(x)
        weight = gpu.torch.fake_quantize(self.weight, FORMAT)
        x = gpu.torch.fake_quantize(x, FORMAT, clip_gradient=True)
        return torch.nn.functional.linear(x, weight, self.bias)


def spirals(count):
    """Points on three interleaved arms, and the arm of each."""
    arms, radii = torch.randint(3, (count,)), torch.rand(count)
    angles = 2 * torch.pi * (arms / 3 + radii) + 0.2 * torch.randn(count)
    points = radii[:, None] * torch.stack([angles.cos(), angles.sin()], 1)
    return (3 * points).to(DEVICE), arms.to(DEVICE)


def trained(rounds):
    torch.manual_seed(0)
    relu, hidden = torch.nn.ReLU(), [QuantizedLinear(64, 64), QuantizedLinear(64, 3)]
    model = torch.nn.Sequential(torch.nn.Linear(2, 64), relu, hidden[0], relu, hidden[1]).to(DEVICE)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps := 150)
    QuantizedLinear.rounds = rounds
    for _ in range(steps):
        points, arms = spirals(256)
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(points), arms).backward()
        optimizer.step()
        schedule.step()
    return model


def accuracy(model, rounds):
    torch.manual_seed(1)
    QuantizedLinear.rounds, (points, arms) = rounds, spirals(8192)
    return (model(points).argmax(1) == arms).float().mean().item()


plain, aware = trained(rounds=False), trained(rounds=True)
scores = {
    "float32": accuracy(plain, rounds=False),
    f"rounded to {FORMAT} after training": accuracy(plain, rounds=True),
    f"trained through {FORMAT}": accuracy(aware, rounds=True),
}
for label, score in scores.items():
    print(f"{score:6.1%}  {label}")
assert scores[f"trained through {FORMAT}"] > 0.9
