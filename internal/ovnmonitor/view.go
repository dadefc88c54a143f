package ovnmonitor

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/l2agent/l2agent/internal/daemon"
	"github.com/l2agent/l2agent/internal/daemon/config"
	"github.com/l2agent/l2agent/internal/daemon/control"
	"github.com/l2agent/l2agent/internal/daemon/version"
	"github.com/l2agent/l2agent/internal/ovs/ovsdb"
)

// Health implements daemon.Service. A standby is as ready as the holder. A monitor that can report
// to nobody is fit to serve, but does not call itself ready.
func (m *monitor) Health() daemon.Health {
	h := daemon.Health{State: control.Ready, Ready: true, Problems: []string{}}
	loaded := true
	for _, state := range []ovsdb.State{m.state(m.nb), m.state(m.sb)} {
		loaded = loaded && state.Loaded
		if !state.Connected {
			h.Ready = false
			h.Problems = append(h.Problems, state.Err.Error())
		}
	}
	for _, s := range m.sinks {
		if status := s.snapshot(); status.Problem != "" {
			h.Problems = append(h.Problems, status.Name+": "+status.Problem)
		}
	}
	if !loaded {
		h.State = control.Starting
	} else if len(h.Problems) > 0 {
		h.State = control.Degraded
	} else if len(m.sinks) == 0 {
		h.State = control.Watching
	}
	return h
}

// Status implements control.Monitor.
func (m *monitor) Status() control.MonitorStatus {
	h := m.Health()
	status := control.MonitorStatus{
		Version: version.String(), Host: m.Config.Host, PID: os.Getpid(), State: h.State, Problems: h.Problems, UptimeSeconds: time.Since(m.started).Seconds(),
		Northbound: describeDatabase(m.Config.OVN.Northbound, m.state(m.nb)), Southbound: describeDatabase(m.Config.OVN.Southbound, m.state(m.sb)),
		NbCfg: m.nb.First(tableGlobal).Int("nb_cfg"), Sinks: []control.MonitorSink{},
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	status.HoldsLock = m.term != nil
	status.Ports = len(m.ports)
	status.ActivePorts = m.activePorts
	for _, s := range m.sinks {
		status.Sinks = append(status.Sinks, s.snapshot())
	}
	return status
}

func describeDatabase(db config.OVNDatabase, state ovsdb.State) control.MonitorDatabase {
	absolute := func(path string) string {
		if abs, err := filepath.Abs(path); err == nil && path != "" {
			return abs
		}
		return path
	}
	return control.MonitorDatabase{
		Endpoints: db.Endpoints, PrivateKeyFile: absolute(db.PrivateKey), CertificateFile: absolute(db.Certificate), CACertFile: absolute(db.CACert),
		Connected: state.Connected, Endpoint: state.Endpoint, Loaded: state.Loaded,
	}
}

// state is that of the last update applied, which the client's own is a moment ahead of.
func (m *monitor) state(c *ovsdb.Client) ovsdb.State {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.states[c]
}

// needs keeps an empty list from being taken for an empty cloud.
func (m *monitor) needs(clients ...*ovsdb.Client) error {
	for _, c := range clients {
		if state := m.state(c); !state.Loaded {
			return fmt.Errorf("ovnmonitor is starting: %w", state.Err)
		}
	}
	return nil
}

// Ports implements control.Monitor.
func (m *monitor) Ports() ([]control.LogicalPort, error) {
	if err := m.needs(m.nb); err != nil {
		return nil, err
	}
	claims := map[string]string{}
	for _, binding := range m.sb.Rows(tableBinding) {
		claims[binding.Text("logical_port")] = binding.Text("chassis")
	}
	rows := m.nb.Rows(tablePort)
	list := make([]control.LogicalPort, len(rows))
	for i, row := range rows {
		list[i] = port{row}.describe()
	}
	slices.SortFunc(list, func(a, b control.LogicalPort) int { return strings.Compare(a.ID, b.ID) })
	m.mu.Lock()
	defer m.mu.Unlock()
	for i := range list {
		list[i].Chassis, list[i].Host = m.cache.Place(claims[list[i].ID])
	}
	return list, nil
}

// Agents implements control.Monitor.
func (m *monitor) Agents() ([]control.NetworkAgent, error) {
	if err := m.needs(m.nb, m.sb); err != nil {
		return nil, err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.cache.List(m.nb.First(tableGlobal).Int("nb_cfg"), time.Now().Add(-m.Config.OVN.AgentDownTime)), nil
}

// Chassis implements control.Monitor.
func (m *monitor) Chassis() ([]control.Chassis, error) {
	if err := m.needs(m.sb); err != nil {
		return nil, err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.cache.Chassis(), nil
}
