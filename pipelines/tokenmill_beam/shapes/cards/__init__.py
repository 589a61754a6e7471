"""The sections of a card that several shapes share: the lines that take an output into a trainer."""
