package app

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/l2agent/l2agent/internal/daemon"
)

var (
	ovsdbConnected = daemon.Gauge("l2agent_ovsdb_connected", "Whether ovsdb-server answers.")
	restoreWait    = daemon.Gauge("l2agent_flow_restore_wait", "Whether the switch has other_config:flow-restore-wait set.")
	sourceHealthy  = daemon.Gauge("l2agent_source_healthy", "Whether neutron-server answers, or the network file is good.")
	sourceDropped  = daemon.Counter("l2agent_source_dropped_total", "The messages or files that were refused as malformed or too large.")
	onSavedState   = daemon.Gauge("l2agent_saved_state_in_use", "Whether ports run on saved state, as the source has not answered.")
	stateSaved     = daemon.Gauge("l2agent_saved_state_healthy", "Whether the last attempt to save the state, if any, has worked.")
	sourceMended   = daemon.Counter("l2agent_source_mended_total", "The differences from neutron-server that timed resyncs have mended.")
)

func (s *Service) registerMetrics() error {
	if bus, metered := s.source.Bus().(prometheus.Collector); metered {
		if err := prometheus.WrapRegistererWithPrefix("l2agent_", s.Metrics).Register(bus); err != nil {
			return err
		}
	}
	return s.Metrics.Register(daemon.Collector(func(out chan<- prometheus.Metric) {
		source := s.source.Health()
		out <- ovsdbConnected.Of(daemon.Bit(s.db.Connected()))
		out <- restoreWait.Of(daemon.Bit(s.db.System().FlowRestoreWait))
		out <- sourceHealthy.Of(daemon.Bit(source.Ready && source.Problem == ""))
		out <- sourceDropped.Of(float64(source.Dropped))
		out <- sourceMended.Of(float64(source.Mended))
		out <- onSavedState.Of(daemon.Bit(!source.SavedAt.IsZero()))
		out <- stateSaved.Of(daemon.Bit(source.NotSaving == nil))
		if inspector := s.inspector.Load(); inspector != nil {
			inspector.Collect(out)
		}
	}))
}
