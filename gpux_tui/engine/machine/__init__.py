"""Readings of the machine that this code runs on.

A remote machine may have nothing but Python, so on Linux these use only the standard library and
pynvml, which is one file. Other systems need psutil and py-cpuinfo, and Windows also archspec.
"""
