package control

import (
	"net/netip"
	"time"
)

// PortDetail is a Port with its desired state and its history.
type PortDetail struct {
	Port
	DeviceOwner  string        `json:"device_owner,omitempty"`
	Addresses    []FixedIP     `json:"fixed_ips,omitempty"`
	AddressPairs []AddressPair `json:"allowed_address_pairs,omitempty"`
	// Filtered is false for a port with no port security, and for routers and DHCP servers.
	Filtered       bool    `json:"filtered"`
	SecurityGroups []Group `json:"security_groups,omitempty"`
	// Steps holds the latest steps, oldest first. The last is the present one.
	Steps []PortStep `json:"steps"`
}

// FixedIP is an address of a port.
type FixedIP struct {
	Addr     netip.Addr `json:"ip_address"`
	SubnetID string     `json:"subnet_id,omitempty"`
}

func (ip FixedIP) String() string { return ip.Addr.String() }

// AddressPair is a further source that a port may use.
type AddressPair struct {
	Prefix netip.Prefix `json:"ip_address"`
	MAC    string       `json:"mac_address"`
}

func (p AddressPair) String() string { return p.Prefix.String() + " at " + p.MAC }

// Group is a security group.
type Group struct {
	ID   string `json:"id"`
	Name string `json:"name,omitempty"`
}

func (g Group) String() string {
	if g.Name == "" || g.Name == g.ID {
		return g.ID
	}
	return g.Name + " (" + g.ID + ")"
}

// PortStep is a stretch of time that a port spent in one state, for one reason.
type PortStep struct {
	State   string    `json:"state"`
	Reason  string    `json:"reason,omitempty"`
	Began   time.Time `json:"began"`
	Seconds float64   `json:"seconds"`
}

// Names is what a query may name.
type Names struct {
	Bridges []string   `json:"bridges"`
	Owners  []string   `json:"owners"`
	Tables  []string   `json:"tables"`
	Ports   []PortName `json:"ports"`
}

// PortName is the two names of a port.
type PortName struct {
	ID        string `json:"id"`
	Interface string `json:"interface"`
}

// Difference is a flow whose State is "missing", "changed", "waiting", "stale" or "foreign".
type Difference struct {
	Flow
	// Installed is what the switch has in the place of a changed flow.
	Installed *Flow  `json:"installed,omitempty"`
	Reason    string `json:"reason,omitempty"`
}

// Settings says where the agent's things are.
type Settings struct {
	Files   []string `json:"config_files"`
	LogFile string   `json:"log_file,omitempty"`
	RunDir  string   `json:"ovs_rundir"`
	// Report is what --check-config prints, which shows no secret.
	Report string `json:"report"`
}

// Resynced is what was written to one bridge during a resync.
type Resynced struct {
	Bridge  string `json:"bridge"`
	Added   uint64 `json:"flows_added"`
	Deleted uint64 `json:"flows_deleted"`
	// Changes is what the server's answers changed on the host. Only the first bridge, br-int, has it.
	Changes []Mismatch `json:"changes,omitempty"`
}

// Verified is how the host differs from its server.
type Verified struct {
	Version     int        `json:"version"`
	Differences []Mismatch `json:"differences"`
	// Unchecked names what was not compared.
	Unchecked []string `json:"unchecked"`
}

// Mismatch is a field, rule or address on which the host and its server disagree, or did before a resync.
type Mismatch struct {
	Kind string `json:"kind"`
	ID   string `json:"id"`
	Item string `json:"item"`
	// Host and Server are for people, and are empty for nothing.
	Host   string `json:"host"`
	Server string `json:"server"`
	// Ports holds the host's ports that it bears on.
	Ports []string `json:"ports,omitempty"`
}

// Diagnosis is what an examination of the host has found.
type Diagnosis struct {
	Version  int       `json:"version"`
	Findings []Finding `json:"findings"`
	// Unchecked names what could not be looked at.
	Unchecked []string `json:"unchecked"`
}

// The severities of a Finding.
const (
	Fault = "fault"
	// Notice is for what keeps traffic away, but may be meant.
	Notice = "notice"
)

// Finding is a cause of lost traffic.
type Finding struct {
	Check    string `json:"check"`
	Severity string `json:"severity"`
	Cause    string `json:"cause"`
	Remedy   string `json:"remedy"`
	// Figures holds what changes while the cause lasts.
	Figures string `json:"figures,omitempty"`
}

// Problem is how a fault stands among the Problems of a Status.
func (f Finding) Problem() string { return f.Cause + "; " + f.Remedy }

// PurgeQuery asks for all that an owner has on the switch to be removed.
type PurgeQuery struct {
	Owner  string `json:"owner"`
	DryRun bool   `json:"dry_run"`
	// Force is needed for the core's flows and for foreign ones.
	Force bool `json:"force"`
}

// Purged is what a purge removed, or would have.
type Purged struct {
	DryRun  bool     `json:"dry_run"`
	Flows   []Flow   `json:"flows"`
	Objects []Object `json:"objects"`
	Owned   []Owned  `json:"owned,omitempty"`
}

// Object is a group or a meter.
type Object struct {
	Bridge string `json:"bridge"`
	Kind   string `json:"kind"`
	ID     uint32 `json:"id"`
}

// TraceQuery describes the first packet of a connection.
type TraceQuery struct {
	// From and To are ports, named as in a FlowQuery, or addresses. One at least is on this host.
	From string `json:"from"`
	To   string `json:"to"`
	// Via is the next hop, if that is not To: a port, an address or a MAC address.
	Via string `json:"via,omitempty"`
	// Protocol is "tcp", "udp", or "icmp" for an echo request.
	Protocol   string `json:"protocol"`
	Port       uint16 `json:"port,omitempty"`
	SourcePort uint16 `json:"source_port,omitempty"`
	// IPv6 picks the family where no address does.
	IPv6 bool `json:"ipv6,omitempty"`
	// SourceIP and SourceMAC replace the sender's own.
	SourceIP  netip.Addr `json:"source_ip,omitzero"`
	SourceMAC string     `json:"source_mac,omitempty"`
	// Size is that of the IP packet, which may not be fragmented. Zero stands for a small one.
	Size int `json:"size,omitempty"`
	// FindHost has the Source asked for the host of the next hop.
	FindHost bool `json:"find_host,omitempty"`
	// Arrival is for a packet that is under way. From and To are then addresses, of whatever host.
	Arrival *Arrival `json:"arrival,omitempty"`
}

// Arrival says how a packet comes to this host.
type Arrival struct {
	// Port is its next hop here, and MAC the address that it is sent to, if not that port's.
	Port string `json:"port"`
	MAC  string `json:"mac_address,omitempty"`
	// Tunnel is the sending host's local_ip, and SegmentationID what that host has for the network.
	Tunnel         netip.Addr `json:"tunnel,omitzero"`
	SegmentationID uint32     `json:"segmentation_id,omitempty"`
	// SentTo holds the tunnel endpoints that the sending host sends it to.
	SentTo []netip.Addr `json:"sent_to,omitempty"`
}

// NoLocalEnd ends the error for a trace between two addresses that no local port has.
const NoLocalEnd = "is an address of a port on this host; trace on the host of one of them"

// Hop is where a packet goes after one switch. One of the first three fields is set.
type Hop struct {
	// RouterMAC is that of a router's port on this host.
	RouterMAC string `json:"router_mac,omitempty"`
	Host      string `json:"host,omitempty"`
	// Unlocated is a next hop that no known port has.
	Unlocated netip.Addr `json:"unlocated,omitzero"`
	// Query describes the packet, and is the one to put to the agent of Host.
	Query TraceQuery `json:"query"`
}

// The fates of a packet.
const (
	// Delivered means that it reaches its destination or next hop on this host.
	Delivered = "delivered"
	// Sent means that it leaves the host.
	Sent = "sent"
	// Diverted means that it goes to an extension, or to a port that it was not addressed to.
	Diverted = "diverted"
	Dropped  = "dropped"
	// Unknown means that it cannot be followed to the end.
	Unknown = "unknown"
)

// Trace is a packet's way through the switch.
type Trace struct {
	// Packet is in the syntax of ovs-appctl ofproto/trace, for Bridge.
	Bridge string `json:"bridge"`
	Packet string `json:"packet"`
	// Summary describes the packet in words.
	Summary string `json:"summary"`
	// Notes holds what had to be assumed.
	Notes []string    `json:"notes,omitempty"`
	Steps []TraceStep `json:"steps"`
	// Outputs names the interfaces that the packet leaves by.
	Outputs []string `json:"outputs"`
	Fate    string   `json:"fate"`
	// Verdict is one line that starts with Fate.
	Verdict string `json:"verdict"`
	Onward  *Hop   `json:"onward,omitempty"`
}

// TraceStep is one lookup. If it found no flow, only the bridge and the table are set.
type TraceStep struct {
	Flow
	Reason string `json:"reason"`
	// Minor marks a step that only passes the packet on.
	Minor bool `json:"minor,omitempty"`
	// Host is empty for a step on the host where the trace began.
	Host string `json:"host,omitempty"`
}
