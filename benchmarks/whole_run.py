"""A whole run at the paper's size against the Polars and LightGBM script.

python benchmarks/whole_run.py
"""

from harness import (
    HERE,
    PAPER_PIPELINE,
    measure,
    median,
    paper_panel,
    run_pipeline,
    stage_shares,
    verdict,
)

LOGISTIC = ["selection.model=logistic", "selection.backward=true"]
SETTINGS = {
    "linear": [],
    "logistic without tails": [*LOGISTIC, "features.tails=false"],
    "logistic": LOGISTIC,
    "guided": [*LOGISTIC, "scorecard.guide=boosted", "scorecard.max_terms=40"],
}
TARGETS = {"linear": 0.5, "logistic without tails": 1, "guided": 1}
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
    if name in TARGETS:
        verdict("  Time against the peer", ours.seconds / peer.seconds, at_most=TARGETS[name])
        verdict("  Peak GB", ours.gigabytes, at_most=1.5)
