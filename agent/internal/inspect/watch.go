package inspect

import (
	"context"
	"slices"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/l2agent/l2agent/agent/internal/inspect/doctor"
	"github.com/l2agent/l2agent/internal/daemon/control"
)

const (
	watchInterval = 5 * time.Second
	// confirmPause is how long a finding has to last, as a guest's link is down for a moment at each start.
	confirmPause = time.Second
)

// Watch repeats those of the doctor's checks that need no probe, until ctx ends.
func (in *Inspector) Watch(ctx context.Context) {
	var last []control.Finding
	var upcalls doctor.Upcalls
	for pause := watchInterval; ; {
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return
		}
		pause = watchInterval
		// A switch that is away is a problem already, and what was found before may well still hold.
		if !in.hasSynced() || !in.Bridges.Int.Connected() {
			continue
		}
		host := in.doctorsHost(ctx)
		if host.LinksErr != nil {
			continue
		}
		found := host.Glance(ctx, &upcalls)
		lasting := slices.DeleteFunc(slices.Clone(found), func(f control.Finding) bool { return !includes(last, f) })
		if len(lasting) < len(found) {
			pause = confirmPause
		}
		last = found
		in.publishFindings(lasting)
	}
}

func includes(all []control.Finding, f control.Finding) bool {
	return slices.ContainsFunc(all, func(other control.Finding) bool { return other.Cause == f.Cause })
}

// publishFindings also logs and records the faults that have come or gone.
func (in *Inspector) publishFindings(now []control.Finding) {
	before := in.State.swapFindings(now)
	for _, f := range now {
		if f.Severity == control.Fault && !includes(before, f) {
			in.Log.WithFields(logrus.Fields{"check": f.Check, "cause": f.Cause, "remedy": f.Remedy}).Warn("a fault of the host may cut guests off")
			in.Events.Add(control.Event{Kind: control.EventFault, What: f.Cause})
		}
	}
	for _, f := range before {
		if f.Severity == control.Fault && !includes(now, f) {
			in.Log.WithFields(logrus.Fields{"check": f.Check, "cause": f.Cause}).Info("a fault of the host has gone")
			in.Events.Add(control.Event{Kind: control.EventFault, What: "no longer so: " + f.Cause})
		}
	}
}

// addFindings makes problems of the faults.
func addFindings(s *control.Status, findings []control.Finding) {
	s.Findings = findings
	for _, f := range findings {
		if f.Severity == control.Fault {
			s.Problems = append(s.Problems, f.Problem())
		}
	}
}
