"""An in-process stand-in for ProxySQL's admin port and the Galera nodes, forked from a frame.

It opens no socket and starts no thread: time passes when a statement arrives. It models ProxySQL 2.7 without
ProxySQL Cluster's sync, and it assigns the new server roles in one round of checks, where ProxySQL may take two.
"""

from proxydeck.sandbox.network import Sandbox, SentStatement
from proxydeck.sandbox.node import SimNode
from proxydeck.sandbox.proxy import SimProxy

__all__ = ["Sandbox", "SentStatement", "SimNode", "SimProxy"]
