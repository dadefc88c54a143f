package ovnmgr

import (
	"fmt"
	"slices"

	"github.com/l2agent/l2agent/internal/daemon/control"
)

// maxProblems bounds those that one extension shows. The log has all of them.
const maxProblems = 20

func (w *worker) status() control.OVNExtension {
	name := w.ext.Name()
	w.mu.Lock()
	defer w.mu.Unlock()
	run := w.Status()
	s := control.OVNExtension{
		Name: name, State: control.Syncing, Synced: run.Synced, Problems: []string{},
		Queued: w.events.Len() + w.tasks.Len(), Failures: run.Failures,
	}
	for _, m := range run.Metrics {
		s.Metrics = append(s.Metrics, control.NewMetric(m.Name, m.Help, m.Counter, m.Value()))
	}
	for _, err := range run.Errors {
		s.Problems = append(s.Problems, err.Error())
	}
	rest := slices.Concat(messages(w.events.Errors()), messages(w.tasks.Errors()), messages(w.schemaErrs))
	for subject, err := range run.Problems {
		rest = append(rest, subject+": "+err.Error())
	}
	slices.Sort(rest)
	if len(rest) > maxProblems {
		rest = append(rest[:maxProblems], fmt.Sprintf("%d more; see the log", len(rest)-maxProblems))
	}
	s.Problems = append(s.Problems, rest...)
	if len(s.Problems) > 0 {
		s.State = control.Degraded
	} else if s.Synced {
		s.State = control.Ready
	}
	return s
}

func messages[K comparable](errs map[K]error) (list []string) {
	for _, err := range errs {
		list = append(list, err.Error())
	}
	return list
}
