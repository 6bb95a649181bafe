"""What a model is for: each task turns requests into engine work, and back."""
