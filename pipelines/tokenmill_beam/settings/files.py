"""The keys that say where some files are, and how to read a text from each of their records."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, PlainSerializer

from tokenmill_beam.settings import Section
from tokenmill_beam.settings.fields import TextField
from tokenmill_beam.settings.formats import INPUT_FORMATS
from tokenmill_beam.settings.paths import InputPaths, last_name
from tokenmill_beam.settings.values import Distinct, Encoding, Number, OneOrMore, Text, location, one_of


def _untyped(value: Any) -> Any:
    names = [value] if isinstance(value, str) else value
    if not isinstance(names, list | tuple):
        return value
    if not all(isinstance(name, str) for name in names):
        raise ValueError("must be a list of names, or a map of name to type")
    return dict.fromkeys(names)


KeptFields = Annotated[
    dict[str, str | None], BeforeValidator(_untyped, json_schema_input_type=str | list[str] | dict[str, str | None])
]


def _in_a_file(reference: str) -> str:
    path, _, function = reference.rpartition(":")
    if not path.endswith(".py") or not function.isidentifier():
        raise ValueError("must be a file and a function in it, such as steps.py:strip_menus")
    return f"{location(path)}:{function}"


FunctionReference = Annotated[str, AfterValidator(_in_a_file), PlainSerializer(last_name, when_used="json")]


class FileSettings(Section):
    path: InputPaths
    """A file, folder, glob or list of them; local, `s3://`, `gs://` or `hf://datasets/...`. Or a map of split to
    those, such as `{train: train.csv, test: test.csv}`."""
    format: Annotated[str, one_of(INPUT_FORMATS)] | None = None
    """By default, the files' extensions decide."""
    text: TextField = "text"
    """The field to encode. `meta.body` reaches into objects. Any field may be a format string of several, such as
    `{format: "{title}: {body}"}`, in which `{title?}` is optional."""
    text_unit: Literal["line", "paragraph", "file"] = "line"
    """What a record is in a text file. Blank lines are not records. Prose that is packed or shuffled has to say."""
    encoding: Encoding = "utf-8"
    """The encoding of text, CSV, PGN, CoNLL and JSON files."""
    delimiter: Annotated[str, Field(min_length=1, max_length=1)] | None = None
    """For CSV and TSV. By default, whichever of comma, semicolon, tab and bar separates the header's names."""
    quotes: bool | None = None
    """For CSV and TSV: whether quotation marks enclose values, or are ordinary text. Unset, they enclose values,
    but a TSV file that reads well both ways is refused."""
    escape: Literal["double", "backslash"] = "double"
    """For CSV and TSV: whether a quotation mark within a value is written twice, or after a backslash as by Spark."""
    columns: Annotated[tuple[Text, ...], Field(min_length=1), OneOrMore, Distinct] | None = None
    """For CSV and TSV files without a header: the names of their columns."""
    records: Text | None = None
    """For JSON: the key of the list of records in an object around them. By default, its only list of objects."""

    @property
    def all_paths(self) -> list[str]:
        return [path for paths in self.path.values() for path in paths] if isinstance(self.path, dict) else [*self.path]


class ReadSettings(FileSettings):
    """The keys of `input` that readers need, whatever the shape of the records."""

    map: FunctionReference | None = None
    """`file.py:name`: [your function](input.md#any-other-layout) from a record to a dict, a list of them or None."""
    keep: KeptFields = {}
    """Columns copied to each row: a list, or a map of name to type (`string`, `int64`, `list<float32>`, ...)."""
    id: Text | None = None
    """The field that names a record, such as its URL. It goes into the origins, for `tokenmill trace`."""
    limit: Annotated[Number, Field(ge=1)] | None = None
    """Read only the first so many records of each given split, for a trial."""
    on_bad_record: Literal["fail", "skip"] = "fail"
    """With `skip`, bad records are counted, and listed in `rejected.jsonl`."""
