"""Records steps of PyTorch's optimizers for `test_optim.py`, which then needs no PyTorch.

Run `python -m tests.optim.pytorch_optimizers.record` to write `steps.json` anew.
"""

import itertools
import json
from pathlib import Path

import numpy as np
import torch

OPTIMIZERS = [
    *((name, {}) for name in ("SGD", "Adam", "AdamW", "Adagrad", "RMSProp")),
    ("SGD", {"lr": 0.1, "momentum": 0.9, "dampening": 0.3, "weight_decay": 0.1}),
    ("SGD", {"lr": 0.1, "momentum": 0.9, "nesterov": True, "maximize": True}),
    ("Adam", {"lr": 0.1, "betas": (0.5, 0.6), "eps": 0.1, "weight_decay": 0.1, "amsgrad": True}),
    ("Adagrad", {"lr_decay": 0.5, "weight_decay": 0.1, "initial_accumulator_value": 0.3}),
    ("RMSProp", {"alpha": 0.8, "weight_decay": 0.1, "momentum": 0.5, "centered": True}),
]


def weights_after_each_step(name, options, clip_norm, start, batches):
    """Of the loss `sum(sin(w * x))`, in float64."""
    w = torch.tensor(start, requires_grad=True)
    optimizer = getattr(torch.optim, name.replace("Prop", "prop"))([w], **options)
    for x in batches:
        optimizer.zero_grad()
        (w * torch.tensor(x)).sin().sum().backward()
        if clip_norm:
            torch.nn.utils.clip_grad_norm_(w, clip_norm)
        optimizer.step()
        yield w.tolist()


def main():
    rng = np.random.default_rng(0)
    start, batches = rng.standard_normal(19), rng.standard_normal((5, 19))
    cases = [
        {
            "name": name,
            "options": options,
            "clip_norm": clip_norm,
            "weights": list(weights_after_each_step(name, options, clip_norm, start, batches)),
        }
        for (name, options), clip_norm in itertools.product(OPTIMIZERS, [None, 0.5])
    ]
    record = {"torch": torch.__version__, "start": start.tolist(), "batches": batches.tolist(), "cases": cases}
    Path(__file__).with_name("steps.json").write_text(json.dumps(record) + "\n")


if __name__ == "__main__":
    main()
