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
peers, checks, runs = [], [], {name: [] for name in SETTINGS}
default = [part for override in DEFAULT_MODEL for part in ("--set", override)]
for _ in range(3):
    peers.append(measure(HERE / "peer_lightgbm.py", PAPER_PIPELINE, panel))
    for name, overrides in SETTINGS.items():
        runs[name].append(run_pipeline(PAPER_PIPELINE, "paper_size", *overrides))
    checks.append(measure("-m", "rareselect", "check", PAPER_PIPELINE, *default))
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
check, whole = median(checks), median(run for run, _ in runs["default"])
print(f"\ncheck: {check}")
verdict("  Time against the default run", check.seconds / whole.seconds, at_most=0.2)
