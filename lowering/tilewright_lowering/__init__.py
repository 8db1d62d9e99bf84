"""From `tile` IR to PTX. Importing this package loads no MLIR; `tilewright_lowering.pipeline` does.

The package has no public Python names: use `tilewright`, or the `tilewright-opt` command.
"""

__all__: list[str] = []
