"""Sharing a budget of tokens among sources."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

from tokenmill_beam.settings.values import JobError


@dataclass(frozen=True)
class Budget:
    """The tokens that `train` is to have, and for each source its weight and how often it may be repeated."""

    names: Sequence[str]
    weights: Sequence[float | None]
    max_epochs: Sequence[float]
    tokens: int | None

    def targets(self, available: Sequence[int]) -> list[int]:
        """The tokens that each source is to give, from those that it has. Without weights, they decide its share."""
        pairs = zip(self.weights, available, strict=True)
        parts = [Fraction(tokens if weight is None else str(weight)) for weight, tokens in pairs]
        whole = sum(parts) or 1
        shares = [part / whole for part in parts]
        once = [tokens * Fraction(str(min(1.0, most))) for tokens, most in zip(available, self.max_epochs, strict=True)]
        limits = (tokens / share for tokens, share in zip(once, shares, strict=True) if share)
        total = self.tokens or min(limits, default=0)
        return [math.floor(share * total) for share in shares]

    def refusal(self, available: Sequence[int]) -> JobError | None:
        for name, weight, tokens in zip(self.names, self.weights, available, strict=True):
            if weight and not tokens:
                reason = "has no training tokens after cleaning, so it can't have a share. Loosen `clean`, or drop it"
                return JobError(f"input.sources.{name}", reason)
        phrases = []
        affordable = []
        for name, most, tokens, target in zip(
            self.names, self.max_epochs, available, self.targets(available), strict=True
        ):
            if target > Fraction(str(most)) * tokens:
                epochs = math.ceil(100 * target / tokens) / 100
                phrases.append(
                    f"  {name or 'the input'} has {tokens:,} tokens and would have to give {target:,}, "
                    f"which is {epochs:,} epochs where max_epochs is {most:g}"
                )
                affordable.append(math.floor(Fraction(str(most)) * tokens * (self.tokens or 0) / (target + 1)))
        if not phrases:
            return None
        advice = f"Lower it to {min(affordable):,}, or raise max_epochs, beside it or in the source that sets its own"
        return JobError("input.tokens", "\n".join(["is too many.", *phrases, advice]))
