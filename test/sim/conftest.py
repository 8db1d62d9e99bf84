"""Lets the simulator's tests import the helper modules beside them."""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parent))
