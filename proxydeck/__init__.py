"""A terminal console for ProxySQL.

The supported interface is the `proxydeck` command. Apart from `__version__`, every module here is internal.
"""

__version__ = "0.1.0"
