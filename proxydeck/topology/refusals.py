"""Why the commands that need Galera's monitor do not work elsewhere."""

NOT_GALERA = {
    "reject": "It sets wsrep_reject_queries, which nothing here would notice. Use `proxydeck drain`.",
    "accept": "It clears wsrep_reject_queries, which nothing here would notice. Use `proxydeck undrain`.",
    "keep-writer": "Weights do not choose the writer here, so no returning node takes over by its weight.",
    "bootstrap": "It is for Galera's pc.bootstrap.",
    "restart": "It can judge only Galera's quorum and state transfers. Use `drain`, `wait` and `undrain` instead.",
}
