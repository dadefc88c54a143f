// Package audit holds the report of --check-config and --dry-run, and writes it as text or JSON.
// docs/reference/reports.md describes both.
package audit

import (
	"encoding/json"
	"io"
	"slices"
	"strings"
)

// Version is that of the JSON. It stays when fields or kinds of finding are added.
const Version = 1

// The checks.
const (
	CheckConfig = "check-config"
	DryRun      = "dry-run"
)

// Report is the outcome of a check. It never holds a secret.
type Report struct {
	Version int    `json:"version"`
	Program string `json:"program"`
	Release string `json:"release"`
	Host    string `json:"host"`
	Check   string `json:"check"`
	// Verdict follows from Attention, and is set by Add.
	Verdict Verdict `json:"verdict"`
	// Attention has the gravest findings first.
	Attention []Finding `json:"attention"`
	// Notes say what will happen, and ask for nothing.
	Notes   []string `json:"notes"`
	Options []Option `json:"options,omitempty"`
	// Changes is nil unless a dry run came to its end.
	Changes *Changes `json:"changes,omitempty"`
}

// New returns a report with no findings.
func New(program, release, host, check string) *Report {
	return &Report{
		Version: Version, Program: program, Release: release, Host: host, Check: check,
		Verdict: OK, Attention: []Finding{}, Notes: []string{},
	}
}

// Verdict sums a report up.
type Verdict string

// The verdicts.
const (
	OK      Verdict = "ok"
	Review  Verdict = "review"
	Unsafe  Verdict = "unsafe"
	Failed  Verdict = "failed"
	Refused Verdict = "refused"
)

// gravity has the mildest verdict first.
var gravity = []Verdict{OK, Review, Unsafe, Failed, Refused}

// Finding is something that needs the operator's attention.
type Finding struct {
	Kind string `json:"kind"`
	// Option is the one that a Difference follows from, as "[section] name".
	Option  string `json:"option,omitempty"`
	Message string `json:"message"`
}

// The kinds of finding that any program has. Any other is a dry run's reason not to start the agent.
const (
	// Fault is in the configuration.
	Fault = "fault"
	// Error has kept a dry run from its end.
	Error = "error"
	// Warning looks like a mistake, or cannot be honoured.
	Warning = "warning"
	// Difference is where the Python program does something else with the same files.
	Difference = "difference"
)

func (f Finding) gravity() int {
	verdict := Unsafe
	switch f.Kind {
	case Fault:
		verdict = Refused
	case Error:
		verdict = Failed
	case Warning, Difference:
		verdict = Review
	}
	return slices.Index(gravity, verdict)
}

// Add adds findings, and brings the verdict up to date.
func (r *Report) Add(findings ...Finding) {
	r.Attention = append(r.Attention, findings...)
	slices.SortStableFunc(r.Attention, func(a, b Finding) int { return b.gravity() - a.gravity() })
	if len(r.Attention) > 0 {
		r.Verdict = gravity[r.Attention[0].gravity()]
	}
}

// AddError adds a finding for each line of err, which may be nil.
func (r *Report) AddError(kind string, err error) {
	if err == nil {
		return
	}
	var findings []Finding
	for line := range strings.SplitSeq(err.Error(), "\n") {
		findings = append(findings, Finding{Kind: kind, Message: line})
	}
	r.Add(findings...)
}

// WriteJSON writes the report as one object.
func (r *Report) WriteJSON(w io.Writer) error {
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	return encoder.Encode(r)
}
