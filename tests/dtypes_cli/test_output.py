"""An output appears whole or not at all, and replaces nothing that it should not."""

import os
import resource
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import conversions

ROOT = Path(__file__).parents[2]


def shell(line, limit=None, **options):
    """Run the command in a process of its own, whose files can hold only `limit` bytes."""

    def restrict():
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))

    return subprocess.run(
        [sys.executable, "-B", "-u", "-m", "dtypes_cli", *line.split()],
        env=os.environ | {"PYTHONPATH": str(ROOT)},
        preexec_fn=restrict if limit else None,
        stderr=subprocess.PIPE,
        text=True,
        **options,
    )


@pytest.fixture(autouse=True)
def inputs(cli):
    np.save("x.npy", np.ones(3000, np.float32))
    conversions.save("q", {"w": conversions.quantize(np.ones(512), "mxfp4")})


@pytest.mark.parametrize("line", ["encode fp8 x.npy", "dequantize q"])
def test_a_size_limit_leaves_the_old_file(line):
    Path("out.npy").write_text("precious")
    result = shell(f"{line} -o out.npy --force", limit=1024)
    assert (result.returncode, result.stderr) == (1, "dtypes: out.npy: File too large\n")
    assert Path("out.npy").read_text() == "precious"
    assert sorted(map(str, Path().iterdir())) == ["out.npy", "q", "x.npy"]


def test_unbuffered_output_is_not_cut_in_silence():
    with Path("codec.h").open("w") as output:
        result = shell("header cuda -f fp8", limit=1024, stdout=output)
    assert (result.returncode, result.stderr) == (1, "dtypes: File too large\n")


def test_standard_input_is_never_replaced():
    with Path("x.npy").open("rb") as source:
        assert "same file" in shell("encode fp8 -o x.npy --force", stdin=source).stderr
    assert np.load("x.npy").dtype == np.float32


@pytest.mark.parametrize("line", ["header c -f fp4", "header metal -f fp4", "vectors fp4"])
@pytest.mark.parametrize("name", ["model.pt", "config.json", "kernel.cu"])
def test_text_replaces_another_kind_of_file_only_by_force(cli, line, name):
    Path(name).write_text("precious")
    assert "--force" in cli.error(f"{line} -o {name}")
    assert Path(name).read_text() == "precious"
    cli.text(f"{line} -o {name} --force")
    cli.text(f"{line} -o {name}")  # its own output can be made again
    assert Path(name).read_text() == cli.run(line).stdout


@pytest.mark.parametrize(
    "line", ["header c -f fp4", "encode fp8 1 --force", "dequantize q --force", "plot"]
)
def test_a_loop_of_links_as_the_output(cli, line):
    name = {"header": "loop.h", "plot": "loop.png"}.get(line.split()[0], "loop.npy")
    Path(name).symlink_to(name)
    assert f"{name}: Too many levels of symbolic links" in cli.error(f"{line} -o {name}")
