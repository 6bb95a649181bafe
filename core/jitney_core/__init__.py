"""Pure logic shared by the operator and the runtime: no I/O, no tensors, time passed in."""
