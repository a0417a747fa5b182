rule_files: [../../docs/examples/alert-rules.yml]
evaluation_interval: 15s
tests:
  - interval: 15s
    input_series:
      # An outage that changes its name, after a healthy minute.
      - series: proxydeck_cluster_condition{cluster="shop",hostgroup="100",condition="healthy"}
        values: 1 1 1 1 0 0 0 0
      - series: proxydeck_cluster_condition{cluster="shop",hostgroup="100",condition="stalled"}
        values: 0 0 0 0 1 0 0 0
      - series: proxydeck_cluster_condition{cluster="shop",hostgroup="100",condition="no_writer"}
        values: 0 0 0 0 0 1 1 1
      - series: proxydeck_writer_changes_total{cluster="shop",hostgroup="100",kind="failover"}
        values: 0 0 0 0 0 0 0 1
    alert_rule_test:
      - {eval_time: 45s, alertname: DatabaseNotServing}
      - {eval_time: 45s, alertname: Failover}
      - eval_time: 90s
        alertname: DatabaseNotServing
        exp_alerts:
          - exp_labels: {cluster: shop, hostgroup: "100", severity: critical}
            exp_annotations: {summary: shop is not serving its clients. Run proxydeck status.}
      - eval_time: 105s
        alertname: Failover
        exp_alerts:
          - exp_labels: {cluster: shop, hostgroup: "100", kind: failover, severity: warning}
            exp_annotations: {summary: shop has failed over. Run proxydeck log --changes.}
