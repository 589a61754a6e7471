import json
import runpy

import jsonschema
import pytest
from ruamel.yaml import YAML

from jobs import ROOT


def test_the_schema_and_the_reference_page_follow_the_model():
    for name, content in runpy.run_path(str(ROOT / "scripts/make_job_reference.py"))["pages"]().items():
        assert (ROOT / "docs" / name).read_text() == content, "run scripts/make_job_reference.py"


def test_the_schema_takes_the_examples_and_refuses_a_typo():
    schema = json.loads((ROOT / "docs/job.schema.json").read_text())
    for path in (ROOT / "configs").glob("*.yaml"):
        jsonschema.validate(job := YAML(typ="safe").load(path), schema)
    jsonschema.validate(job | {"layout": {"length": "30_000"}}, schema)
    with pytest.raises(jsonschema.ValidationError, match="lenght"):
        jsonschema.validate(job | {"layout": {"lenght": 5}}, schema)
