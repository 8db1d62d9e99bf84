"""Builds the page of `tilewright show`. The package has no public Python names."""

__all__: list[str] = []
