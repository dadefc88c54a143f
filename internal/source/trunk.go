package source

import "github.com/l2agent/l2agent/rpc/resource"

// TrunkSource is a Source that also knows trunks, each by the id of its parent port. It binds a followed
// trunk's subports to this host once they and the parent are followed as ports.
type TrunkSource interface {
	Source
	// WatchTrunks has notify called whenever a followed trunk is worth reading again. It is called once,
	// before Run and FollowTrunk. notify does not block and does not call the Source.
	WatchTrunks(notify func(parentID string))
	// FollowTrunk says that a trunk's guest is plugged in here. Following it twice changes nothing.
	FollowTrunk(parentID string)
	// ForgetTrunk undoes FollowTrunk, and drops a status that has not been delivered.
	ForgetTrunk(parentID string)
	// Trunk looks up a followed trunk. known is false while there is no answer.
	Trunk(parentID string) (t Trunk, known bool)
	// ReportTrunk passes on the status of a trunk as it was read. It has no effect if the subports have
	// changed since then.
	ReportTrunk(t Trunk, status TrunkStatus)
}

// Trunk carries several ports over the one interface of a guest.
type Trunk struct {
	// ID is empty if the port is the parent of no trunk.
	ID       string
	ParentID string
	// Generation changes with the list of subports.
	Generation uint64
	// Subports is sorted by port id.
	Subports []Subport
}

// Subport is a port whose frames the guest tells apart by a tag.
type Subport struct {
	PortID           string
	SegmentationType string
	SegmentationID   int
	// MAC is zero until the port is known.
	MAC resource.MAC
	// State is Pending until the port is bound to this host, and Unbound if that has failed.
	State BindingState
	// Reason explains Unbound to an operator.
	Reason string
}

// TrunkStatus is how much of a trunk works.
type TrunkStatus string

// The statuses.
const (
	// TrunkUnsettled is not passed on. It withdraws a status that has yet to be delivered.
	TrunkUnsettled TrunkStatus = ""
	TrunkActive    TrunkStatus = "ACTIVE"
	// TrunkDegraded means that a subport cannot be wired, and TrunkError that the parent cannot.
	TrunkDegraded TrunkStatus = "DEGRADED"
	TrunkError    TrunkStatus = "ERROR"
)
