"""Whole applications that nobody here wrote, for bench/whole_applications.py.

Each has a file with a subclass of `Application`. It says how to fetch the application, install it through a proxy and
serve it on loopback, and what a user does with it. Update checks, telemetry and mail are off. The packages are unpacked
into a cache folder, so none of them starts a service.
"""
