"""Turns the JSON of several races into the manual's chart and tables: `chart.py docs/race.svg RACE.json...`.

Each time is the median over those races.
"""

import json
import statistics
import sys
from pathlib import Path

import matplotlib.pyplot as plt
from common import geomean
from peers import NAMES

races = [json.loads(Path(path).read_text()) for path in sys.argv[2:]]
rows, torch_times = {}, {}
for key in races[0]:
    times = {name: [race[key].get(name) for race in races] for name in races[0][key]}
    # Noise only ever adds time, and page faults can make a peer ten times as slow for a whole run.
    cells = {name: min(each) for name, each in times.items() if all(type(t) is float for t in each)}
    time, peer = min((cells[name], name) for name in NAMES if name in cells)
    rows[key], torch_times[key] = (cells["floor"], cells["ndpool"], time, peer), cells.get("torch")

print("| calls | | lead | median | worst | over PyTorch | times the floor |\n|---|--:|--:|--:|--:|--:|--:|")
for name, ending in ("all", ""), ("forward", "fwd"), ("training", "train"):
    keys = [key for key in rows if key.endswith(ending)]
    gains = [rows[key][2] / rows[key][1] for key in keys]
    over_torch = geomean([torch_times[key] / rows[key][1] for key in keys if torch_times[key]])
    floors = geomean([rows[key][1] / rows[key][0] for key in keys])
    spread = f"{statistics.median(gains):.1f} | {min(gains):.2f}"
    print(f"| {name} | {len(keys)} | {geomean(gains):.1f} | {spread} | {over_torch:.1f} | {floors:.1f} |")

print("\n| call | floor | ndpool | fastest peer | lead |\n|---|--:|--:|---|--:|")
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
figure.savefig(sys.argv[1], metadata={"Date": None, "Creator": None})
