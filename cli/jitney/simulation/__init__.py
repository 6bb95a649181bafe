"""A discrete-event simulator that runs the product's own batching rule, token scheduler and policy."""
