"""The examples' plots."""

from pathlib import Path

from matplotlib.figure import Figure


def save_losses(losses: list[float], title: str, path: Path) -> None:
    figure = Figure(figsize=(6, 4), layout="constrained")
    figure.add_subplot(title=title, xlabel="step", ylabel="loss", yscale="log").plot(losses, linewidth=0.8)
    save(figure, path)


def save(figure: Figure, path: Path) -> None:
    figure.savefig(path, dpi=150)
    print(f"wrote {path}")
