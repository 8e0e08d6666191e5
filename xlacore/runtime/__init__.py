"""Backends, buffers, executables and devices, and how plugins are found."""
