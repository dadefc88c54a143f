package app

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/l2agent/l2agent/agent/internal/hybrid"
	"github.com/l2agent/l2agent/agent/internal/inspect"
	"github.com/l2agent/l2agent/internal/daemon"
	"github.com/l2agent/l2agent/internal/daemon/audit"
	"github.com/l2agent/l2agent/internal/daemon/control"
	"github.com/l2agent/l2agent/internal/ovs/vswitch"
	"github.com/l2agent/l2agent/internal/pipeline"
	"github.com/l2agent/l2agent/internal/source/oslo"
)

const (
	restPoll = 50 * time.Millisecond
	// restTime is how long a dry run must have done nothing to count as finished.
	restTime = time.Second
)

var _ daemon.DryRunner = (*Service)(nil)

// DryRun runs the whole agent until it comes to rest. It changes nothing because of what lies beneath
// it: OVSDB is a private copy, the OpenFlow connections are read-only, and the bus sends only reads.
func (s *Service) DryRun(ctx context.Context, report *audit.Report) error {
	s.Config.Agent.QuittingRPCTimeout = 0
	if !isStandalone(s.Config) {
		if err := oslo.CheckCertificates(ctx, s.Config); err != nil {
			return err
		}
	}
	finished := errors.New("finished")
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return s.Run(ctx) })
	group.Go(func() error {
		inspector, err := s.awaitRest(ctx)
		if err != nil {
			return err
		}
		r, err := s.gather(ctx, inspector)
		if err != nil {
			return err
		}
		r.addTo(report)
		return finished
	})
	if err := group.Wait(); !errors.Is(err, finished) {
		return err
	}
	return nil
}

// awaitRest waits until the agent has synced and does no more. With anything still under way, that takes
// rpc_response_timeout without progress.
func (s *Service) awaitRest(ctx context.Context) (*inspect.Inspector, error) {
	var last string
	since := time.Now()
	for tick := time.Tick(restPoll); ; {
		select {
		case <-tick:
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
		inspector := s.inspector.Load()
		if inspector == nil {
			continue
		}
		status := health{inspector, s.started}.status(inspector.Brief)
		building := slices.ContainsFunc(inspector.Ports(), func(p control.Port) bool { return p.State == control.PortBuild && p.OFPort >= 0 })
		if now := fmt.Sprint(status.Bridges, status.ActivePorts, status.Synced, s.db.NextCfg()); now != last {
			last, since = now, time.Now()
		}
		building = building || slices.ContainsFunc(inspector.ExtensionStatus(), func(e control.Extension) bool { return e.State == control.Syncing })
		begun := status.State == control.Ready || status.State == control.Degraded
		switch idle, limit := time.Since(since), s.Config.RPC.ResponseTimeout; {
		case begun && (idle > restTime && !building || idle > max(limit, restTime)):
			return inspector, nil
		case idle > max(limit, restTime):
			return nil, fmt.Errorf("no progress for rpc_response_timeout (%s): %s", limit, s.Health())
		}
	}
}

func (s *Service) gather(ctx context.Context, inspector *inspect.Inspector) (r dryRunReport, err error) {
	r.bridges, err = inspector.Preview(ctx)
	if err != nil {
		return r, err
	}
	r.rows = s.db.Preview()
	r.ports = inspector.Ports()
	s.findShutInterfaces(&r)
	if inspector.State.FollowsPython() {
		s.findUnfilteredPorts(&r)
	}
	s.findProblems(&r)
	r.notes = append(r.notes, inspector.IptablesPreview()...)
	s.noteUnasked(&r)
	return r, nil
}

// findShutInterfaces reports the interfaces that are in service, and would go to the dead VLAN.
func (s *Service) findShutInterfaces(r *dryRunReport) {
	dead := func(p vswitch.Port) bool { return p.Tag == int(pipeline.DeadVLAN) }
	for _, found := range s.db.PortsAsFound(s.Config.OVS.IntegrationBridge) {
		// A guest's port that has no tag is not wired yet.
		serving := !dead(found) && (found.Tag != 0 || found.ExternalIDs[pipeline.PortIDKey] == "")
		if now, _ := s.db.Port(found.Name); serving && dead(now) {
			r.needsAttention(kindWouldShut, fmt.Sprintf("%q, which is in service now", found.Name))
		}
	}
}

// findUnfilteredPorts reports the ports whose groups Neutron's hybrid driver has not enforced, as iptables cannot see them.
func (s *Service) findUnfilteredPorts(r *dryRunReport) {
	if sg := s.Config.SecurityGroup; !sg.Enforced() || !sg.Hybrid() {
		return
	}
	for _, p := range r.ports {
		if p.State == control.PortActive && pipeline.Filtered(s.source.Port(p.ID).Port) && !hybrid.HasBridge(p.ID) {
			r.needsAttention(kindWouldFilter, fmt.Sprintf("%q, which is on no Linux bridge and so is unfiltered now; check the groups of port %q", p.Interface, p.ID))
		}
	}
}

// findProblems reports what would keep the agent from being ready.
func (s *Service) findProblems(r *dryRunReport) {
	for _, problem := range s.Health().Problems {
		// Their programs are not there to be asked, and their flows stay.
		external := slices.ContainsFunc(s.Config.Agent.ExternalExtensions, func(name string) bool {
			return strings.HasPrefix(problem, "extension "+name+": ")
		})
		if !external {
			r.needsAttention(kindProblem, problem)
		}
	}
}

// noteUnasked says what the dry run has kept from the server and from external extensions.
func (s *Service) noteUnasked(r *dryRunReport) {
	if bus, ok := s.source.Bus().(interface{ Withheld() []string }); ok {
		if methods := bus.Withheld(); len(methods) > 0 {
			r.note("sent to the server: " + strings.Join(methods, ", "))
		}
		if len(s.Config.Agent.TunnelTypes) > 0 {
			r.note("tunnels and l2population entries: taken as found, since the server tells them only in answer to a write")
		}
	}
	if names := s.Config.Agent.ExternalExtensions; len(names) > 0 {
		r.note("external extensions, not asked: " + strings.Join(names, ", "))
	}
}
