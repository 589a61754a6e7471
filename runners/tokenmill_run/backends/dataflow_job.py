"""A job that is submitted to Dataflow: remembering it in the output, and waiting for its end."""

import contextlib
import shlex
import time
from collections.abc import Iterator
from http import HTTPStatus
from typing import Any, Self

from tokenmill import storage
from tokenmill.errors import DataError
from tokenmill_beam.driver.runner import worker_failure
from tokenmill_beam.store.files import Model
from tokenmill_beam.store.output import Output

_NOTE = "dataflow.json"
_FIRST_PAUSE = 0.25
_LONGEST_PAUSE = 15
_MOST_FAILED_POLLS = 40
_SECONDS_FOR_MESSAGES = 30
_FORGOTTEN = "forgotten"
"""In place of the state of a job that ended too long ago."""
_ENDED = ("done", "failed", "cancelled", "updated", "drained", _FORGOTTEN)


class DataflowJob(Model):
    name: str
    project: str
    region: str
    id: str = ""
    """Empty until Dataflow has answered the submission."""

    @classmethod
    def noted_in(cls, output: Output) -> Self | None:
        """The job that was last submitted for an attempt."""
        content = output.work.read(_NOTE)
        return cls.model_validate_json(content) if content else None

    def note_in(self, output: Output) -> None:
        output.work.write(_NOTE, self.model_dump_json().encode())

    @staticmethod
    def forget_in(output: Output) -> None:
        storage.remove(output.work.url, [_NOTE])

    def if_active(self, client: Any) -> Self | None:
        """The job with its id, if it is still going. Without an id, its launcher died while submitting it."""
        if self.id:
            return None if self.state(client) in _ENDED else self
        # Beam's own search by name misses a job that is pending, and doesn't end if there is none.
        active = client._jobs_client.list_jobs(
            {"project_id": self.project, "location": self.region, "filter": "ACTIVE"}
        )
        return next((self.model_copy(update={"id": job.id}) for job in active if job.name == self.name), None)

    @property
    def link(self) -> str:
        return f"https://console.cloud.google.com/dataflow/jobs/{self.region}/{self.id}?project={self.project}"

    @property
    def cancel_command(self) -> str:
        place = [f"--project={self.project}", f"--region={self.region}"]
        return shlex.join(["gcloud", "dataflow", "jobs", "cancel", self.id, *place])

    def state(self, client: Any) -> str:
        """Its state, such as running. Beam retries a server's errors, but not a 429 or a token that just expired."""
        pauses = _pauses()
        for _ in range(_MOST_FAILED_POLLS):
            try:
                return str(client.get_job(self.id).current_state.name).removeprefix("JOB_STATE_").lower()
            except Exception as error:
                if getattr(error, "code", None) == HTTPStatus.NOT_FOUND:
                    return _FORGOTTEN
                refusal = error
                time.sleep(next(pauses))
        raise DataError(f"Dataflow did not give the job's state in {_MOST_FAILED_POLLS} tries: {refusal}") from refusal

    def wait(self, client: Any) -> str:
        """Poll until it has ended, and return how."""
        pauses = _pauses()
        while (state := self.state(client)) not in _ENDED:
            time.sleep(next(pauses))
        return state

    def failure(self, client: Any) -> DataError:
        """Its error, from its messages. Those can arrive some time after its state."""
        for _ in range(_SECONDS_FOR_MESSAGES):
            texts = []
            with contextlib.suppress(Exception):  # The next try may get through.
                texts = self._error_messages(client)
            if texts:
                return worker_failure(max(texts, key=lambda text: ("tokenmill" in text, "Traceback" in text)))
            time.sleep(1)
        return DataError("the Dataflow job failed, and gave no reason.")

    def _error_messages(self, client: Any) -> list[str]:
        texts = []
        page = None
        while True:
            messages, page = client.list_messages(self.id, page_token=page, minimum_importance="JOB_MESSAGE_ERROR")
            texts += [message.message_text for message in messages]
            if not page:
                return texts


def _pauses() -> Iterator[float]:
    pause = _FIRST_PAUSE
    while True:
        yield pause
        pause = min(2 * pause, _LONGEST_PAUSE)
