package rpcloop

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/l2agent/l2agent/internal/daemon"
	"github.com/l2agent/l2agent/internal/daemon/control"
)

// No metric has a label for a port or a network, so the number of series does not grow with the host.
var (
	portsMetric = daemon.Gauge("l2agent_ports", "The ports that are plugged in.", "state")

	bridgeConnected   = daemon.Gauge("l2agent_bridge_connected", "Whether ovs-vswitchd answers for the bridge.", "bridge")
	bridgeConnections = daemon.Counter("l2agent_bridge_connections_total", "The times that the bridge was reached.", "bridge")
	flowsWanted       = daemon.Gauge("l2agent_flows", "The wanted flows, less those that wait for another owner's to go.", "bridge", "owner")
	flowsConflicting  = daemon.Gauge("l2agent_flows_conflicting", "The wanted flows that wait for another owner's to go.", "bridge", "owner")
	flowsMissing      = daemon.Gauge("l2agent_flows_missing", "The wanted flows that are not installed.", "bridge")
	flowsRefused      = daemon.Gauge("l2agent_flows_refused", "The wanted flows that the switch will not take.", "bridge")
	flowsStale        = daemon.Gauge("l2agent_flows_stale", "The installed flows of ours that are not wanted.", "bridge")
	flowsForeign      = daemon.Gauge("l2agent_flows_foreign", "The installed flows that are not ours.", "bridge")
	flowsAdded        = daemon.Counter("l2agent_flows_added_total", "The flows, groups and meters written.", "bridge")
	flowsDeleted      = daemon.Counter("l2agent_flows_deleted_total", "The flows, groups and meters deleted.", "bridge")
	flowsDrifted      = daemon.Counter("l2agent_drift_total", "Our flows, groups and meters that someone else deleted or edited.", "bridge")

	extensionHealthy  = daemon.Gauge("l2agent_extension_healthy", "Whether the extension has no problem.", "extension")
	extensionSynced   = daemon.Gauge("l2agent_extension_synced", "Whether it has handled the ports that were there at the start.", "extension")
	extensionQueued   = daemon.Gauge("l2agent_extension_queued", "The ports that wait for it.", "extension")
	extensionFailures = daemon.Counter("l2agent_extension_failures_total", "Its callbacks that failed, panicked or hung.", "extension")
	extensionCounter  = daemon.Counter("l2agent_extension_count_total", "The counters that extensions keep.", "extension", "name")
	extensionGauge    = daemon.Gauge("l2agent_extension_value", "The gauges that extensions keep.", "extension", "name")
)

// timings holds what is measured as it happens.
type timings struct {
	passes, wiring prometheus.Histogram
	waits          prometheus.Counter
	// began holds when each port that is being wired set out.
	began map[string]time.Time
}

func newTimings() timings {
	return timings{
		passes: prometheus.NewHistogram(prometheus.HistogramOpts{
			Name: "l2agent_loop_pass_seconds", Help: "The time that passes of the loop took, less their waits for the switch.",
			Buckets: []float64{.0001, .0003, .001, .003, .01, .03, .1, .3, 1, 3, 10},
		}),
		wiring: prometheus.NewHistogram(prometheus.HistogramOpts{
			Name: "l2agent_port_wiring_seconds", Help: "The time from a port's being plugged in, bound or enabled until it was wired.",
			Buckets: []float64{.005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5, 10, 30, 60},
		}),
		waits: prometheus.NewCounter(prometheus.CounterOpts{Name: "l2agent_loop_wait_seconds_total", Help: "The time that passes waited for the switch."}),
		began: map[string]time.Time{},
	}
}

func (v *view) countPass(busy, waited time.Duration) {
	v.update(func() { v.passes++; v.busy += busy })
	v.timings.passes.Observe(busy.Seconds())
	v.timings.waits.Add(waited.Seconds())
}

// timeWiring takes a port's next state, under the lock. The ports of the first pass are not timed: their
// wait is the start's.
func (v *view) timeWiring(p control.Port) {
	underWay := func(state string) bool { return state == control.PortBuild || state == control.PortError }
	if underWay(p.State) {
		if v.phase == phaseSynced && !underWay(v.ports[p.ID].State) {
			v.timings.began[p.ID] = time.Now()
		}
		return
	}
	if began, timed := v.timings.began[p.ID]; timed && p.State == control.PortActive {
		v.timings.wiring.Observe(time.Since(began).Seconds())
	}
	delete(v.timings.began, p.ID)
}

// Collect sends the loop's metrics. It visits every flow once.
func (l *Loop) Collect(out chan<- prometheus.Metric) {
	out <- l.view.timings.passes
	out <- l.view.timings.wiring
	out <- l.view.timings.waits
	states := map[string]float64{control.PortBuild: 0, control.PortActive: 0, control.PortDown: 0, control.PortError: 0}
	l.view.update(func() {
		for _, p := range l.view.ports {
			states[p.State]++
		}
	})
	for state, n := range states {
		out <- portsMetric.Of(n, state)
	}
	for _, br := range l.bridges {
		l.collectBridge(out, br)
	}
	for _, ext := range l.extensions.Status() {
		name := ext.Owner.Name
		out <- extensionHealthy.Of(daemon.Bit(ext.Problem == ""), name)
		out <- extensionSynced.Of(daemon.Bit(ext.Synced), name)
		out <- extensionQueued.Of(float64(ext.Queued), name)
		out <- extensionFailures.Of(float64(ext.Failures), name)
		for _, m := range ext.Metrics {
			if m.Counter {
				out <- extensionCounter.Of(m.Value(), name, m.Name)
			} else {
				out <- extensionGauge.Of(m.Value(), name, m.Name)
			}
		}
	}
}

func (l *Loop) collectBridge(out chan<- prometheus.Metric, br *bridge) {
	census, counters := br.FlowCounts(), br.Counters()
	out <- bridgeConnected.Of(daemon.Bit(br.Connected()), br.name)
	out <- bridgeConnections.Of(float64(counters.Connections), br.name)
	out <- flowsMissing.Of(float64(census.Missing), br.name)
	out <- flowsRefused.Of(float64(census.Refused), br.name)
	out <- flowsStale.Of(float64(census.Stale), br.name)
	out <- flowsForeign.Of(float64(census.Foreign), br.name)
	out <- flowsAdded.Of(float64(counters.Added), br.name)
	out <- flowsDeleted.Of(float64(counters.Deleted), br.name)
	out <- flowsDrifted.Of(float64(counters.Drift), br.name)
	for _, o := range l.owners {
		out <- flowsWanted.Of(float64(census.Owners[o.ID].Flows), br.name, o.Name)
		out <- flowsConflicting.Of(float64(census.Owners[o.ID].Waiting), br.name, o.Name)
	}
}
