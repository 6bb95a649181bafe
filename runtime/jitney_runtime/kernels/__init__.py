"""The operations that decide a model's speed. Each fast one has a plain twin: its oracle and its fallback."""
