"""chart.py TIMES_JSON PICTURE: draws what `compare.py --json` wrote."""

import json
import sys
from pathlib import Path

from matplotlib.figure import Figure

times = json.loads(Path(sys.argv[1]).read_text())
figure = Figure(figsize=(7, 3.6), layout="constrained")
axes = figure.add_subplot(xlabel="opgraph's speed, in times that of the fastest peer")
peers = {name: min((ms, peer) for peer, ms in each.items() if peer != "opgraph") for name, each in times.items()}
bars = axes.barh(list(times), [ms / times[name]["opgraph"] for name, (ms, _) in peers.items()])
axes.bar_label(bars, [f"{bar.get_width():.2f} ({peer})" for bar, (_, peer) in zip(bars, peers.values())], padding=3)
axes.axvline(1, color="gray", linewidth=1)
axes.margins(x=0.42)
axes.invert_yaxis()
figure.savefig(sys.argv[2], dpi=110)
