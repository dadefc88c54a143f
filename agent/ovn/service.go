package ovn

import (
	"context"
	"os"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/l2agent/l2agent/agent/internal/ovnmgr"
	"github.com/l2agent/l2agent/internal/daemon"
	"github.com/l2agent/l2agent/internal/daemon/control"
	"github.com/l2agent/l2agent/internal/daemon/version"
)

type service struct {
	*daemon.Process
	manager *ovnmgr.Manager
	started time.Time
}

func newService(p *daemon.Process, enabled []ovnmgr.Member) (*service, error) {
	manager, err := ovnmgr.New(p.Config, enabled, p.Log, p.HealthChanged)
	if err != nil {
		return nil, err
	}
	s := &service{Process: p, manager: manager, started: time.Now()}
	p.Handle(control.OVNAgentRoutes(s.status))
	return s, p.Metrics.Register(daemon.Collector(s.collect))
}

func (s *service) Run(ctx context.Context) error {
	if len(s.Config.Agent.Extensions) == 0 {
		s.Log.Warn("no extension is enabled, so there is nothing to do; set [agent] extensions")
	}
	s.manager.Run(ctx)
	return nil
}

func (s *service) Health() daemon.Health {
	status := s.status()
	return daemon.Health{State: status.State, Ready: status.Ready, Problems: status.Problems}
}

func (s *service) status() control.OVNAgentStatus {
	status := control.OVNAgentStatus{
		Version: version.String(), Host: s.Config.Host, PID: os.Getpid(), UptimeSeconds: time.Since(s.started).Seconds(),
		Problems: []string{}, Databases: s.manager.Databases(), Extensions: s.manager.Extensions(),
	}
	reached, connected, synced := true, true, true
	for _, db := range status.Databases {
		reached = reached && db.Connections > 0
		connected = connected && db.Connected
		if db.Problem != "" {
			status.Problems = append(status.Problems, db.Problem)
		}
	}
	for _, e := range status.Extensions {
		synced = synced && e.Synced
		for _, problem := range e.Problems {
			status.Problems = append(status.Problems, "extension "+e.Name+": "+problem)
		}
	}
	status.Ready = connected && synced
	switch {
	case !reached:
		status.State = control.Starting
	case len(status.Problems) > 0:
		status.State = control.Degraded
	case !synced:
		status.State = control.Syncing
	default:
		status.State = control.Ready
	}
	return status
}

var (
	databaseConnected   = daemon.Gauge("ovnagent_database_connected", "Whether the database is connected.", "database")
	databaseRows        = daemon.Gauge("ovnagent_database_rows", "The rows of it that the agent holds.", "database")
	databaseConnections = daemon.Counter("ovnagent_database_connections_total", "The connections made to it.", "database")
	extensionHealthy    = daemon.Gauge("ovnagent_extension_healthy", "Whether the extension has no problem.", "extension")
	extensionSynced     = daemon.Gauge("ovnagent_extension_synced", "Whether it has handled the rows that were there at the start.", "extension")
	extensionQueued     = daemon.Gauge("ovnagent_extension_queued", "The events and tasks that wait for it.", "extension")
	extensionFailures   = daemon.Counter("ovnagent_extension_failures_total", "Its callbacks that failed, panicked or hung.", "extension")
	extensionCounter    = daemon.Counter("ovnagent_extension_count_total", "The counters that extensions keep.", "extension", "name")
	extensionGauge      = daemon.Gauge("ovnagent_extension_value", "The gauges that extensions keep.", "extension", "name")
)

func (s *service) collect(out chan<- prometheus.Metric) {
	for _, db := range s.manager.Databases() {
		out <- databaseConnected.Of(daemon.Bit(db.Connected), db.Name)
		out <- databaseRows.Of(float64(db.Rows), db.Name)
		out <- databaseConnections.Of(float64(db.Connections), db.Name)
	}
	for _, e := range s.manager.Extensions() {
		out <- extensionHealthy.Of(daemon.Bit(len(e.Problems) == 0), e.Name)
		out <- extensionSynced.Of(daemon.Bit(e.Synced), e.Name)
		out <- extensionQueued.Of(float64(e.Queued), e.Name)
		out <- extensionFailures.Of(float64(e.Failures), e.Name)
		for _, m := range e.Metrics {
			series := extensionGauge
			if m.Type == control.Counter {
				series = extensionCounter
			}
			out <- series.Of(m.Value, e.Name, m.Name)
		}
	}
}
