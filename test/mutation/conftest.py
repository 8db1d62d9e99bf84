"""Lets the tests import the mutants beside them, and the workloads that those are made from."""

import sys
from pathlib import Path

sys.path += [str(Path(__file__).parent), str(Path(__file__).parents[1] / "faults")]
