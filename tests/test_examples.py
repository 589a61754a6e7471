import pytest

from jobs import ROOT
from tokenmill_run import run_job


@pytest.mark.parametrize("job", sorted((ROOT / "configs").glob("*.yaml")), ids=lambda path: path.stem)
def test_every_example_job_runs(job, tmp_path):
    manifest = run_job(job, [f"output.path={tmp_path}"]).manifest
    assert manifest.rows > 0
    assert manifest.rejected == manifest.dropped == 0
