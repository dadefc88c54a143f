// Package access decides which flows an extension may have: in which tables, and which of them only if it has
// declared that it bypasses the filters. It judges each flow alone, by its table and its actions, so the verdict
// depends neither on the ports nor on the order of writing.
//
// It guards against slips, and not against an extension that means harm. Rules are safe for concurrent use.
package access

import (
	"errors"
	"fmt"
	"math"

	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/pipeline"
)

// ErrForeignTable is the refusal of a write into a table that is neither the extension's nor shared.
var ErrForeignTable = errors.New("belongs to another owner")

// Rules are those of one extension on one bridge.
type Rules struct {
	role pipeline.Role
	// allotted holds its tables, and next the stage of each table to which its hooks pass packets on.
	allotted map[flow.Table]place
	next     map[flow.Table]string
	// further is the place of the tables that are no hook's, and of the buckets of its groups.
	further place
	// onPath is true if it has a hook that passes packets on into the pipeline.
	onPath bool
}

// place says which packets can come to a table.
type place struct {
	table flow.Table
	// shared is true for table 0 and the operator's, which see packets before anything has checked them.
	shared bool
	// stage is empty unless the table is a hook's.
	stage string
	// filtered is true if packets come here that the filters will not see again.
	filtered bool
	// observes is true if the firewall's copies come here.
	observes bool
}

// For returns the rules for an extension with these further tables on the bridge, and these hooks on any bridge.
func For(role pipeline.Role, hooks map[string]pipeline.Hook, tables []flow.Table) Rules {
	r := Rules{role: role}
	r.allotted = map[flow.Table]place{}
	r.next = map[flow.Table]string{}
	for stage, hook := range hooks {
		if pipeline.StageRole(stage) != role {
			continue
		}
		observes := stage == pipeline.StageAccepted || stage == pipeline.StageDropped
		at := place{table: hook.Table, stage: stage, filtered: stage == pipeline.StageIngress, observes: observes}
		r.allotted[hook.Table] = at
		r.next[hook.Next] = stage
		// Any hook may lead to any of the further tables.
		r.further.filtered = r.further.filtered || at.filtered
		r.further.observes = r.further.observes || observes
		r.onPath = r.onPath || !observes
	}
	for _, table := range tables {
		at := r.further
		at.table = table
		r.allotted[table] = at
	}
	return r
}

// place reports false for a table that is closed to the extension.
func (r Rules) place(t flow.Table) (place, bool) {
	if r.isShared(t) {
		return place{table: t, shared: true}, true
	}
	at, ok := r.allotted[t]
	return at, ok
}

func (r Rules) isShared(t flow.Table) bool {
	switch {
	case t == pipeline.Entry || t >= pipeline.FirstOperatorTable:
		return true
	case r.role == pipeline.Integration, r.role == pipeline.Tunnel && t >= pipeline.ToPeer:
		return false
	default:
		return pipeline.TableName(r.role, t) == ""
	}
}

// CheckTables refuses a flow that is in another owner's table, or learns into one. No declaration allows that.
func (r Rules) CheckTables(f flow.Flow) error {
	if err := r.checkTable(f.Table); err != nil {
		return err
	}
	return r.checkLearning(f.Actions)
}

func (r Rules) checkTable(t flow.Table) error {
	if _, open := r.place(t); open {
		return nil
	}
	remedy := fmt.Sprintf("use table 0, or one from %d on", pipeline.FirstOperatorTable)
	if len(r.allotted) > 0 {
		remedy = fmt.Sprintf("use one that the extension has been given, table 0, or one from %d on", pipeline.FirstOperatorTable)
	}
	if name := pipeline.TableName(r.role, t); name != "" {
		return fmt.Errorf("table %d (%s) %w; %s", t, name, ErrForeignTable, remedy)
	}
	return fmt.Errorf("table %d %w, or is kept for one; %s", t, ErrForeignTable, remedy)
}

func (r Rules) checkLearning(actions flow.Actions) error {
	for _, action := range actions {
		var err error
		switch a := action.(type) {
		case flow.Learn:
			err = r.checkLearn(a)
		case flow.Clone:
			err = r.checkLearning(a.Actions)
		case flow.CT:
			err = r.checkLearning(a.Exec)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// checkLearn keeps clear of the core's keys in table 0, as the switch lets a learned flow replace any other.
func (r Rules) checkLearn(a flow.Learn) error {
	if err := r.checkTable(a.Table); err != nil {
		return fmt.Errorf("learn: %w", err)
	}
	if a.Table == pipeline.Entry && (a.Priority <= pipeline.PriorityEntryTop || a.Priority == math.MaxUint16) {
		return fmt.Errorf("learn: priority %d of table 0 %w; use one from %d to %d",
			a.Priority, ErrForeignTable, pipeline.PriorityEntryTop+1, math.MaxUint16-1)
	}
	return nil
}
