"""The control loop against fixed delays and other autoscalers, in the simulator."""
