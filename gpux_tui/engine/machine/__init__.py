"""Readings of the machine that this code runs on.

Another machine may have no more than Python, so on Linux these use the standard library and
NVML's one module. Other systems need psutil and py-cpuinfo, and Windows also archspec.
"""
