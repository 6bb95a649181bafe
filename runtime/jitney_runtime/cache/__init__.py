"""The response cache: answers a repeated or reworded request before it reaches the queue."""
