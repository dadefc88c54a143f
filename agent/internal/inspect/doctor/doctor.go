// Package doctor looks for what cuts guests off while the flows are right: links, the underlay, foreign flows and
// full tables. It changes nothing, and sends only pings to tunnel peers.
package doctor

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"time"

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

func (r *report) skip(format string, args ...any) {
	r.unchecked = append(r.unchecked, fmt.Sprintf(format, args...))
}

// Examine runs all checks at once.
func (h Host) Examine(ctx context.Context) control.Diagnosis {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	checks := []struct {
		name string
		run  func(context.Context, *report)
	}{
		{"agent", h.checkAgent}, {"uplinks", h.checkUplinks}, {"underlay", h.checkUnderlay}, {"ports", h.checkPorts},
		{"flows", h.checkForeignFlows}, {"conntrack", h.checkConntrack}, {"datapath", h.checkDatapath},
	}
	reports := make([]report, len(checks))
	var running sync.WaitGroup
	for i, check := range checks {
		reports[i].check = check.name
		running.Go(func() { check.run(ctx, &reports[i]) })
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
		all[maxFindings].Remedy = "mend those above, and ask again"
		return all[:maxFindings+1]
	}
	return all
}

// checkAgent passes on the status's problems, most of which end with their remedy.
func (h Host) checkAgent(_ context.Context, r *report) {
	for _, problem := range h.Status.Problems {
		cause, remedy, found := strings.Cut(problem, "; ")
		if !found {
			remedy = "see the agent's log"
		}
		r.fault(cause, remedy)
	}
	if len(r.findings) == 0 && h.Status.State != control.Ready {
		r.fault("the agent is still "+h.Status.State, `see "agentctl status" and "agentctl extensions"`)
	}
	if h.LinksErr != nil {
		r.fault("ovsdb-server does not answer in time, so new ports wait too", "see that it runs, and look at its load and its log")
		r.skip("links and MTUs: %v", h.LinksErr)
	}
}
