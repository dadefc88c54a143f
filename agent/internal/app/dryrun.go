package app

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/l2agent/l2agent/agent/internal/inspect"
	"github.com/l2agent/l2agent/internal/daemon"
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
func (s *Service) DryRun(ctx context.Context, out io.Writer) (safe bool, err error) {
	s.Config.Agent.QuittingRPCTimeout = 0
	if !isStandalone(s.Config) {
		if err := oslo.CheckCertificates(ctx, s.Config); err != nil {
			return false, err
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
		w := bufio.NewWriter(out)
		r.write(w)
		safe = r.safe()
		err = w.Flush()
		if err != nil {
			return err
		}
		return finished
	})
	if err := group.Wait(); !errors.Is(err, finished) {
		return false, err
	}
	return safe, nil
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

// dryRunReport is the outcome of a dry run.
type dryRunReport struct {
	bridges []inspect.BridgePreview
	rows    []string
	ports   []control.Port
	// shut names the interfaces that are in service, and would go to the dead VLAN.
	shut     []string
	problems []string
	withheld []string
	unasked  []string
	// keptRemotes is true if the tunnels are those that were found, for want of the server's word.
	keptRemotes bool
}

func (s *Service) gather(ctx context.Context, inspector *inspect.Inspector) (r dryRunReport, err error) {
	r.bridges, err = inspector.Preview(ctx)
	if err != nil {
		return r, err
	}
	r.rows = s.db.Preview()
	r.ports = inspector.Ports()
	r.problems = s.Health().Problems
	// Their programs are not there to be asked, and their flows stay.
	r.unasked = s.Config.Agent.ExternalExtensions
	for _, name := range r.unasked {
		r.problems = slices.DeleteFunc(r.problems, func(p string) bool { return strings.HasPrefix(p, "extension "+name+": ") })
	}
	if bus, ok := s.source.Bus().(interface{ Withheld() []string }); ok {
		r.withheld = bus.Withheld()
		r.keptRemotes = len(s.Config.Agent.TunnelTypes) > 0
	}
	dead := func(p vswitch.Port) bool { return p.Tag == int(pipeline.DeadVLAN) }
	for _, found := range s.db.PortsAsFound(s.Config.OVS.IntegrationBridge) {
		// A guest's port that has no tag is not wired yet.
		serving := !dead(found) && (found.Tag != 0 || found.ExternalIDs[pipeline.PortIDKey] == "")
		if now, _ := s.db.Port(found.Name); serving && dead(now) {
			r.shut = append(r.shut, found.Name)
		}
	}
	return r, nil
}

func (r dryRunReport) safe() bool { return len(r.shut)+len(r.problems) == 0 }

// write puts the summary last, where a terminal leaves it in view.
func (r dryRunReport) write(w io.Writer) {
	var summary []string
	for _, br := range r.bridges {
		var added, removed, changed int
		for _, c := range br.Changes {
			switch {
			case c.Old == nil:
				added++
				fmt.Fprintf(w, "flow %s + %s\n", br.Name, c.New)
			case c.New == nil:
				removed++
				fmt.Fprintf(w, "flow %s - %s\n", br.Name, c.Old)
			default:
				changed++
				fmt.Fprintf(w, "flow %s < %s\nflow %[1]s > %[3]s\n", br.Name, c.Old, c.New)
			}
		}
		line := fmt.Sprintf("%s: %d flows added, %d removed, %d changed, %d given our cookie, %d untouched", br.Name, added, removed, changed, br.Adopted, br.Kept)
		if br.Objects > 0 {
			line += fmt.Sprintf("; %d groups or meters written", br.Objects)
		}
		summary = append(summary, line)
	}
	for _, row := range r.rows {
		fmt.Fprintln(w, "row", row)
	}
	wired := 0
	for _, p := range r.ports {
		fmt.Fprintf(w, "port %q on %q: %s", p.ID, p.Interface, p.State)
		if p.State == control.PortActive {
			wired++
		}
		if p.LocalVLAN != 0 {
			fmt.Fprintf(w, ", local VLAN %d", p.LocalVLAN)
		}
		fmt.Fprintln(w, strings.TrimSuffix(", "+p.Reason, ", "))
	}
	summary = append(summary, fmt.Sprintf("OVSDB: %d rows written", len(r.rows)), fmt.Sprintf("ports: %d of %d wired", wired, len(r.ports)))
	if len(r.withheld) > 0 {
		summary = append(summary, "sent to the server: "+strings.Join(r.withheld, ", "))
	}
	if len(r.unasked) > 0 {
		summary = append(summary, "external extensions, not asked: "+strings.Join(r.unasked, ", "))
	}
	if r.keptRemotes {
		summary = append(summary, "tunnels and l2population entries: taken as found, since the server tells them only in answer to a write")
	}
	fmt.Fprintf(w, "\nDry run: nothing was changed. After a start:\n  %s\n", strings.Join(summary, "\n  "))
	for _, name := range r.shut {
		fmt.Fprintf(w, "WOULD SHUT %q, which is in service now\n", name)
	}
	for _, problem := range r.problems {
		fmt.Fprintln(w, "PROBLEM", problem)
	}
	if r.safe() {
		fmt.Fprintln(w, "No interface would be shut, and there is no problem.")
	}
}
