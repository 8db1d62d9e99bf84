"""Small programs that exercise each instruction family of an H100, for comparing the simulator with the card.

Run this file on an H100 to record `h100-families.json`, which lets machines with no GPU make the same comparison.
"""

import json
from pathlib import Path

from families import control, copies, elementwise, matrices
from families.case import digest

RECORD = Path(__file__).with_name("h100-families.json")

CASES = {name: elementwise.elementwise(specs) for name, specs in elementwise.elementwise_cases()}
CASES |= {"approximate": elementwise.approximate_case(), "control": control.control_case()}
for cases in matrices.matrix_cases, copies.copy_cases, control.warp_cases, matrices.wmma_cases, copies.signal_cases:
    CASES |= cases()

if __name__ == "__main__":
    from tilewright.cli.check_gpu import run_on_gpu

    digests = {name: digest(case.run(run_on_gpu)) for name, case in CASES.items() if not case.tolerance}
    RECORD.write_text(json.dumps(digests, indent=1) + "\n")
