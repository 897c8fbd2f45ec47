"""Converts a small model of each known kind in many ways, and loads whatever is not refused.

Usage: python -m tests.long.loaders transformers|vllm [MODEL_TYPE[:FLOAT_TYPE] ...]
It needs the `peers` group, and for vLLM what `vllm_loading` says. The exit status is 1 if a loader
fails on an output that was written for it, or gets other values than ours.
"""

import sys
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

from conversions.checkpoints import convert
from conversions.checkpoints._loaders.model_kinds import KNOWN_KINDS, RUN_IN_VLLM
from tests import loading
from tests.architectures import save_small_model


def outcomes(model, loader, find_fault, scratch):
    """For each conversion, "loaded", "refused" or what went wrong."""
    source, target = save_small_model(scratch / "in", *model.split(":")), scratch / "out"
    for case, (fmt, options) in loading.conversions_of(source).items():
        try:
            convert(source, target, fmt, loader=loader, force=True, **options)
        except ValueError:
            yield case, "refused"
        else:
            decoded = loading.write_decoded(target, scratch / "decoded")
            yield case, find_fault(target, decoded) or "loaded"


def main(loader, *models):
    find_fault, usual = loading.transformers_fault, KNOWN_KINDS
    if loader == "vllm":
        from tests.long.vllm_loading import vllm_fault

        find_fault, usual = vllm_fault, RUN_IN_VLLM.split()
    counts = Counter()
    for model in models or usual:
        with TemporaryDirectory() as scratch:
            found = dict(outcomes(model, loader, find_fault, Path(scratch)))
        faults = {case: x for case, x in found.items() if x not in ("loaded", "refused")}
        refused = [case for case, outcome in found.items() if outcome == "refused"]
        print(
            model,
            f"refused: {' '.join(refused)}",
            f"FAULTS: {faults}" if faults else "",
            flush=True,
        )
        counts.update("faults" if case in faults else found[case] for case in found)
    print(f"{len(models or usual)} models: {dict(counts)}")
    return bool(counts["faults"])


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
