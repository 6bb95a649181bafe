"""Stock `transformers` models, run on packed tokens."""
