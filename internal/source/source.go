// Package source defines where the agent learns the desired state of its host from: a Source.
//
// A Source is a cache that fills itself in the background. The agent says which ports are plugged in,
// is told what has changed, and reads the present state. No method but Run waits for the server, so a slow
// or absent one never delays the repair of the switch. Package saved may wait for the disk, for up to a second. All methods are safe for concurrent use, also
// before Run, and what they return is never changed afterwards.
package source

import (
	"cmp"
	"context"
	"net/netip"
	"slices"
	"time"

	"github.com/l2agent/l2agent/rpc"
	"github.com/l2agent/l2agent/rpc/resource"
)

// Source supplies the desired state for one host and takes its status.
type Source interface {
	// Run keeps the cache current until ctx ends, calling notify after each change that a read can see.
	// notify does not block and does not call the Source. Run retries whatever can be retried; an
	// error means that the agent cannot go on.
	Run(ctx context.Context, notify func(Change)) error
	// Health describes the link to the server, or the state of the files.
	Health() Health
	// Subscribe names the kinds that a Binding's Related is to hold. It is called once, before
	// Run and Follow.
	Subscribe(kinds ...resource.Kind)
	// Bus returns the message bus that the Source is on, or nil if it is on none.
	Bus() rpc.Bus

	// Follow says that these ports are plugged in here. Following a port twice changes nothing.
	Follow(portIDs ...string)
	// Forget undoes Follow. Reports already made for these ports are still delivered.
	Forget(portIDs ...string)

	// Port looks up a followed port. It is Bound only once its groups, the groups that their rules
	// name, and its related resources are known too.
	Port(id string) Binding
	// SecurityGroup looks up a group of a Bound port.
	SecurityGroup(id string) (SecurityGroup, bool)
	// Members returns, sorted and without repeats, the addresses of the ports in a group that a rule
	// names as its remote group: fixed addresses, and allowed address pairs.
	Members(groupID string) []resource.AddressPair
	// AddressGroup returns, sorted, the prefixes of an address group that a rule names.
	AddressGroup(id string) []netip.Prefix

	// Peers returns the other hosts' tunnel endpoints, sorted, for a full mesh. They may be
	// incomplete until complete is true.
	Peers(t resource.NetworkType) (peers []netip.Addr, complete bool)
	// Remotes returns what other hosts have on the tunnel network of a Bound port, for l2population.
	Remotes(networkID string) Remotes

	// Report passes on the state of a port. For each port, a down followed by an up arrives as both.
	Report(PortStatus)
	// SetHost passes on the state of the host, whenever it changes.
	SetHost(HostStatus)
}

// AllPeers is a kind for Subscribe, which has Peers answer even with l2population.
const AllPeers resource.Kind = "all_peers"

// Server is a Source that is fed by neutron-server.
type Server interface {
	TrunkSource
	// DVRMACs returns this host's DVR MAC and, sorted, the other hosts'. With enable_distributed_routing they are
	// known once the Source is ready, and a Change with Peers follows each change.
	DVRMACs() (own resource.MAC, others []resource.MAC)
	// TakeRequests returns the ids of the last few API requests that have changed an object since the last call for it.
	TakeRequests(kind, id string) []string
}

// Change names what is worth reading again. It may name more than has changed.
type Change struct {
	// All stands for everything.
	All            bool
	Ports          []string
	SecurityGroups []string
	// Members holds ids of security groups whose members changed.
	Members       []string
	AddressGroups []string
	// Remotes holds network ids.
	Remotes []string
	Peers   bool
}

// Health is the state of a Source, for operators.
type Health struct {
	// Ready is true once the file has been read, or the server has answered.
	// It never goes back. Until then the agent removes nothing. A Change follows when it turns true.
	Ready bool
	// Problem says what is wrong at present, and is empty when nothing is.
	Problem string
	// Disconnected is true while a change to the desired state would not be heard of. Problem then says why.
	Disconnected bool
	// Behind is true while the server has yet to answer for something, as after a time of being Disconnected.
	Behind bool
	// Loading is true while the first answer is being worked out on this host, and so is sure to come.
	Loading bool
	// SavedAt is zero unless the agent runs on saved state. It is when that was last known to be current.
	SavedAt time.Time
	// NotSaving says why no state can be saved at present.
	NotSaving error
	// Dropped counts the messages or files that were refused as malformed or too large.
	Dropped uint64
	// Mended counts the differences from the server that timed resyncs have removed.
	Mended uint64
	// Reconnections counts the times that the message bus came back.
	Reconnections uint64
}

// BindingState says what a Source knows about a port.
type BindingState int

const (
	// Pending means that there is no answer yet. The port is left as it is, and a Change follows.
	Pending BindingState = iota
	// Unbound means that the port does not exist, or does not belong on this host.
	Unbound
	// Bound means that the port is to be wired here, if it is administratively up.
	Bound
)

// Binding is a Source's answer about a port.
type Binding struct {
	State BindingState
	// Saved is true if the answer is not the server's own yet, but was saved by an earlier run.
	Saved bool
	// Reason explains Unbound to an operator, with the remedy.
	Reason string
	// Partial is set for Pending if the port itself is known, and only what it depends on is not.
	Partial *resource.Port
	// Port and Related are set for Bound. A change to either is a change to the port.
	Port    resource.Port
	Related resource.Related
	// Migrating is true for a Bound port on both hosts of its live migration.
	Migrating bool
	// TakenMACs holds those of its allowed address pairs that another port of the network is in use with.
	TakenMACs []resource.MAC
}

// Remotes is a network's presence on other hosts.
type Remotes struct {
	// Flood holds the endpoints that get the network's broadcasts, sorted.
	Flood []netip.Addr
	// FDB is sorted by MAC and then by address.
	FDB []FDBEntry
	// Complete is false while more may be on its way. The agent keeps the entries that it found on
	// the switch until then.
	Complete bool
}

// FDBEntry is an address on another host.
type FDBEntry struct {
	MAC resource.MAC
	// IP is the zero value for a port with no address.
	IP       netip.Addr
	Endpoint netip.Addr
}

// PortStatus is the state of one port on the switch.
type PortStatus struct {
	ID string
	Up bool
	// Rewired is true when the agent had to attach the port, and false when it found it attached.
	// Someone may be waiting to hear of a rewired port even if it is on record as up.
	Rewired bool
	// Ancillary marks a port on an ancillary bridge, which is reported but neither followed nor wired.
	Ancillary bool
	// NoDevice marks a port that is plugged in and lacks only its device, as on the target of a live migration
	// before the guest is started there. It is neither up nor down, and holds until the port's next status.
	NoDevice bool
}

// HostStatus is the state of the host.
type HostStatus struct {
	// SwitchUp is true while ovsdb-server and ovs-vswitchd both answer.
	SwitchUp bool
	// Synced is true once the first pass over the ports has ended.
	Synced bool
	// SwitchRestarts counts the times that ovs-vswitchd came back.
	SwitchRestarts int
	// Devices is the number of ports plugged in.
	Devices int
	// DatapathTypes and InterfaceTypes are what the switch supports.
	DatapathTypes, InterfaceTypes []string
}

// ComparePairs is the order of the address pairs that a Source hands out.
func ComparePairs(a, b resource.AddressPair) int {
	return cmp.Or(a.Prefix.Compare(b.Prefix), CompareMACs(a.MAC, b.MAC))
}

// CompareEntries is the order of Remotes.FDB.
func CompareEntries(a, b FDBEntry) int {
	return cmp.Or(CompareMACs(a.MAC, b.MAC), a.IP.Compare(b.IP), a.Endpoint.Compare(b.Endpoint))
}

// CompareMACs is the order of MAC addresses.
func CompareMACs(a, b resource.MAC) int { return slices.Compare(a[:], b[:]) }

// PairMACs returns the MAC addresses of a port's pairs that another port could be in use with: those that are
// unicast, and not its own.
func PairMACs(p resource.Port) (macs []resource.MAC) {
	for _, pair := range p.AllowedAddressPairs {
		if mac := pair.MAC; mac != p.MAC && mac[0]&1 == 0 && !slices.Contains(macs, mac) {
			macs = append(macs, mac)
		}
	}
	return macs
}
