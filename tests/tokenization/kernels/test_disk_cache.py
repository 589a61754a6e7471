import errno
import os
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest

from tokenmill import SettingError
from tokenmill.kernels.jit import kernel


def double(number):
    return int(2 * number)


def run(argument=21):
    """The result from a kernel that nothing has called yet, and whether that came from the cache."""
    with mock.patch("tokenmill.kernels.jit._explain_the_pause") as compiling:
        return kernel(double)(argument), not compiling.called


def files_in(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_each_variant_is_compiled_once_and_has_its_own_file(folder):
    assert [run(21), run(1.5)] == [(42, False), (3, False)]
    assert [run(1.5), run(21)] == [(3, True), (42, True)]
    assert len(files_in(folder)) == 2


DAMAGE = {
    "emptied": lambda content: b"",
    "halved": lambda content: content[: len(content) // 2],
    "zeroed in part": lambda content: content[:16] + bytes(400) + content[416:],
    "lengthened": lambda content: content + b"\0",
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_file_is_compiled_again_and_replaced(folder, damage):
    run()
    [file] = files_in(folder)
    file.write_bytes(DAMAGE[damage](file.read_bytes()))
    assert [run(), run()] == [(42, False), (42, True)]


def test_one_variant_s_code_does_not_pass_for_another_s(folder):
    run(1.5)
    [for_floats] = files_in(folder)
    run(21)
    [for_integers] = set(files_in(folder)) - {for_floats}
    for_floats.write_bytes(for_integers.read_bytes())
    assert run(1.5) == (3, False)


def test_kernels_run_where_the_folder_cannot_be_made(folder):
    folder.write_text("a file in its place")
    assert [run(), run()] == [(42, False), (42, False)]


def test_a_full_disk_leaves_nothing_behind(folder, monkeypatch):
    def write_a_little(path, content):
        with path.open("wb") as file:
            file.write(content[:100])
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", write_a_little)
    assert run() == (42, False)
    assert files_in(folder) == []


def test_another_process_runs_the_kernel_without_numba(folder):
    run()
    program = f"""
import sys
sys.modules["numba"] = None
sys.path.append({str(Path(__file__).parent)!r})
import {__name__} as test
print(test.run())
"""
    environment = os.environ | {"NUMBA_CACHE_DIR": str(folder)}
    assert subprocess.check_output([sys.executable, "-c", program], env=environment, text=True) == "(42, True)\n"


def test_a_constant_from_any_module_of_the_package_is_compiled_anew(folder, tmp_path):
    (tmp_path / "package/other").mkdir(parents=True)
    (tmp_path / "package/__init__.py").write_text("""
from package.other.constants import ANSWER
from tokenmill.kernels.jit import kernel
@kernel
def answer():
    return ANSWER
""")
    for answer in ("41", "42"):
        (tmp_path / "package/other/constants.py").write_text(f"ANSWER = {answer}")
        command = [sys.executable, "-B", "-c", "import package; print(package.answer())"]
        assert subprocess.check_output(command, cwd=tmp_path, text=True).strip() == answer


def test_numba_s_switch_is_named_where_it_stops_a_compilation(folder, monkeypatch):
    monkeypatch.setattr("numba.config.DISABLE_JIT", True)
    with pytest.raises(SettingError, match="NUMBA_DISABLE_JIT"):
        run()
