package app

import (
	"github.com/l2agent/l2agent/agent/internal/inspect"
	"github.com/l2agent/l2agent/internal/daemon/audit"
	"github.com/l2agent/l2agent/internal/daemon/control"
)

// The kinds of finding. The text report spells them in capitals, as in "WOULD SHUT".
const (
	kindWouldShut   = "would_shut"
	kindWouldFilter = "would_filter"
	kindProblem     = "problem"
)

// dryRunReport is the outcome of a dry run.
type dryRunReport struct {
	attention []audit.Finding
	notes     []string
	bridges   []inspect.BridgePreview
	rows      []string
	ports     []control.Port
}

// needsAttention adds a reason not to start the agent yet, which makes the exit code 3.
func (r *dryRunReport) needsAttention(kind, message string) {
	r.attention = append(r.attention, audit.Finding{Kind: kind, Message: message})
}

// note adds a line on what a start would do. It does not change the verdict.
func (r *dryRunReport) note(message string) { r.notes = append(r.notes, message) }

func (r *dryRunReport) addTo(report *audit.Report) {
	report.Add(r.attention...)
	report.Notes = append(report.Notes, r.notes...)
	// In JSON, an empty list is not to be null.
	report.Changes = &audit.Changes{Rows: append([]string{}, r.rows...), Ports: append([]control.Port{}, r.ports...)}
	for _, br := range r.bridges {
		report.Changes.Bridges = append(report.Changes.Bridges, describeBridge(br))
	}
}

func describeBridge(br inspect.BridgePreview) audit.Bridge {
	b := audit.Bridge{Name: br.Name, Adopted: br.Adopted, Untouched: br.Kept, Objects: br.Objects, Flows: []audit.FlowChange{}}
	for _, c := range br.Changes {
		switch {
		case c.Old == nil:
			b.Added++
			b.Flows = append(b.Flows, audit.FlowChange{New: c.New.String()})
		case c.New == nil:
			b.Removed++
			b.Flows = append(b.Flows, audit.FlowChange{Old: c.Old.String()})
		default:
			b.Changed++
			b.Flows = append(b.Flows, audit.FlowChange{Old: c.Old.String(), New: c.New.String()})
		}
	}
	return b
}
