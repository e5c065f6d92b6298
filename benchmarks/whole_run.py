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

DECODE = """
import glob, sys, time, polars
started = time.perf_counter()
polars.read_parquet(glob.glob(sys.argv[1] + "/*.parquet"))
print(f"{time.perf_counter() - started:.1f} s")
"""

panel = paper_panel()
peers, linear = [], []
for _ in range(3):
    peers.append(measure(HERE / "peer_lightgbm.py", PAPER_PIPELINE, panel))
    linear.append(run_pipeline(PAPER_PIPELINE, "paper_size"))
peer, ours = median(peers), median(run for run, _ in linear)
manifest = next(manifest for run, manifest in linear if run.seconds == ours.seconds)
print(f"{manifest['rows']}, {manifest['features']} features, {manifest['candidates']:,} candidates")
print(f"Decoding the files alone: {measure('-c', DECODE, panel).output.strip()}")
print(f"Polars and LightGBM: {peer}; {peer.output.strip()}")
print(f"rareselect, linear: {ours}; {stage_shares(ours, manifest)}")
verdict("Time against the peer", ours.seconds / peer.seconds, at_most=0.5)
verdict("Peak GB", ours.gigabytes, at_most=1.5)
