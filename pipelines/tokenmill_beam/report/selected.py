"""What cleaning and a budget made of a corpus, and the figures of its sources."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tokenmill.errors import DataError
from tokenmill_beam.sources.planning.corpus import Corpus
from tokenmill_beam.stages.mixing import Share
from tokenmill_beam.store.checkpoints import Checkpoint
from tokenmill_beam.store.counters import Counters
from tokenmill_beam.store.manifest import SourceFigures
from tokenmill_beam.store.output import WorkFile
from tokenmill_beam.store.removals import Examples, Removals


class Selected(NamedTuple):
    removals: Removals | None = None
    lists: Sequence[WorkFile] = ()
    """Those of the removed and the unused records."""
    examples: Examples = Examples()
    shares: Sequence[Share] = ()
    """Each source's share, under a budget."""

    @classmethod
    def of(cls, counters: Counters) -> "Selected":
        """What the transforms of a user's own pipeline have counted."""
        removals = Removals(by_reason=counters.removed, by_source=[counters.removed.total()])
        share = Share(available=0, tokens=0, unused=counters.unused, repeats=counters.repeats)
        return cls(removals if counters.removed else None, shares=[share])

    @property
    def removed(self) -> int:
        return sum(self.removals.by_source) if self.removals else 0

    @property
    def unused(self) -> int:
        return sum(share.unused for share in self.shares)

    @property
    def repeats(self) -> int:
        return sum(share.repeats for share in self.shares)

    def source_figures(
        self,
        corpus: Corpus,
        checkpoints: Sequence[Checkpoint],
        counters: Counters,
        train_tokens: int,
        earlier: Mapping[str, SourceFigures],
    ) -> dict[str, SourceFigures]:
        """The figures of each named source, whose tokens must be those of the shards and those of the budget."""
        names = [source.name for source in corpus.sources]
        train_tokens -= counters.added_to_train_pieces
        written = [counters.source_tokens[name] if name else train_tokens for name in names]
        shares = self.shares or [Share(available=own, tokens=own, unused=0, repeats=0) for own in written]
        planned = [share.tokens for share in shares]
        if written != planned or sum(written) != train_tokens:
            raise DataError(
                f"tokens went missing: the sources were to give {planned}, and gave {written} to shards of "
                f"{train_tokens:,}. Please report this."
            )
        read: dict[int, Counters] = defaultdict(Counters)
        for name, figures in earlier.items():
            read[names.index(name)] = Counters(documents=figures.documents, rejected=figures.rejected)
        for checkpoint in (checkpoint for checkpoint in checkpoints if checkpoint.counters.documents):
            own = read[checkpoint.source]
            own.documents += checkpoint.counters.documents
            own.rejected += checkpoint.counters.rejected
        return {
            name: SourceFigures(
                documents=read[source].documents,
                rejected=read[source].rejected,
                removed=self.removals.by_source[source] if self.removals else 0,
                unused=share.unused,
                repeats=share.repeats,
                available_tokens=share.available,
                tokens=share.tokens,
                share=round(share.tokens / max(1, train_tokens), 6),
                epochs=round(share.tokens / max(1, share.available), 6),
            )
            for source, (name, share) in enumerate(zip(names, shares, strict=True))
            if name
        }
