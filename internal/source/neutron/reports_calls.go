package neutron

import (
	"context"
	"slices"
	"time"

	"github.com/l2agent/l2agent/internal/base/set"
	"github.com/l2agent/l2agent/internal/source/oslo"
)

type deviceListArgs struct {
	Up             []string `json:"devices_up"`
	Down           []string `json:"devices_down"`
	AgentID        string   `json:"agent_id"`
	Host           string   `json:"host"`
	RefreshTunnels bool     `json:"refresh_tunnels"`
}

func portIDs(reports []*portReport) []string {
	ids := make([]string, len(reports))
	for i, r := range reports {
		ids[i] = r.id
	}
	return ids
}

func (s *Source) nextReport(a *alarm) job {
	// The server takes this host's tunnel address from its state report.
	if s.l2pop.enabled && s.cfg.Agent.ReportInterval > 0 && s.state.accepted.IsZero() && !s.reports.stopping {
		return nil
	}
	b := s.reports.next(a)
	if b == nil {
		return nil
	}
	args := deviceListArgs{
		Up: portIDs(b.up), Down: portIDs(b.down),
		AgentID: s.agentID(), Host: s.cfg.Host, RefreshTunnels: len(b.tables) > 0,
	}
	return func(ctx context.Context) {
		var result struct {
			Up   []string `json:"failed_devices_up"`
			Down []string `json:"failed_devices_down"`
		}
		err := s.call(ctx, oslo.Target{Topic: pluginTopic, Version: "1.9"}, statusMethod, args, &result)
		refused := set.Of(slices.Concat(result.Up, result.Down)...)
		if len(refused) > 0 {
			s.log.WithField("ports", set.Sorted(refused)).Warn("the server failed to record the status of ports; see its log")
		}
		s.update(func() { s.reports.end(b, err != nil, refused, time.Now()) })
	}
}

// flush waits until the reports are delivered, for at most quitting_rpc_timeout.
func (s *Source) flush(ctx context.Context) {
	s.update(func() {
		s.reports.stopping = true
		s.reports.retryNow()
	})
	ctx, done := context.WithTimeout(ctx, s.cfg.Agent.QuittingRPCTimeout)
	defer done()
	left := 0
	s.work(ctx, func(*alarm) job {
		for _, r := range s.reports.waiting {
			s.reports.prune(r)
		}
		left = len(s.reports.waiting) + s.reports.urgent
		if left == 0 {
			done()
		}
		return nil
	})
	if left > 0 {
		s.log.Warn("stopping with port status reports undelivered")
	}
}
