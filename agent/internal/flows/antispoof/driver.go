package antispoof

import (
	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/pipeline"
	"github.com/l2agent/l2agent/internal/source"
)

// Driver gives these flows the shape of a firewall driver. Its ports share nothing, so it keeps no state.
type Driver struct{}

// Adopt has nothing to recover.
func (Driver) Adopt(func(...flow.Table) []flow.Flow) {}

// Base returns Base.
func (Driver) Base() []flow.Flow { return Base() }

// SetPort returns Flows.
func (Driver) SetPort(p pipeline.Port) []flow.Flow { return Flows(p) }

// RemovePort has nothing to forget.
func (Driver) RemovePort(string) {}

// Invalidate affects no port, as groups do not count here.
func (Driver) Invalidate(source.Change) []string { return nil }

// Shared returns nothing.
func (Driver) Shared() []pipeline.Update { return nil }

// Stateful is false: these flows do not use conntrack.
func (Driver) Stateful() bool { return false }

// Problems returns nothing.
func (Driver) Problems() []string { return nil }

// Filters is false: nothing that a port receives is checked.
func (Driver) Filters(pipeline.Port) bool { return false }
