"""Which records are taken, how often, and in what order: the survey, the budget and the shuffle."""
