package extmgr

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/l2agent/l2agent/internal/extapi"
	"github.com/l2agent/l2agent/internal/flowmgr"
	"github.com/l2agent/l2agent/internal/ovs/owned"
)

// Status is the state of one extension.
type Status struct {
	Owner    *flowmgr.Owner
	Required bool
	Synced   bool
	// BypassesFilters is what the extension has declared.
	BypassesFilters bool
	// Problem is empty unless the extension is degraded.
	Problem  string
	Queued   int
	Failures uint64
	Metrics  []*extapi.Metric
	Owns     []owned.Row
}

// Status lists the extensions in their configured order.
func (m *Manager) Status() []Status {
	list := make([]Status, len(m.workers))
	for i, w := range m.workers {
		list[i] = w.status()
		if list[i].Problem == "" {
			list[i].Problem = w.conflictProblem()
		}
	}
	return list
}

func (w *worker) status() Status {
	w.mu.Lock()
	defer w.mu.Unlock()
	run := w.Status()
	s := Status{
		Owner: w.Owner, Required: w.Required(), Synced: run.Synced, Failures: run.Failures, Metrics: run.Metrics,
		Queued: w.queue.Len() + w.otherHosts.Len(), BypassesFilters: w.guard.declared.Load(), Owns: w.holdings(),
	}
	if len(run.Errors) > 0 {
		s.Problem = run.Errors[0].Error()
	} else {
		s.Problem = cmp.Or(summarize(w.queue.Errors()), w.otherHostsProblem(), summarize(run.Problems),
			summarize(w.m.qos.Problems(w.Owner.Name)), w.m.opts.Rows.Problem(w.Owner.Name))
	}
	return s
}

// summarize gives the first of some errors by port id. The empty id, for the whole extension, comes first.
func summarize(errs map[string]error) string {
	if len(errs) == 0 {
		return ""
	}
	id := slices.Min(slices.Collect(maps.Keys(errs)))
	text := errs[id].Error()
	if id != "" {
		text = "port " + id + ": " + text
	}
	if len(errs) > 1 {
		text += fmt.Sprintf(" (and %d more port(s); see the log)", len(errs)-1)
	}
	return text
}
