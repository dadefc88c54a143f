// Package doctor looks for what cuts guests off while the flows are right: links, the underlay, foreign flows and
// full tables. It changes nothing, and sends only pings to tunnel peers.
package doctor

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/daemon/config"
	"github.com/l2agent/l2agent/internal/daemon/control"
	"github.com/l2agent/l2agent/internal/flowmgr/flowdump"
	"github.com/l2agent/l2agent/internal/ovs/vswitch"
	"github.com/l2agent/l2agent/internal/source"
)

const (
	// timeout bounds a whole examination.
	timeout = 6 * time.Second
	// maxFindings bounds those of one check, as one cause may touch every port or peer.
	maxFindings = 20
)

// Host is what an examination draws on.
type Host struct {
	Config *config.Config
	Status control.Status
	Switch flowdump.Switch
	Source source.Source
	// Physical gives each physical network's bridge.
	Physical map[string]string
	Ports    []Port
	// Links is nil if there is a LinksErr.
	Links    vswitch.Links
	LinksErr error
	// Hiding holds, by bridge, the foreign flows that outrank one of the agent's.
	Hiding map[string][]flow.Flow

	// passive is true in a Glance.
	passive bool
	// upcalls is the datapath's counters at the last Glance.
	upcalls *Upcalls
}

// Port is a port that is plugged in.
type Port struct {
	control.Port
	Binding source.Binding
	// InState is how long it has had its state, for its present reason.
	InState time.Duration
}

// report is the result of one check.
type report struct {
	check     string
	findings  []control.Finding
	unchecked []string
}

func (r *report) fault(cause, remedy string) {
	r.findings = append(r.findings, control.Finding{Check: r.check, Severity: control.Fault, Cause: cause, Remedy: remedy})
}

// notice is for what may well be meant.
func (r *report) notice(cause, remedy string) {
	r.findings = append(r.findings, control.Finding{Check: r.check, Severity: control.Notice, Cause: cause, Remedy: remedy})
}

// measured adds figures to the last finding. They are apart from its cause, which stays the same while it lasts.
func (r *report) measured(format string, args ...any) {
	r.findings[len(r.findings)-1].Figures = fmt.Sprintf(format, args...)
}

func (r *report) skip(format string, args ...any) {
	r.unchecked = append(r.unchecked, fmt.Sprintf(format, args...))
}

type check struct {
	name string
	run  func(Host, context.Context, *report)
}

var hostChecks = []check{
	{"uplinks", Host.checkUplinks}, {"underlay", Host.checkUnderlay}, {"ports", Host.checkPorts},
	{"flows", Host.checkForeignFlows}, {"conntrack", Host.checkConntrack}, {"datapath", Host.checkDatapath},
}

// Watched names the checks of a Glance.
func Watched() (names []string) {
	for _, c := range hostChecks {
		names = append(names, c.name)
	}
	return names
}

// Examine runs all checks.
func (h Host) Examine(ctx context.Context) control.Diagnosis {
	return h.run(ctx, append([]check{{"agent", Host.checkAgent}}, hostChecks...))
}

// Glance finds what takes no probe and no wait, and is not in the agent's status already. It counts lost packets
// from the given counters on, and brings those up to date.
func (h Host) Glance(ctx context.Context, upcalls *Upcalls) []control.Finding {
	h.passive = true
	h.upcalls = upcalls
	return h.run(ctx, hostChecks).Findings
}

func (h Host) run(ctx context.Context, checks []check) control.Diagnosis {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	reports := make([]report, len(checks))
	var running sync.WaitGroup
	for i, check := range checks {
		reports[i].check = check.name
		running.Go(func() { check.run(h, ctx, &reports[i]) })
	}
	running.Wait()

	d := control.Diagnosis{Version: 1, Findings: []control.Finding{}, Unchecked: []string{}}
	for _, r := range reports {
		d.Findings = append(d.Findings, r.worst()...)
		d.Unchecked = append(d.Unchecked, r.unchecked...)
	}
	return d
}

// worst has the faults first, and the rest only counted beyond maxFindings.
func (r *report) worst() (all []control.Finding) {
	for _, severity := range []string{control.Fault, control.Notice} {
		for _, f := range r.findings {
			if f.Severity == severity {
				all = append(all, f)
			}
		}
	}
	if len(all) > maxFindings {
		all[maxFindings].Cause = fmt.Sprintf("%d more", len(all)-maxFindings)
		all[maxFindings].Figures = ""
		all[maxFindings].Remedy = "mend those above, and ask again"
		return all[:maxFindings+1]
	}
	return all
}

// checkAgent passes on the status's problems, most of which end with their remedy.
func (h Host) checkAgent(_ context.Context, r *report) {
	for _, problem := range h.Status.Problems {
		// The other checks look afresh at what the watch has found.
		if slices.ContainsFunc(h.Status.Findings, func(f control.Finding) bool { return f.Problem() == problem }) {
			continue
		}
		cause, remedy, found := strings.Cut(problem, "; ")
		if !found {
			remedy = "see the agent's log"
		}
		r.fault(cause, remedy)
	}
	if len(h.Status.Problems) == 0 && h.Status.State != control.Ready {
		r.fault("the agent is still "+h.Status.State, `see "agentctl status" and "agentctl extensions"`)
	}
	if h.LinksErr != nil {
		r.fault("ovsdb-server does not answer in time, so new ports wait too", "see that it runs, and look at its load and its log")
		r.skip("links and MTUs: %v", h.LinksErr)
	}
}
