package port

import "slices"

const (
	waitingForSwitch   = "waiting for ovs-vswitchd"
	waitingForDatabase = "waiting for ovsdb-server"
	// WaitingForExtension begins the reason of a port that waits for an extension. The name follows.
	WaitingForExtension = "waiting for extension "
)

// Action is one thing for the loop to do.
type Action struct {
	Op Op
	// Reason is for the operator. Only Fail and the Show ops have one.
	Reason string
}

// Op is a kind of action.
type Op string

// These change what the port has.
const (
	// Attach gives the port its local VLAN, and hands it to the extensions.
	Attach Op = "attach"
	// Adopt is Attach for a port that keeps its connections, as it never stopped being served.
	Adopt Op = "adopt"
	// Update takes a changed binding, tells the extensions, and makes the flows stale.
	Update Op = "update"
	// Detach undoes Attach, and has the port's connections removed once its flows are gone.
	Detach Op = "detach"
	// Forget reports the port down, and drops all that is known of it.
	Forget Op = "forget"
)

// These write to the switch.
const (
	// InstallFlows opens the port: it writes its filter and its way in and out, in one bundle.
	InstallFlows Op = "install flows"
	// RemoveFlows closes it both ways.
	RemoveFlows Op = "remove flows"
	// InvalidateFlows makes its flows stale, so that they are written again.
	InvalidateFlows Op = "invalidate flows"
	// LeaveFloodList takes it off the list of those who hear its network's broadcasts.
	LeaveFloodList Op = "leave flood list"
	// ConfineRouter asks for the flows that keep a router's MAC address on this host.
	ConfineRouter Op = "confine router"
	// RetryNetwork has the flows of its network written again.
	RetryNetwork Op = "retry network"
	// Isolate puts its interface on the dead VLAN, and WriteTag on the network's.
	Isolate  Op = "isolate"
	WriteTag Op = "write tag"
	// WriteHints copies its hints to its interface.
	WriteHints Op = "write hints"
)

// These tell the Source, once for each change.
const (
	ReportUp       Op = "report up"
	ReportDown     Op = "report down"
	ReportNoDevice Op = "report no device"
)

// These set the status that an operator sees.
const (
	ShowWaiting Op = "show waiting"
	ShowDown    Op = "show down"
	ShowError   Op = "show error"
	ShowActive  Op = "show active"
)

// These say when Next is to be asked again. Any news of the port does so too.
const (
	// Again asks at once, with fresh facts. It is the last action.
	Again Op = "again"
	// Fail shows an error, and asks after a back-off.
	Fail Op = "fail"
	// SetTimer asks when the grace time ends, or the wait for optional extensions.
	SetTimer Op = "set timer"
	// AwaitSwitch asks when the switch has applied another write to its database.
	AwaitSwitch Op = "await switch"
	// AwaitConntrack asks at the next pass. The end of each flush makes one.
	AwaitConntrack Op = "await conntrack"
)

func do(ops ...Op) []Action {
	actions := make([]Action, len(ops))
	for i, op := range ops {
		actions[i].Op = op
	}
	return actions
}

func when(condition bool, op Op) []Action {
	if !condition {
		return nil
	}
	return do(op)
}

func show(op Op, reason string) []Action { return []Action{{op, reason}} }

func join(lists ...[]Action) []Action { return slices.Concat(lists...) }
