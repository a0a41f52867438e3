"""Fine-tunes a text classifier from Hugging Face in opgraph, and hands the weights back to PyTorch."""

import argparse
import csv
from pathlib import Path

import numpy as np
import torch
import transformers
from lora import FRAMES, TOPICS
from progress import progress

import opgraph as og

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("model", help="a name such as distilbert/distilbert-base-uncased, or a folder")
parser.add_argument("--data", type=Path, help="a CSV file with the columns text and label. By default, a toy task")
parser.add_argument("--output", type=Path, help="a folder for the tuned model")
parser.add_argument("--steps", type=int, default=60)
parser.add_argument("--lr", type=float, default=5e-5)
args = parser.parse_args()

if args.data:
    with args.data.open(encoding="utf-8-sig", newline="") as file:
        rows = [(row["text"], row["label"]) for row in csv.DictReader(file)]
else:
    rows = [
        (frame.format(word), str(topic)) for topic, words in enumerate(TOPICS) for word in words for frame in FRAMES
    ]
rng = np.random.default_rng(0)
held_out, seen = np.split(rng.permutation(rows), [len(rows) // 5])
classes = sorted({label for _, label in rows})

tokenizer = transformers.AutoTokenizer.from_pretrained(args.model)
model = transformers.AutoModelForSequenceClassification.from_pretrained(
    args.model, id2label=dict(enumerate(classes)), ignore_mismatched_sizes=True, dtype=torch.float32
)


def batch_of(pairs: np.ndarray) -> dict[str, torch.Tensor]:
    """Padded only to its own longest text."""
    texts = tokenizer(pairs[:, 0].tolist(), padding=True, truncation=True, max_length=512, return_tensors="pt")
    labels = torch.tensor([classes.index(label) for label in pairs[:, 1]])
    return {"input_ids": texts.input_ids, "attention_mask": texts.attention_mask, "labels": labels}


example = batch_of(seen[:16])
free = {name: dict.fromkeys(range(x.ndim), torch.export.Dim.DYNAMIC) for name, x in example.items()}
net, blobs = og.from_torch(model.train(), example, free)
og.optim.AdamW(args.lr, clip_norm=1.0).minimize(net, "loss")

ws = og.Workspace(seed=0)
ws.update(blobs)
ws.run(net.init)
step = ws.compile(net, ["loss"])
for _ in progress(range(args.steps), "training"):
    step(batch_of(rng.choice(seen, 16)))

model.load_state_dict({name: torch.from_numpy(ws[name]) for name in blobs}, strict=False)  # tied weights come once
if args.output:
    model.save_pretrained(args.output)
    tokenizer.save_pretrained(args.output)
with torch.no_grad():
    batches = map(batch_of, np.split(held_out, range(16, len(held_out), 16)))
    right = torch.cat([model.eval()(**batch).logits.argmax(1) == batch["labels"] for batch in batches])
print(f"held-out accuracy in PyTorch {right.float().mean():.3f}")
