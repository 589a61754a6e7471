"""The sections of a job, and what they share."""

from collections.abc import Collection, Mapping

from pydantic import BaseModel, ConfigDict

from tokenmill_beam.settings.values import JobError


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    def _only_for(self, section: str, kind: str, owners: Mapping[str, Collection[str]]) -> None:
        """Refuse a key that would be ignored, since whoever set it expects it to do something."""
        for key, kinds in owners.items():
            if kind not in kinds and getattr(self, key) != type(self).model_fields[key].default:
                raise JobError(f"{section}.{key}", f"only applies when {section}.kind is {' or '.join(kinds)}")
