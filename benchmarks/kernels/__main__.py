"""Times kernels as users first write them against Triton twins, and the README's matmul against cuBLAS.

It needs a GPU and Triton. Speed is the peer's time over ours. `benchmarks.kernels.cliffs` needs neither.
"""

import argparse
from functools import partial

import torch
import triton
from benchmarks.kernels.catalogue import matching
from benchmarks.kernels.measuring import against_cublas, against_twin
from benchmarks.kernels.outcomes import ROWS, summary
from benchmarks.kernels.workers import run_all

MATMULS = {f"matmul {size}³": size for size in (4096, 8192)}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.kernels", description=__doc__)
    parser.add_argument("patterns", nargs="*", help="parts of cases' names, such as norm or /awkward")
    parser.add_argument("--row", action="append", choices=ROWS, help="one row of the summary; may be repeated")
    parser.add_argument("--rounds", type=int, default=20)
    options = parser.parse_args()
    rows = options.row or [name for name in ROWS if name != "matmul" or not options.patterns]
    cases = matching(*options.patterns) if {"kernels", "compile"} & set(rows) else []
    cases = [case for case in cases if "kernels" in rows or case.name.endswith("/friendly")]
    jobs = {name: partial(against_cublas, size, options.rounds) for name, size in MATMULS.items() if "matmul" in rows}
    jobs |= {case.name: partial(against_twin, case, options.rounds) for case in cases}
    if not jobs:
        parser.error(f"no case's name holds any of {options.patterns}; names are like softmax/friendly")
    if torch.version.cuda is None:
        parser.error("this needs an NVIDIA GPU and a CUDA build of torch")
    print("| Case | Speed | Our time, configuration and compile time | The peer's |\n" + "|---" * 4 + "|", flush=True)
    outcomes = run_all(jobs)
    for card in {each.card for each in outcomes.values()}:
        print(f"\n{card}, torch {torch.__version__}, Triton {triton.__version__}\n")
    print(*summary(rows, outcomes), sep="\n")
    if failed := [name for name in jobs if name not in outcomes]:
        raise SystemExit(f"\nThe figures leave out what failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
