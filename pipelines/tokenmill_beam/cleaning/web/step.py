"""What the steps for web text share."""

import copy
from abc import ABC
from collections.abc import Sequence
from typing import Annotated, Self

from pydantic import PlainSerializer

from tokenmill.errors import SettingError
from tokenmill.loading.files import is_hub_id
from tokenmill_beam.cleaning.step import Step
from tokenmill_beam.cleaning.web.shared_file import SharedFile
from tokenmill_beam.settings.paths import last_name
from tokenmill_beam.settings.values import JobError, Location
from tokenmill_beam.store.output import Output
from tokenmill_beam.web.classifiers import Classifier, labels_of
from tokenmill_beam.web.extra import require

FASTTEXT = "fasttext-community"
Model = Annotated[
    Location, PlainSerializer(lambda name: name if is_hub_id(name) else last_name(name), when_used="json")
]


class StepWithFile(Step, ABC):
    """A step that may go by a file, whose content is then a part of the job."""

    is_per_source = True
    file: SharedFile | None = None

    @classmethod
    def digests(cls, steps: Sequence[Self]) -> dict[str, str | None]:
        [key] = cls.keys.model_fields
        return {f"{key}_sha256": " ".join(step.file.sha256 for step in steps if step.file) or None}

    def shared(self, output: Output) -> Step:
        step = copy.copy(self)
        step.file = self.file and self.file.shared(output)
        return step

    def take_model(self, name: str) -> list[str]:
        """Make a fastText classifier the step's file, and give its labels."""
        key = f"clean.{self.name}.model"
        self.packages = [FASTTEXT]
        require(key, self.packages)
        try:
            self.file = SharedFile.of_model(name)
            return labels_of(self.model)
        except SettingError as error:
            raise JobError(key, str(error)) from error
        except (ValueError, MemoryError):
            raise JobError(key, f"{last_name(name)} is no whole fastText classifier") from None

    @property
    def model(self) -> Classifier:
        assert self.file is not None
        return Classifier(self.file.local_path(), self.file.sha256)
