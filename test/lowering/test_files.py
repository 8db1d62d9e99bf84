"""Whole files or none, wherever the commands and `built.save` write."""

import os
import resource
import stat
from contextlib import contextmanager
from pathlib import Path

import pytest
from click.testing import CliRunner

from tilewright.cli import main
from tilewright_lowering.opt import command
from tilewright_lowering.support import files

IR = Path(__file__).parents[1] / "runtime" / "Inputs" / "version_1" / "in_place.mlir"


@contextmanager
def room_for(size):
    """Stands for a disk that fills up."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_one_failure_keeps_every_file(tmp_path):
    files.write_all({tmp_path / "a": b"old a", tmp_path / "b": b"old b"})
    with pytest.raises(OSError, match="File too large") as caught, room_for(100):
        files.write_all({tmp_path / "a": b"new", tmp_path / "c": b"new", tmp_path / "b": bytes(200)})
    assert caught.value.filename == str(tmp_path / "b")
    assert contents(tmp_path) == {"a": b"old a", "b": b"old b"}


def test_links_and_permissions_stay(tmp_path):
    real, link, dangling, plain = (tmp_path / name for name in ("real", "link", "dangling", "plain"))
    real.touch()
    real.chmod(0o751)
    link.symlink_to("real")
    dangling.symlink_to(made := tmp_path / ("\u00e9" * 127))
    plain.touch()
    files.write_all({link: b"one", dangling: b"two"})
    assert link.is_symlink() and dangling.is_symlink() and (real.read_bytes(), made.read_bytes()) == (b"one", b"two")
    assert stat.S_IMODE(real.stat().st_mode) == 0o751 and made.stat().st_mode == plain.stat().st_mode


def test_a_read_only_file_is_not_replaced(tmp_path, monkeypatch):
    (path := tmp_path / "a").write_bytes(b"old")
    monkeypatch.setattr(os, "access", lambda path, mode: False)  # permissions would not stop root
    with pytest.raises(PermissionError):
        files.write_all({path: b"new"})
    assert contents(tmp_path) == {"a": b"old"}


def test_standard_output_goes_on_from_where_it_is(capfd):
    os.write(1, b"before ")
    files.write_all({Path("/dev/stdout"): b"it"})
    os.write(1, b" after")
    assert capfd.readouterr().out == "before it after"


def test_a_pipe_is_written_and_stays_one(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        files.write_all({pipe: b"through"})
        assert reader.read() == b"through" and pipe.is_fifo()


@pytest.mark.parametrize(
    ("program", "line", "names"),
    [
        (main, "compile {} -o k.ptx", ["k.ptx"]),
        (main, "compile {} -o k.c", ["k.c", "k.h"]),
        (main, "show {} -o k.html", ["k.html"]),
        (command.main, "{} -o k.mlir", ["k.mlir"]),
    ],
    ids=["ptx", "c", "show", "opt"],
)
def test_a_command_that_cannot_write_keeps_the_old_files(tmp_path, monkeypatch, program, line, names):
    def on_a_full_disk(results):
        with room_for(100):
            write_all(results)

    write_all = files.write_all
    monkeypatch.chdir(tmp_path)
    write_all({Path(name): b"old" for name in names})
    monkeypatch.setattr(files, "write_all", on_a_full_disk)
    result = CliRunner().invoke(program, [word.format(IR) for word in line.split()], catch_exceptions=False)
    assert result.exit_code == 1 and "cannot write k." in result.stderr and "File too large" in result.stderr
    assert contents(tmp_path) == dict.fromkeys(names, b"old")
