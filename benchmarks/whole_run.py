"""A whole run at the paper's size against the Polars and LightGBM script.

python benchmarks/whole_run.py
"""

from harness import (
    DEFAULT_MODEL,
    HERE,
    PAPER_PIPELINE,
    measure,
    median,
    paper_panel,
    run_pipeline,
    stage_shares,
    verdict,
)

SETTINGS = {
    "linear": [],
    "default": DEFAULT_MODEL,
}
TARGETS = {"linear": (0.35, 1), "default": (0.5, 1)}  # share of the time, and GB
DECODE = """
import glob, sys, time, polars
started = time.perf_counter()
polars.read_parquet(glob.glob(sys.argv[1] + "/*.parquet"))
print(f"{time.perf_counter() - started:.1f} s")
"""

panel = paper_panel()
peers, runs = [], {name: [] for name in SETTINGS}
for _ in range(3):
    peers.append(measure(HERE / "peer_lightgbm.py", PAPER_PIPELINE, panel))
    for name, overrides in SETTINGS.items():
        runs[name].append(run_pipeline(PAPER_PIPELINE, "paper_size", *overrides))
peer = median(peers)
print(f"Decoding the files alone: {measure('-c', DECODE, panel).output.strip()}")
print(f"Polars and LightGBM: {peer}; {peer.output.strip()}")
for name, repeats in runs.items():
    ours = median(run for run, _ in repeats)
    manifest = next(manifest for run, manifest in repeats if run.seconds == ours.seconds)
    print(f"\n{name}: {manifest['features']} features, {manifest['candidates']:,} candidates")
    print(f"  {ours}; {stage_shares(ours, manifest)}")
    verdict("  Time against the peer", ours.seconds / peer.seconds, at_most=TARGETS[name][0])
    verdict("  Peak GB", ours.gigabytes, at_most=TARGETS[name][1])
