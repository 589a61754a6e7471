import warnings

import pytest
from ruamel.yaml.scanner import Scanner

from tokenmill import SettingError
from tokenmill_beam.job.file import JobFile

LEAST = "input: {path: corpus}\ntokenizer: org/model\noutput: {path: out}\n"


@pytest.fixture
def load(tmp_path):
    def load(text, *overrides):
        (tmp_path / "job.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return JobFile(tmp_path / "job.yaml", overrides).job

    return load


def test_paths_start_at_the_file_and_overrides_at_the_current_folder(load, tmp_path, monkeypatch):
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    job = load(LEAST, "output.path=o", "layout.length=8", "input.keep=[a, b]", "tokenizer.special_text=parse")
    assert job.input.path == (str(tmp_path / "corpus"),)
    assert job.output.path == str(tmp_path / "here/o")
    assert (job.tokenizer.path, job.tokenizer.special_text) == ("org/model", "parse")
    assert (job.layout.length, list(job.input.keep)) == (8, ["a", "b"])


def test_values_are_read_as_people_type_them(load, monkeypatch):
    monkeypatch.setenv("HOME", "/home/me")
    job = load(
        "\ufeffinput:\r\n  path: ~/corpus\r\n  text: no\r\n  keep: 007\r\n"
        "tokenizer: {kind: words, max_size: 30_000, min_freq: ~, add_special_tokens: no}\n"
        "layout: {length: 1e6, pad_token: [PAD], labels: yes}\noutput: {path: out, shard_size: 1.5 GiB}\nrunner:\n"
    )
    assert (job.input.path, job.input.text, list(job.input.keep)) == (("/home/me/corpus",), "no", ["007"])
    assert (job.tokenizer.max_size, job.tokenizer.min_freq, job.tokenizer.add_special_tokens) == (30000, None, False)
    assert (job.layout.length, job.layout.pad_token, job.layout.labels) == (10**6, "[PAD]", True)
    assert job.output.shard_size == 3 << 29


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ("layout:\n  lenght: 5", r"line 5: layout\.lenght: unknown key\. Did you mean 'length'"),
        ("layout: {seq_len: 5}", "Did you mean 'length'"),
        ("layuot: {}", r"line 4: layuot: .*Did you mean 'layout'"),
        ("layout: {shard_size: 5}", r"Did you mean output\.shard_size"),
        ("layout:\n\n  kind: paded", r"line 6: layout\.kind: must be .*Did you mean 'padded'"),
        ("layout: {kind: padded}", r"line 4: layout\.length: is required"),
        ("layout: {length: 1.5}", r"must be a whole number, not '1\.5'"),
        ("layout: {length: 0}", r"greater than or equal to 1"),
        ("layout: {labels: maybe}", r"must be true or false"),
        ("layout: {pad_side: left}", r"only applies when layout\.kind is padded"),
        ("layout: [padded]", r"layout: must be a map"),
        ("output: {path: b}", r"line 4: output is set twice, first on line 3"),
        ("layout:\n\tlength: 5", r"line 5: .*tab"),
        ("layout: {length: 5", r"not valid YAML"),
        ("layout: !!python/object/apply:os.getcwd []", r"layout: must be a map"),
        ("layout: " + "[" * 5000, r"nests deeper"),
        ("layout: &a [*a]", r"aliases"),
        ("".join(f"k{n + 1}: &k{n + 1} [{f'*k{n},' * 9 if n else 'x'}]\n" for n in range(12)), r"aliases"),
    ],
)
def test_a_mistake_gets_its_key_its_line_and_a_remedy(load, more, message):
    with pytest.raises(SettingError, match=message):
        load(LEAST + more)


@pytest.mark.parametrize(
    ("text", "overrides", "message"),
    [
        (LEAST, ["layout.lenght=5"], r"--set layout\.lenght: .*'length'"),
        (LEAST, ["layout.length"], r"key=value"),
        (LEAST, ["input.encoding=klingon"], r"not a text encoding"),
        (LEAST, ["input.path=http://host/a.jsonl"], r"s3://"),
        (LEAST.replace("out}", "~}"), [], r"line 3: output\.path: is required"),
        ("", [], r"a job file is a map"),
        (LEAST.encode("utf-16"), [], r"UTF-8"),
    ],
)
def test_wrong_calls_and_files(load, text, overrides, message):
    with pytest.raises(SettingError, match=message):
        load(text, *overrides)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (LEAST + 'layout:\n  pad_token: "\\U99999999"\n  length: 5\n', r"line 5: it is not valid YAML"),
        (LEAST + 'layout:\n  pad_token: "\\U00110000"\n  length: 5\n', r"line 5: it is not valid YAML"),
        (LEAST + "layout: !a%25zz {}\nrunner: {}\n", r"line 4: "),
        (LEAST + "layout: {pad_token: \x01}\n", r"line 4: .*unacceptable character"),
        ("# A job.\n%YAML 1.3\n\n---\n" + LEAST, r"line 2: the YAML version must be 1\.1 or 1\.2"),
        ("%YAML 1.3\n" + LEAST, r"line 1: the YAML version"),
        ("%YAML 2.0\n---\n" + LEAST, r"line 1: the YAML version"),
    ],
)
def test_text_that_trips_the_yaml_library_gets_its_line(load, text, message):
    with pytest.raises(SettingError, match=rf"job\.yaml, {message}"):
        load(text)


def test_an_override_that_trips_the_yaml_library_gets_its_key(load):
    with pytest.raises(SettingError, match=r"--set layout\.pad_token: it is not valid YAML"):
        load(LEAST, 'layout.pad_token="\\U99999999"')


def test_any_failure_within_the_yaml_library_gets_its_line(load, monkeypatch):
    def fail(*arguments):
        raise KeyError("unforeseen")

    monkeypatch.setattr(Scanner, "scan_flow_scalar", fail)
    with pytest.raises(SettingError, match="line 4: it is not valid YAML"):
        load(LEAST + "layout: {pad_token: 'a'}\nrunner: {}\n")


def test_a_reused_anchor_means_its_latest_value_and_gives_no_warning(load):
    with warnings.catch_warnings(record=True, action="always") as shown:
        job = load("input: {path: &a corpus, text: &a body, keep: *a}\ntokenizer: org/model\noutput: {path: out}\n")
    assert list(job.input.keep) == ["body"]
    assert shown == []


def test_a_credential_in_a_path_is_refused_without_being_shown(load):
    with pytest.raises(SettingError, match="must not hold credentials") as refusal:
        load(LEAST, "input.path=s3://key:sec/ret@bucket/a.jsonl")
    assert "sec/ret" not in str(refusal.value)
