"""`jitney bench`: load against any OpenAI-compatible server, and what it measures."""
