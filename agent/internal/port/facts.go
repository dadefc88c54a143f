package port

// Facts is all that Next knows of a port. The loop need only gather those that the port's state can use.
type Facts struct {
	// Synced is true from the agent's first full pass on.
	Synced bool
	// AfterWrite is true in the second half of a pass, when the switch has answered for the pass's flows.
	AfterWrite bool
	// BackingOff is true between a Fail and its retry.
	BackingOff bool
	// Snooping is true if br-int does IGMP snooping.
	Snooping bool

	// Binding is the Source's word, and UnboundReason explains Unbound.
	Binding       Binding
	UnboundReason string
	// ReportedUp is true if that was the last that the Source heard.
	ReportedUp bool

	Interface
	Attachment
	Prerequisites
	Network
}

// Interface holds the facts about the interface that bears the port's id.
type Interface struct {
	// Plugged is false if there is none.
	Plugged bool
	// OFPort is 0 until the switch has seen the interface, and negative if it cannot open it for DeviceError.
	OFPort      int
	DeviceError string
	// WiredBefore is true if its row names a network.
	WiredBefore bool
	// Inherited is true while the flows of the last run are serving it.
	Inherited bool
	// InGrace is true for a moment after it was plugged in.
	InGrace bool
	// Tag is what its row says; OwnTag is only looked for AfterWrite.
	// TagApplied is true once the switch has applied our last write to that.
	Tag        Tag
	TagApplied bool
	// HintsChanged is true if the port's hints differ from the row's.
	HintsChanged bool
}

// Attachment holds the facts about an attached port.
type Attachment struct {
	// Replugged is true if its interface has gone, or has another ofport.
	Replugged bool
	// Moved is true if it is now bound to another network or segment.
	Moved bool
	// Changed is true if its binding differs in anything else.
	Changed bool
	Flows   Flows
	// FlowsErr explains FlowsFailed. With SwitchAway they were not refused, and go in when the switch returns.
	FlowsErr   error
	SwitchAway bool
}

// Prerequisites holds what keeps an Awaiting port closed.
type Prerequisites struct {
	// Extension names one that has yet to handle the port.
	Extension string
	// RouterUnconfined is true for a distributed router's interface whose MAC address could leave the host.
	RouterUnconfined bool
	// OldConnections is true if the port would inherit tracked connections, and ConntrackErr says why they stay.
	OldConnections bool
	ConntrackErr   error
}

// Network holds the facts about the port's network on this host.
type Network struct {
	// Refusal says why a Detached port cannot be attached.
	Refusal error
	// KeepsVLAN is true if it would get the local VLAN that its interface has from the last run.
	KeepsVLAN bool
	// NetworkErr says why the network's way out is not in place. With LinkPending, only a patch port is yet to be connected.
	NetworkErr  error
	LinkPending bool
	// LinkApplied is true once the switch has applied our writes for that way out.
	LinkApplied bool
}

// Binding is whether a port is to be wired on this host.
type Binding int

const (
	// Pending means that the Source has no answer yet. An attached port stays as it is.
	Pending Binding = iota
	// Unbound means that the port does not exist, or belongs elsewhere.
	Unbound
	// AdminDown means that it belongs here, and is disabled.
	AdminDown
	// Bound means that it is to be wired.
	Bound
)

// Flows is how an attached port's own flows stand.
type Flows int

const (
	// FlowsStale have yet to be written in their present form.
	FlowsStale Flows = iota
	// FlowsSent are part of the present pass.
	FlowsSent
	// FlowsFailed were part of it, and did not go in.
	FlowsFailed
	// FlowsInstalled have been acknowledged in their present form.
	FlowsInstalled
	// FlowsUnprotected rest on a required extension's flows from the last run, which the switch may have lost.
	FlowsUnprotected
)

// Tag is the VLAN setting of an interface.
type Tag int

// A port that is not wired is on the dead VLAN, and one that is has its network's local VLAN.
const (
	OtherTag Tag = iota
	DeadTag
	OwnTag
)
