"""Baselines and benchmarks. `pytest --benchmark-only` measures, `bench.report` writes the docs."""
