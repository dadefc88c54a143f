package firewall

import (
	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/pipeline"
	"github.com/l2agent/l2agent/internal/source"
)

// Driver plans the flows that stand between each port and its network. It does no I/O.
// Planner is the openvswitch or iptables_hybrid driver, and antispoof.Driver the noop one.
type Driver interface {
	// Adopt is called once, before any port, with a way to read the flows that the last run left.
	Adopt(installed func(...flow.Table) []flow.Flow)
	// Base returns the flows that depend on no port.
	Base() []flow.Flow
	// SetPort returns a port's own flows, among them the one that admits it.
	SetPort(pipeline.Port) []flow.Flow
	RemovePort(id string)
	// Invalidate notes a change to groups, and returns the ports whose own flows it affects.
	Invalidate(source.Change) []string
	// Shared returns the scopes that ports share and that have changed since the last call.
	Shared() []pipeline.Update
	// Filters reports whether the driver takes the frames for a port, and delivers them itself.
	Filters(pipeline.Port) bool
	// Problems says what is not enforced.
	Problems() []string
	// Stateful reports whether the flows track connections, in the zone of the local VLAN.
	Stateful() bool
}
