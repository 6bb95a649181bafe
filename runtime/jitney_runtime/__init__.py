"""The model server that runs in each pod, and behind `jitney serve`."""
