package resource

import "net/netip"

// Kind is a sort of resource that the agent follows only if an extension asks for it.
type Kind string

// The kinds.
const (
	Subnets     Kind = "subnets"
	QoSPolicies Kind = "qos_policies"
	Logs        Kind = "logs"
	LocalIPs    Kind = "local_ips"
	Profiles    Kind = "binding_profiles"
	Projects    Kind = "projects"
)

// Related holds the resources that bear on one port. Each field but Network is filled in only if its Kind
// is followed.
type Related struct {
	Network Network
	// Subnets holds those of the port's fixed addresses, sorted by id.
	Subnets []Subnet
	// QoSPolicy is the port's own or else its network's, and nil if it has neither. A network's policy
	// does not hold for the ports of routers, DHCP servers and other network services, apart from a
	// router's gateway.
	QoSPolicy *QoSPolicy
	// Logs holds the enabled logs that cover the port, sorted by id.
	Logs []Log
	// LocalIPs holds the local addresses that lead to the port, sorted by address.
	LocalIPs []LocalIP
	// ProjectID is that of the port's owner.
	ProjectID string `json:",omitempty"`
	// Profile is that of the port's binding on this host or, failing that, of its active one.
	Profile Profile `json:"-"`
}

// Network is what the segments of a network have in common.
type Network struct {
	ID string
	// MTU is zero if it is not known. Follow Subnets to be sure of it.
	MTU int
}

// Subnet is a range of a network's addresses.
type Subnet struct {
	ID     string
	Prefix netip.Prefix
	// Gateway is the zero value for a subnet without one.
	Gateway    netip.Addr
	EnableDHCP bool
	// DNSNameservers is in order of preference.
	DNSNameservers []netip.Addr
	HostRoutes     []Route
	// IPv6AddressMode is "slaac", "dhcpv6-stateful", "dhcpv6-stateless" or empty.
	IPv6AddressMode string
}

// Route is a static route for guests.
type Route struct {
	Destination netip.Prefix
	// NextHop is the unspecified address for a destination on the link.
	NextHop netip.Addr
}

// DHCPOption is one of a port's extra DHCP options, as the user wrote it.
type DHCPOption struct {
	Name, Value string
	IPv6        bool
}

// QoSPolicy is a set of limits and guarantees.
type QoSPolicy struct {
	ID              string
	Ingress, Egress QoSRules
	// DSCP marks the packets that the guest sends.
	DSCP OptionalByte
}

// QoSRules holds a policy's rules for one direction. Zero stands for no rule, or for the default burst.
// A "k" is 1,000, and bursts are in kilobits and kilopackets.
type QoSRules struct {
	MaxKbps, MaxBurstKb uint64
	MinKbps             uint64
	MaxKpps, MaxBurstKp uint64
}

// Log asks for a record of what security groups do with a port's packets.
type Log struct {
	ID        string
	ProjectID string
	// Accepted and Dropped are the events to record.
	Accepted, Dropped bool
	// SecurityGroupID narrows the log to one group; empty means all of the port's.
	SecurityGroupID string
}

// LocalIP is a further address under which ports on the same host, and only they, reach a port.
type LocalIP struct {
	ID string
	// Addr is the local address, and FixedIP the port's own address that it is translated to.
	Addr, FixedIP netip.Addr
}

// OptionalByte is a number that may be absent, for fields in which zero has a meaning.
type OptionalByte struct {
	Value uint8
	Set   bool
}
