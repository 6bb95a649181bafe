"""The process that owns the device. It needs no web stack."""
