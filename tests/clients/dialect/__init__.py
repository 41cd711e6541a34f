"""The parts of `test_dialect.py`, which holds lakeview's SQL to a real PostgreSQL's."""
