"""Print polyad beside TensorLy and pyttb: time, error, ratio and peak memory."""

import argparse
import json
import re
from dataclasses import asdict
from pathlib import Path

import numpy as np
import tensorly

from benchmarks.cases import CASES
from benchmarks.measure import measure, two_products_seconds
from benchmarks.workloads import MissingDataError
from polyad.backend import Placement


def main(argv=None):
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--backend", default="numpy")
    parser.add_argument("--device")
    parser.add_argument("--dtype", default="float64", choices=["float32", "float64"])
    parser.add_argument("--order", default="C", choices=["C", "F"], help="memory layout")
    parser.add_argument("--only", default="", help="a pattern that case names must match")
    parser.add_argument("--runs", type=int, default=3, help="least runs behind each median")
    parser.add_argument("--json", type=Path, help="also write the results here")
    options = parser.parse_args(argv)

    rows = []
    print(f"{'':34}{'time':>11}{'first call':>12}{'error':>13}{'extra memory':>14}{'ratio':>8}")
    for case in CASES:
        if re.search(options.only, case.name):
            try:
                rows.append(compare(case, options))
            except MissingDataError as reason:
                print(f"{case.name}: skipped, since {reason}")
            if options.json:
                options.json.write_text(json.dumps(rows, indent=1) + "\n")
    return rows


def compare(case, options):
    backend, device = Placement.named(options.backend, options.device)
    host = np.asarray(case.make(), dtype=options.dtype, order=options.order)
    x = backend.place(host, device)
    print(case.name)
    with backend.precision(x):
        ours = measure(case.ours, x, host, max(options.runs, 3))
        show("polyad", ours, ours, case, host)
        peers = {}
        for name, peer in case.peers.items():
            with tensorly.backend_context({"torch": "pytorch"}.get(backend.name, backend.name)):
                given = peer.prepare(host) if hasattr(peer, "prepare") else x
                peers[name] = measure(peer, given, host, options.runs)
            show(name, peers[name], ours, case, host)
        floor = two_products_seconds(x, case.gemm_columns) if case.gemm_columns else None
    fastest = min(peers.values(), key=lambda peer: peer.seconds)
    ratio = fastest.seconds / ours.seconds
    # A fixed number of sweeps on noise has no solution whose error could be compared.
    as_good = case.per > 1 or ours.error <= 1.0001 * fastest.error
    verdict = ("met" if ratio >= case.target else "MISSED") if as_good else "MISSED: larger error"
    against_floor = f"; {ours.seconds / case.per / floor:.2f} of two bare products" if floor else ""
    print(
        f"    {ratio:.1f}× the fastest peer, target {case.target}×: {verdict}{against_floor}",
        flush=True,
    )
    return {
        "case": case.name,
        "target": case.target,
        "ratio": ratio,
        "per": case.per,
        "tensor_bytes": host.nbytes,
        "results": {name: asdict(result) for name, result in ({"polyad": ours} | peers).items()},
    }


def show(name, result, ours, case, host):
    print(
        f"    {name:30}{1e3 * result.seconds / case.per:8.1f} ms"
        f"{1e3 * result.first_seconds / case.per:9.1f} ms{result.error:13.6g}"
        f"{result.extra_bytes / host.nbytes:10.2f} × x{result.seconds / ours.seconds:7.1f}×",
        flush=True,
    )


if __name__ == "__main__":
    main()
