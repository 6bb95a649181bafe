"""The control policy: from the metrics page to a queue delay and a replica count."""
