# For "promtool test rules": host "well" raises nothing, and host "ill" everything.
rule_files: [../../../../etc/monitoring/alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="l2agent",instance="well"}', values: 1x40}
      - {series: 'up{job="l2agent",instance="ill"}', values: 0x40}
      - {series: 'l2agent_stuck{job="l2agent",instance="well"}', values: 0x40}
      - {series: 'l2agent_stuck{job="l2agent",instance="ill"}', values: 1x40}
      - {series: 'l2agent_ready{job="l2agent",instance="well"}', values: 0 0 0 1x37}
      - {series: 'l2agent_ready{job="l2agent",instance="ill"}', values: 0x40}
      - {series: 'l2agent_problems{job="l2agent",instance="well"}', values: 1x10 0x29}
      - {series: 'l2agent_problems{job="l2agent",instance="ill"}', values: 1x40}
      - {series: 'process_start_time_seconds{job="l2agent",instance="well"}', values: 1x30 2x9}
      - {series: 'process_start_time_seconds{job="l2agent",instance="ill"}', values: 1+1x40}
      - {series: 'l2agent_bridge_connected{job="l2agent",instance="well"}', values: 1x40}
      - {series: 'l2agent_bridge_connected{job="l2agent",instance="ill"}', values: 0x40}
      - {series: 'l2agent_host_faults{job="l2agent",instance="well",check="uplinks"}', values: 0x38 1 0}
      - {series: 'l2agent_host_faults{job="l2agent",instance="ill",check="uplinks"}', values: 1x40}
      - {series: 'l2agent_host_faults{job="l2agent",instance="well",check="ports"}', values: 0x36 1 1 1 0}
      - {series: 'l2agent_host_faults{job="l2agent",instance="ill",check="ports"}', values: 1x40}
      - {series: 'l2agent_datapath_lost_total{job="l2agent",instance="well"}', values: 0x10 9x29}
      - {series: 'l2agent_datapath_lost_total{job="l2agent",instance="ill"}', values: 0+9x40}
      - {series: 'l2agent_flow_restore_wait{job="l2agent",instance="well"}', values: 0x38 1 0}
      - {series: 'l2agent_flow_restore_wait{job="l2agent",instance="ill"}', values: 1x40}
      - {series: 'l2agent_bus_connected{job="l2agent",instance="well"}', values: 1x38 0 1}
      - {series: 'l2agent_bus_connected{job="l2agent",instance="ill"}', values: 0x40}
      - {series: 'l2agent_bus_call_failures_total{job="l2agent",instance="well",method="m"}', values: 0+1x40}
      - {series: 'l2agent_bus_call_failures_total{job="l2agent",instance="ill",method="m"}', values: 0+5x40}
      - {series: 'l2agent_bus_call_seconds_count{job="l2agent",instance="well",method="m"}', values: 0+10x40}
      - {series: 'l2agent_bus_call_seconds_count{job="l2agent",instance="ill",method="m"}', values: 0+10x40}
      - {series: 'l2agent_source_dropped_total{job="l2agent",instance="well"}', values: 3x40}
      - {series: 'l2agent_source_dropped_total{job="l2agent",instance="ill"}', values: 0+1x40}
      - {series: 'l2agent_ports{job="l2agent",instance="well",state="ERROR"}', values: 0x40}
      - {series: 'l2agent_ports{job="l2agent",instance="ill",state="ERROR"}', values: 1x40}
      - {series: 'l2agent_ports{job="l2agent",instance="well",state="ACTIVE"}', values: 9x40}
      - {series: 'l2agent_ports{job="l2agent",instance="ill",state="ACTIVE"}', values: 9x40}
      - {series: 'l2agent_port_wiring_seconds_bucket{job="l2agent",instance="well",le="10"}', values: 0+1x40}
      - {series: 'l2agent_port_wiring_seconds_bucket{job="l2agent",instance="ill",le="10"}', values: 0x40}
      - {series: 'l2agent_port_wiring_seconds_bucket{job="l2agent",instance="well",le="30"}', values: 0+1x40}
      - {series: 'l2agent_port_wiring_seconds_bucket{job="l2agent",instance="ill",le="30"}', values: 0+1x40}
      - {series: 'l2agent_port_wiring_seconds_bucket{job="l2agent",instance="well",le="+Inf"}', values: 0+1x40}
      - {series: 'l2agent_port_wiring_seconds_bucket{job="l2agent",instance="ill",le="+Inf"}', values: 0+1x40}
      - {series: 'l2agent_flows_missing{job="l2agent",instance="well"}', values: 0x40}
      - {series: 'l2agent_flows_missing{job="l2agent",instance="ill"}', values: 2x40}
      - {series: 'l2agent_drift_total{job="l2agent",instance="well"}', values: 3x40}
      - {series: 'l2agent_drift_total{job="l2agent",instance="ill"}', values: 0+1x40}
      - {series: 'l2agent_extension_healthy{job="l2agent",instance="well"}', values: 1x40}
      - {series: 'l2agent_extension_healthy{job="l2agent",instance="ill"}', values: 0x40}
      - {series: 'ovnagent_extension_healthy{job="ovnagent",instance="well"}', values: 1x40}
      - {series: 'ovnagent_extension_healthy{job="ovnagent",instance="ill"}', values: 0x40}
      - {series: 'ovnmonitor_holds_lock{job="ovnmonitor",instance="well"}', values: 1x30 0x9}
      - {series: 'ovnmonitor_holds_lock{job="ovnmonitor",instance="ill"}', values: 0x40}
      - {series: 'ovnmonitor_sink_failures_total{job="ovnmonitor",instance="well"}', values: 0+1x40}
      - {series: 'ovnmonitor_sink_failures_total{job="ovnmonitor",instance="ill"}', values: 0+1x40}
      - {series: 'ovnmonitor_sink_pending{job="ovnmonitor",instance="well"}', values: 0x40}
      - {series: 'ovnmonitor_sink_pending{job="ovnmonitor",instance="ill"}', values: 5x40}
    promql_expr_test:
      - expr: ALERTS{alertname="OVNMonitorLockNotHeld"}
        eval_time: 30m
      - expr: count by (instance, alertstate) (ALERTS)
        eval_time: 40m
        exp_samples:
          - {labels: '{instance="ill",alertstate="firing"}', value: 20}
          - {labels: '{alertstate="firing"}', value: 1}
