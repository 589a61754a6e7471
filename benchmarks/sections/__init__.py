"""The benchmarks by subject. Each section is a function of the Bench, which prints its figures."""
