"""The one judge: what is wrong with the proxies and their clusters, and how serious that is."""
