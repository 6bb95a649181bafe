"""The reconciler that turns a BatchedModel into running, tuned pods."""
