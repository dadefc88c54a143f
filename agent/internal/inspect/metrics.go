package inspect

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/l2agent/l2agent/agent/internal/inspect/doctor"
	"github.com/l2agent/l2agent/internal/daemon"
	"github.com/l2agent/l2agent/internal/daemon/control"
	"github.com/l2agent/l2agent/internal/flowmgr"
)

// No metric has a label for a port or a network, so the number of series does not grow with the host.
var (
	portsMetric = daemon.Gauge("l2agent_ports", "The ports that are plugged in.", "state")

	hostFaults      = daemon.Gauge("l2agent_host_faults", "The faults that the agent's own watch of the host has found.", "check")
	datapathUpcalls = daemon.Counter("l2agent_datapath_upcalls_total", "The packets for which the kernel's datapath had no flow.")
	datapathLost    = daemon.Counter("l2agent_datapath_lost_total", "Those of them that never reached ovs-vswitchd.")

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
	}
}

// Collect sends the metrics of the loop, the bridges and the extensions. It visits every flow once.
func (in *Inspector) Collect(out chan<- prometheus.Metric) {
	out <- in.State.timings.passes
	out <- in.State.timings.wiring
	out <- in.State.timings.waits
	now, byStatus := in.State.summarize()
	collectHost(out, now.findings)
	for _, status := range []string{control.PortBuild, control.PortActive, control.PortDown, control.PortError} {
		out <- portsMetric.Of(float64(byStatus[status]), status)
	}
	for _, br := range in.Bridges.All {
		in.collectBridge(out, br.Bridge)
	}
	for _, ext := range in.Extensions.Status() {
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

func collectHost(out chan<- prometheus.Metric, findings []control.Finding) {
	for _, check := range doctor.Watched() {
		faults := 0
		for _, f := range findings {
			if f.Check == check && f.Severity == control.Fault {
				faults++
			}
		}
		out <- hostFaults.Of(float64(faults), check)
	}
	upcalls, _ := doctor.ReadUpcalls()
	out <- datapathUpcalls.Of(float64(upcalls.Missed))
	out <- datapathLost.Of(float64(upcalls.Lost))
}

func (in *Inspector) collectBridge(out chan<- prometheus.Metric, br *flowmgr.Bridge) {
	counts, counters := br.FlowCounts(), br.Counters()
	out <- bridgeConnected.Of(daemon.Bit(br.Connected()), br.Name())
	out <- bridgeConnections.Of(float64(counters.Connections), br.Name())
	out <- flowsMissing.Of(float64(counts.Missing), br.Name())
	out <- flowsRefused.Of(float64(counts.Refused), br.Name())
	out <- flowsStale.Of(float64(counts.Stale), br.Name())
	out <- flowsForeign.Of(float64(counts.Foreign), br.Name())
	out <- flowsAdded.Of(float64(counters.Added), br.Name())
	out <- flowsDeleted.Of(float64(counters.Deleted), br.Name())
	out <- flowsDrifted.Of(float64(counters.Drift), br.Name())
	for _, o := range in.Bridges.Owners.Configured {
		out <- flowsWanted.Of(float64(counts.Owners[o.ID].Flows), br.Name(), o.Name)
		out <- flowsConflicting.Of(float64(counts.Owners[o.ID].Waiting), br.Name(), o.Name)
	}
}
