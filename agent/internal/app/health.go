package app

import (
	"context"
	"os"
	"time"

	"github.com/l2agent/l2agent/agent/internal/inspect"
	"github.com/l2agent/l2agent/internal/daemon"
	"github.com/l2agent/l2agent/internal/daemon/control"
	"github.com/l2agent/l2agent/internal/daemon/version"
	"github.com/l2agent/l2agent/internal/pipeline"
)

// health is the agent as the control socket sees it.
type health struct {
	*inspect.Inspector
	started time.Time
}

func (h health) Status() control.Status { return h.status(h.Inspector.Status) }

func (h health) Doctor(ctx context.Context) control.Diagnosis {
	return h.Examine(ctx, h.status(h.Brief))
}

func (h health) status(fromLoop func(*control.Status)) control.Status {
	source := h.Source.Health()
	s := control.Status{
		Version: version.String(), Host: h.Config.Host, PID: os.Getpid(), UptimeSeconds: time.Since(h.started).Seconds(),
		Source: control.Source{Kind: "neutron", Ready: source.Ready, Dropped: source.Dropped}, Problems: []string{},
	}
	if isStandalone(h.Config) {
		s.Source.Kind = "standalone"
	}
	if source.Problem != "" {
		s.Problems = append(s.Problems, "source: "+source.Problem)
	}
	if source.NotSaving != nil {
		s.Problems = append(s.Problems, "the state cannot be saved, so after a reboot ports would wait for the source: "+source.NotSaving.Error())
	}
	if err := h.DB.Err(); err != nil {
		s.Problems = append(s.Problems, err.Error())
	}
	fromLoop(&s)
	if !source.SavedAt.IsZero() {
		s.Source.SavedStateAgeSeconds = new(max(time.Since(source.SavedAt), 0).Seconds())
		s.Synced = false
	}
	return s
}

// Health is ready while the agent could wire a new port: it has synced, and reaches its Source and the switch.
func (s *Service) Health() daemon.Health {
	inspector := s.inspector.Load()
	if inspector == nil {
		h := daemon.Health{State: control.Starting}
		if err := s.db.Err(); err != nil {
			h.Problems = []string{err.Error()}
		}
		return h
	}
	status := health{inspector, s.started}.status(inspector.Brief)
	ready := (status.State == control.Ready || status.State == control.Degraded) && status.Source.Ready && s.db.Connected()
	onSavedState := status.Source.SavedStateAgeSeconds != nil
	ready = ready && !inspector.SwitchPaused() && !onSavedState
	ready = ready && !s.source.Health().Disconnected
	for _, b := range status.Bridges {
		ready = ready && (b.Connected || b.Role != string(pipeline.Integration))
	}
	// The controllers may be guests that wait for the boot to go on.
	started := onSavedState && status.State == control.Degraded
	return daemon.Health{State: status.State, Ready: ready, Started: started, Problems: status.Problems}
}
