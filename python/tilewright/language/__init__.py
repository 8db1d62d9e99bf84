"""From a Python function to `tile` IR, by interpreting its syntax tree.

Whatever is known at compile time is an ordinary Python object, and Python computes with it. Scalars, tiles, tensors
and rings stand for IR values, and computing with them builds ops. The public names are those of `tilewright`;
only `host` may be imported without loading MLIR.
"""

__all__: list[str] = []
