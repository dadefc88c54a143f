package ovnmonitor

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/l2agent/l2agent/internal/daemon"
	"github.com/l2agent/l2agent/internal/daemon/control"
	"github.com/l2agent/l2agent/internal/ovnmonitor/agents"
)

const prefix = "ovnmonitor_"

// metrics holds the counters that no state implies.
type metrics struct {
	takeovers                prometheus.Counter
	portChanges, agentEvents *prometheus.CounterVec
}

func (m *monitor) registerMetrics() {
	counter := func(name, help, label string) *prometheus.CounterVec {
		return prometheus.NewCounterVec(prometheus.CounterOpts{Name: prefix + name, Help: help}, []string{label})
	}
	m.metrics = metrics{
		takeovers:   prometheus.NewCounter(prometheus.CounterOpts{Name: prefix + "takeovers_total", Help: "The times that this monitor got the lock."}),
		portChanges: counter("port_changes_total", "The changes of status seen, by the new status.", "status"),
		agentEvents: counter("agent_events_total", "The events of the agent cache.", "event"),
	}
	for _, status := range []string{control.PortActive, control.PortDown} {
		m.metrics.portChanges.WithLabelValues(status)
	}
	for _, e := range agents.Events {
		m.metrics.agentEvents.WithLabelValues(string(e))
	}
	m.Metrics.MustRegister(m.metrics.takeovers, m.metrics.portChanges, m.metrics.agentEvents, daemon.Collector(m.collect))
}

func (m *monitor) collect(out chan<- prometheus.Metric) {
	family := func(kind prometheus.ValueType, name, help string, labels ...string) func(float64, ...string) {
		desc := prometheus.NewDesc(prefix+name, help, labels, nil)
		return func(value float64, values ...string) {
			out <- prometheus.MustNewConstMetric(desc, kind, value, values...)
		}
	}
	const gauge, counter = prometheus.GaugeValue, prometheus.CounterValue
	status := m.Status()
	family(gauge, "holds_lock", "Whether this monitor is the one that reports.")(daemon.Bit(status.HoldsLock))
	connected := family(gauge, "database_connected", "Whether the database is reached.", "database")
	connected(daemon.Bit(status.Northbound.Connected), "northbound")
	connected(daemon.Bit(status.Southbound.Connected), "southbound")
	for _, s := range status.Sinks {
		family(gauge, "sink_pending", "The ports still to be reported or checked.", "sink")(float64(s.Pending), s.Name)
		family(counter, "sink_delivered_total", "The reports delivered.", "sink")(float64(s.Delivered), s.Name)
		family(counter, "sink_dropped_total", "The reports refused for good, or given up.", "sink")(float64(s.Dropped), s.Name)
		family(counter, "sink_failures_total", "The requests that failed.", "sink")(float64(s.Failures), s.Name)
	}
	// What has not been loaded is absent, and not zero.
	if status.Northbound.Loaded {
		ports := family(gauge, "ports", "The logical switch ports.", "status")
		ports(float64(status.ActivePorts), control.PortActive)
		ports(float64(status.Ports-status.ActivePorts), control.PortDown)
	}
	if chassis, err := m.Chassis(); err == nil {
		family(gauge, "chassis", "The chassis.")(float64(len(chassis)))
	}
	list, _ := m.Agents() // None until loaded.
	all := map[string]float64{}
	alive := map[string]float64{}
	for _, a := range list {
		all[a.Type]++
		alive[a.Type] += daemon.Bit(a.Alive)
	}
	agents := family(gauge, "agents", "The agents in the cache.", "type", "alive")
	for kind, n := range all {
		agents(alive[kind], kind, "true")
		agents(n-alive[kind], kind, "false")
	}
}
