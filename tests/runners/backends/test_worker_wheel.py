from importlib.metadata import version

from wheel.wheelfile import WheelFile

from tokenmill_run.backends.worker_wheel import build_wheel


def test_the_wheel_holds_code_and_templates_and_pins_what_they_import(tmp_path, monkeypatch):
    package = tmp_path / "tokenmill_beam"
    package.mkdir()
    for name in ("code.py", "page.jinja", "code.pyc"):
        (package / name).write_text(name)
    monkeypatch.setattr("tokenmill_beam.job.code.__file__", str(package / "job/code.py"))

    with WheelFile(build_wheel(tmp_path)) as wheel:
        files = {name: wheel.read(name) for name in wheel.namelist()}  # Each read is checked against RECORD.
        metadata = files[f"{wheel.dist_info_path}/METADATA"].decode()

    shipped = [name for name in files if name.startswith("tokenmill_beam/")]
    assert shipped == ["tokenmill_beam/code.py", "tokenmill_beam/page.jinja"]
    for name in ("apache-beam", "jinja2", "loky", "xxhash", "zlib-ng"):
        assert f"Requires-Dist: {name}=={version(name)}\n" in metadata
    assert "trafilatura" not in metadata
