package app

import (
	"fmt"
	"io"
	"strings"

	"github.com/l2agent/l2agent/agent/internal/inspect"
	"github.com/l2agent/l2agent/internal/daemon/control"
)

// The kinds of finding. The text report spells them in capitals, as in "WOULD SHUT".
const (
	kindWouldShut = "would_shut"
	kindProblem   = "problem"
)

type finding struct{ kind, message string }

// dryRunReport is the outcome of a dry run.
type dryRunReport struct {
	attention []finding
	notes     []string
	bridges   []inspect.BridgePreview
	rows      []string
	ports     []control.Port
}

// needsAttention adds a reason not to start the agent yet, which makes the exit code 3.
func (r *dryRunReport) needsAttention(kind, message string) {
	r.attention = append(r.attention, finding{kind, message})
}

// note adds a line on what a start would do. It does not change the verdict.
func (r *dryRunReport) note(message string) { r.notes = append(r.notes, message) }

func (r *dryRunReport) safe() bool { return len(r.attention) == 0 }

// write puts the summary last, where a terminal leaves it in view.
func (r *dryRunReport) write(w io.Writer) {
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
	summary = append(summary, r.notes...)
	fmt.Fprintf(w, "\nDry run: nothing was changed. After a start:\n  %s\n", strings.Join(summary, "\n  "))
	for _, f := range r.attention {
		fmt.Fprintln(w, strings.ToUpper(strings.ReplaceAll(f.kind, "_", " ")), f.message)
	}
	if r.safe() {
		fmt.Fprintln(w, "No interface would be shut, and there is no problem.")
	}
}
