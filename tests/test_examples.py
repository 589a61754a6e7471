import pytest

from jobs import ROOT
from tokenmill_run import run_job


@pytest.mark.parametrize("job", sorted((ROOT / "configs").glob("*.yaml")), ids=lambda path: path.stem)
def test_every_example_job_runs(job, tmp_path):
    settings = [f"output.path={tmp_path / 'out'}"]
    if job.stem == "encoded":
        cleaned = run_job(job.with_stem("cleaned"), [f"output.path={tmp_path / 'cleaned'}"])
        settings.append(f"input={cleaned.path}")
    manifest = run_job(job, settings).manifest
    assert manifest.rows > 0
    assert manifest.rejected == manifest.dropped == 0
