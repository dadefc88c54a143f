package audit

import "github.com/l2agent/l2agent/internal/daemon/control"

// Option is one assignment, and what becomes of it.
type Option struct {
	// Place is "file:line", a variable or a flag.
	Place   string `json:"place"`
	Section string `json:"section"`
	Name    string `json:"name"`
	// Value is nil for an option that the program does not read, and where Hidden is true.
	Value *string `json:"value,omitempty"`
	// Hidden marks a value that may be a secret.
	Hidden  bool    `json:"hidden,omitempty"`
	Outcome Outcome `json:"outcome"`
	// Reason is for any outcome but Honoured. For Overridden it names what overrides the assignment.
	Reason string `json:"reason,omitempty"`
}

// Outcome is what becomes of an assignment.
type Outcome string

// The outcomes.
const (
	Honoured      Outcome = "honoured"
	Overridden    Outcome = "overridden"
	NoEffect      Outcome = "no_effect"
	Ignored       Outcome = "ignored"
	OptionRefused Outcome = "refused"
)

// Changes is what a start would do to the switch.
type Changes struct {
	Bridges []Bridge `json:"bridges"`
	// Rows has a line for each row of OVSDB that would be added (+), removed (-) or changed (~).
	Rows  []string       `json:"rows"`
	Ports []control.Port `json:"ports"`
}

// Bridge counts what would become of a bridge's flows, and lists those that would differ.
type Bridge struct {
	Name    string `json:"name"`
	Added   int    `json:"added"`
	Removed int    `json:"removed"`
	Changed int    `json:"changed"`
	// Adopted flows get only another cookie.
	Adopted   int `json:"adopted"`
	Untouched int `json:"untouched"`
	// Objects counts the groups and meters that would be written.
	Objects int          `json:"groups_and_meters"`
	Flows   []FlowChange `json:"flows"`
}

// FlowChange has no Old for a flow that is added, and no New for one that is removed.
type FlowChange struct {
	Old string `json:"old,omitempty"`
	New string `json:"new,omitempty"`
}
