# Prometheus rules for the metrics of `proxydeck watch --listen`. They expect a scrape job named proxydeck.
groups:
  - name: proxydeck
    rules:
      - alert: DatabaseNotServing
        expr: max by (cluster, hostgroup) (proxydeck_cluster_condition{condition!~"healthy|impaired|degraded|unmonitored"}) == 1
        for: 30s
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.cluster }} is not serving its clients. Run proxydeck status."}
      - alert: ClientsImpaired
        expr: max by (cluster, hostgroup) (proxydeck_cluster_condition{condition="impaired"}) == 1
        for: 1m
        labels: {severity: warning}
        annotations: {summary: "Some clients of {{ $labels.cluster }} keep failing or waiting. Run proxydeck status."}
      - alert: ProxyDown
        expr: proxydeck_proxy_up == 0
        for: 30s
        labels: {severity: critical}
        annotations: {summary: "ProxySQL at {{ $labels.proxy }} does not answer, or refuses proxydeck's login."}
      - alert: ProxiesDisagree
        expr: proxydeck_cluster_proxies_disagree == 1
        for: 30s
        labels: {severity: critical}
        annotations: {summary: "The proxies send the writes of {{ $labels.cluster }} to different nodes."}
      - alert: NodeOut
        expr: proxydeck_cluster_nodes - proxydeck_cluster_nodes_serving - proxydeck_cluster_nodes_drained > 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "A node of {{ $labels.cluster }} is out of service, and is not drained."}
      - alert: StillDrained
        expr: proxydeck_cluster_nodes_drained > 0
        for: 1h
        labels: {severity: warning}
        annotations: {summary: "A node of {{ $labels.cluster }} has been drained for an hour. Has a restart failed?"}
      - alert: WritesBesideTheWriter
        expr: proxydeck_finding{code="old-writer-in-use"} > 0
        for: 1m
        labels: {severity: warning}
        annotations: {summary: "Sessions can write on a node that is not the writer. Run proxydeck doctor."}
      - alert: Failover
        expr: increase(proxydeck_writer_changes_total{kind="failover"}[10m]) > 0
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.cluster }} has failed over. Run proxydeck log --changes."}
      - alert: SwitchBlocked
        expr: proxydeck_switch_readiness{outlook="blocked"} == 1
        for: 1h
        labels: {severity: warning}
        annotations: {summary: "A planned switch of {{ $labels.cluster }} would be refused. Run proxydeck doctor."}
      - alert: CriticalFinding
        expr: proxydeck_finding{severity="critical"} > 0
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "proxydeck doctor reports {{ $labels.code }}."}
      - alert: WatchNotWorking
        expr: >
          up{job="proxydeck"} == 0 or time() - proxydeck_last_poll_timestamp_seconds > 120
          or proxydeck_recording_up == 0 or increase(proxydeck_alerts_undelivered_total[15m]) > 0
        for: 2m
        labels: {severity: warning}
        annotations: {summary: "proxydeck watch is down, or cannot record or deliver alerts. Read its log."}
