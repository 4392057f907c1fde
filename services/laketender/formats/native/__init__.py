"""Loops too hot for Python, compiled by numba. Import only `loader` and `opcodes`; the rest import numba."""
