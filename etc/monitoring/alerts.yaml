# Prometheus alert rules. They take the scrape jobs to be named l2agent, ovnagent and ovnmonitor.
groups:
  - name: l2agent-daemons
    rules:
      - alert: AgentDown
        expr: up{job=~"l2agent|ovnagent|ovnmonitor"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.job }} on {{ $labels.instance }} does not answer; see its log."
      - alert: AgentStuck
        expr: l2agent_stuck == 1 or ovnagent_stuck == 1 or ovnmonitor_stuck == 1
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.job }} on {{ $labels.instance }} makes no progress; SIGABRT logs its goroutines and ends it."
      - alert: AgentNotReady
        expr: l2agent_ready == 0 or ovnagent_ready == 0 or ovnmonitor_ready == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.job }} on {{ $labels.instance }} cannot serve new ports; see agentctl status."
      - alert: AgentDegraded
        expr: l2agent_problems > 0 or ovnagent_problems > 0 or ovnmonitor_problems > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} on {{ $labels.instance }} has a lasting problem; see agentctl status."
      - alert: AgentRestarting
        expr: changes(process_start_time_seconds{job=~"l2agent|ovnagent|ovnmonitor"}[30m]) > 3
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} on {{ $labels.instance }} keeps restarting; see its log."

  - name: l2agent
    rules:
      - alert: L2AgentBridgeUnreachable
        expr: l2agent_bridge_connected == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "ovs-vswitchd on {{ $labels.instance }} does not answer for {{ $labels.bridge }}."
      - alert: L2AgentHostFault
        expr: l2agent_host_faults{check!="ports"} > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has a fault in its {{ $labels.check }} that cuts guests off; see agentctl doctor."
      - alert: L2AgentGuestLinkFault
        expr: l2agent_host_faults{check="ports"} > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A guest on {{ $labels.instance }} has its link down, or too small an MTU; see agentctl doctor."
      - alert: L2AgentDatapathLosing
        expr: rate(l2agent_datapath_lost_total[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The datapath on {{ $labels.instance }} loses packets on their way to ovs-vswitchd; see agentctl doctor."
      - alert: L2AgentFlowRestoreWait
        expr: l2agent_flow_restore_wait == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The switch on {{ $labels.instance }} was left with flow-restore-wait, which stops new traffic; see agentctl status."
      - alert: L2AgentBusDown
        expr: l2agent_bus_connected == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} is cut off from RabbitMQ, and hears of no change to ports or security groups."
      - alert: L2AgentCallsFailing
        expr: sum without (method) (rate(l2agent_bus_call_failures_total[10m])) / sum without (method) (rate(l2agent_bus_call_seconds_count[10m])) > 0.25
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Calls from {{ $labels.instance }} fail or time out; check neutron-server."
      - alert: L2AgentInputRefused
        expr: increase(l2agent_source_dropped_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} refused a message or a network file; its log says why."
      - alert: L2AgentPortsFailing
        expr: l2agent_ports{state="ERROR"} > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot wire some ports; see agentctl ports."
      - alert: L2AgentWiringSlow
        expr: histogram_quantile(0.9, rate(l2agent_port_wiring_seconds_bucket[15m])) > 10
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Ports on {{ $labels.instance }} take over 10 s to wire; agentctl ports PORT times the steps."
      - alert: L2AgentFlowsMissing
        expr: l2agent_flows_missing > 0 or l2agent_flows_refused > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.bridge }} on {{ $labels.instance }} lacks wanted flows; see agentctl diff."
      - alert: L2AgentFlowDrift
        expr: increase(l2agent_drift_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "Someone changed our flows on {{ $labels.bridge }} of {{ $labels.instance }}; they were restored, and the log names them."
      - alert: L2AgentExtensionDegraded
        expr: l2agent_extension_healthy == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Extension {{ $labels.extension }} on {{ $labels.instance }} is degraded; see agentctl extensions."

  - name: l2agent-ovn
    rules:
      - alert: OVNAgentExtensionDegraded
        expr: ovnagent_extension_healthy == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Extension {{ $labels.extension }} on {{ $labels.instance }} is degraded; see agentctl extensions."
      - alert: OVNMonitorLockNotHeld
        expr: sum by (job) (ovnmonitor_holds_lock) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No monitor reports ports. Drop this rule if the monitors have no sinks, and that is left to neutron-server."
      - alert: OVNMonitorReportsFailing
        expr: rate(ovnmonitor_sink_failures_total[10m]) > 0 and ovnmonitor_sink_pending > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot report the status of ports to {{ $labels.sink }}; see agentctl status."
