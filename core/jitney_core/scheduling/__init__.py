"""What runs next: the batching rule, the token scheduler and the page pool."""
