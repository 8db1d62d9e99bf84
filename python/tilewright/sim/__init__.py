"""Runs PTX on the CPU and reports its synchronisation hazards.

The rules come from the PTX ISA. Nothing here is shared with the compiler, so one wrong declaration cannot fool both.
"""

from tilewright.sim.launch import run
from tilewright.sim.machine.tensor_map import TensorMap
from tilewright.sim.report import Finding, Report, SimulationError, TooLargeError, Traffic

__all__ = ["Finding", "Report", "SimulationError", "TensorMap", "TooLargeError", "Traffic", "run"]
