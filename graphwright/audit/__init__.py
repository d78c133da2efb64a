"""The audit log: its Parquet tables, the questions it answers, and the proof that it is whole."""
