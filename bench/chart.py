"""Turns the JSON of a race into the manual's chart and table: `chart.py race.json docs/race.svg`."""

import json
import sys
from pathlib import Path

import matplotlib.pyplot as plt
from peers import NAMES

race = json.loads(Path(sys.argv[1]).read_text())
rows = {}
for key, cells in race.items():
    time, peer = min((cells[name], name) for name in NAMES if isinstance(cells.get(name), float))
    rows[key] = cells["floor"], cells["ndpool"], time, peer

print("| row | floor | ndpool | fastest peer | lead |\n|---|--:|--:|---|--:|")
for key, (floor, ours, theirs, peer) in rows.items():
    print(f"| {key} | {floor:,.0f} | {ours:,.0f} | {theirs:,.0f} {peer} | {theirs / ours:.2f} |")

leads = sorted((theirs / ours, key) for key, (_, ours, theirs, _) in rows.items())
plt.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "ndpool"}
figure, axes = plt.subplots(figsize=(11, 4.2), layout="constrained")
colours = ["tab:orange" if key.endswith("train") else "tab:blue" for _, key in leads]
axes.bar([key for _, key in leads], [lead - 1 for lead, _ in leads], bottom=1, color=colours)
axes.set(yscale="log", xlim=(-1, len(leads)), ylabel="times as fast")
axes.set_yticks(ticks := [1, 2, 4, 10, 30, 100], map(str, ticks))
axes.set_title("ndpool against each row's fastest peer: forward (blue), forward and backward (orange)")
axes.tick_params("x", labelrotation=90, labelsize=6.5)
axes.grid(axis="y", alpha=0.3)
figure.savefig(sys.argv[2], metadata={"Date": None, "Creator": None})
