"""`tw.Bundle`: compiled variants, which launches of their kernels find by themselves. It needs no compiler.

The file is a zip archive of a manifest and of saved kernels.
"""

import functools
import hashlib
import io
import json
import os
import sys
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from tilewright.runtime.program import Program
from tilewright.runtime.storage import records, saved
from tilewright_lowering.support import files

FORMAT = 1
PATH_VARIABLE, STRICT_VARIABLE = "TILEWRIGHT_BUNDLE", "TILEWRIGHT_STRICT"
_MANIFEST = "manifest.json"


@dataclass(frozen=True)
class Entry:
    description: str
    call: str  # the fingerprint of the kernel's function, options, constants and kinds of arguments
    reads: str  # and of all that it reads from Python
    code: int  # which of the saved kernels serves it; variants with the same IR share one


@dataclass(frozen=True)
class _Manifest:
    format: int
    python: str
    sources: str
    target: str
    sm_count: int
    entries: tuple[Entry, ...]


@functools.cache
def _identity() -> tuple[str, str]:
    """Fingerprints hold bytecode, and do not look into Tilewright's own functions."""
    sources = sorted(Path(__file__).parents[2].rglob("[!.]*.py"))
    digest = hashlib.sha256(b"".join(hashlib.sha256(file.read_bytes()).digest() for file in sources))
    return sys.implementation.cache_tag, digest.hexdigest()


class Bundle:
    """What `tw.precompile` gives. Once it is installed, a launch that it has the code for compiles nothing."""

    def __init__(self, target: str, sm_count: int, entries: Sequence[Entry], code: Sequence[bytes]) -> None:
        self.target, self.sm_count = target, sm_count
        self._entries, self._code = tuple(entries), tuple(code)
        programs = [saved.read(io.BytesIO(each), f"{number}.twk")[0] for number, each in enumerate(code)]
        self._programs: dict[str, dict[str, Program]] = {}
        for entry in entries:
            self._programs.setdefault(entry.call, {})[entry.reads] = programs[entry.code]

    @property
    def kernels(self) -> list[str]:
        """A line for each variant that it holds."""
        return [entry.description for entry in self._entries]

    def install(self, *, strict: bool = False) -> Self:
        """Serves all threads from now on. With `strict`, a launch that would compile raises `tw.NotBundled`."""
        _installed()[self] = bool(strict)
        return self

    def uninstall(self) -> None:
        """Variants that have been launched keep their code."""
        _installed().pop(self, None)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes one file, which may be moved. A save that fails leaves the old one."""
        files.write_all({Path(path): self._as_bytes()})

    def _as_bytes(self) -> bytes:
        manifest = _Manifest(FORMAT, *_identity(), self.target, self.sm_count, self._entries)
        members = {f"{number}.twk": code for number, code in enumerate(self._code)}
        return saved.zipped({_MANIFEST: json.dumps(records.plain(manifest), indent=1), **members})

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """The bundle that `save` wrote, with the same version of Tilewright and the same minor version of Python."""
        with Path(path).open("rb") as file:
            try:
                with zipfile.ZipFile(file) as archive:
                    manifest = records.typed(_Manifest, json.loads(saved.member(archive, _MANIFEST)))
                    if (manifest.format, manifest.python, manifest.sources) == (FORMAT, *_identity()):
                        count = len({entry.code for entry in manifest.entries})
                        code = [saved.member(archive, f"{number}.twk") for number in range(count)]
                        return cls(manifest.target, manifest.sm_count, manifest.entries, code)
            except (*saved.DAMAGE, IndexError) as error:
                cause = error.args[-1] if error.args else "it ends too soon"
                raise ValueError(f"{path} is not a sound bundle ({cause}); make it again") from None
        python = _identity()[0]
        maker = "another version of Tilewright" if manifest.python == python else f"{manifest.python}, not {python}"
        raise ValueError(f"{path} was made by {maker}; make it again with the versions that will serve it")

    def __repr__(self) -> str:
        return f"<tw.Bundle of {len(self._entries)} kernels for {self.target} with {self.sm_count} SMs>"


@functools.cache
def _installed() -> dict[Bundle, bool]:
    """With whether each is strict. Those that the environment names are read when a kernel is first needed."""
    paths = list(filter(None, os.environ.get(PATH_VARIABLE, "").split(os.pathsep)))
    if (strict := os.environ.get(STRICT_VARIABLE, "").strip() or "0") not in ("0", "1"):
        raise ValueError(f"{STRICT_VARIABLE} is {strict!r}; set it to 1 or 0")
    if strict == "1" and not paths:
        raise ValueError(f"{STRICT_VARIABLE} is set and {PATH_VARIABLE} is not; set that to a bundle's path")
    try:
        return {Bundle.load(path): strict == "1" for path in paths}
    except OSError as error:
        cause = f"{PATH_VARIABLE} names {error.filename}, which cannot be read ({error.strerror})"
        raise ValueError(f"{cause}; correct the path, or unset it") from None


def any_installed() -> bool:
    return bool(_installed())


def is_strict() -> bool:
    return any(list(_installed().values()))


def find(call: str, reads: str) -> Program | None:
    found = (bundle._programs.get(call, {}).get(reads) for bundle in list(_installed()))
    return next(filter(None, found), None)


def why_missing(call: str | None) -> str:
    bundles = list(_installed())
    if any(call in bundle._programs for bundle in bundles):
        return "a helper or a global that it reads has changed since the bundle was made; make the bundle again"
    gpus = " and ".join(sorted({f"{bundle.target} with {bundle.sm_count} SMs" for bundle in bundles}))
    return (
        f"what is installed was made for {gpus}; make a bundle for this GPU and this kernel's present code, "
        "from a workload that has this launch"
    )
