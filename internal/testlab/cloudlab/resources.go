package cloudlab

import "encoding/json"

// The types here follow the Networking API v2.0. A request leaves out fields
// that are zero, so false is new(false), and an empty list is an empty slice
// that is not nil.

// Network is a Neutron network.
type Network struct {
	ID   string `json:"id,omitzero"`
	Name string `json:"name,omitzero"`
	// Type is local, flat, vlan, vxlan (the default), gre or geneve.
	Type string `json:"provider:network_type,omitzero"`
	// Physical is Physnet1 by default for the types that need one.
	Physical Segment `json:"provider:physical_network,omitzero"`
	// SegmentationID is Neutron's choice by default.
	SegmentationID int    `json:"provider:segmentation_id,omitzero"`
	AdminStateUp   *bool  `json:"admin_state_up,omitzero"`
	PortSecurity   *bool  `json:"port_security_enabled,omitzero"`
	MTU            int    `json:"mtu,omitzero"`
	QoSPolicyID    string `json:"qos_policy_id,omitzero"`
}

// Subnet is a Neutron subnet.
type Subnet struct {
	ID        string `json:"id,omitzero"`
	NetworkID string `json:"network_id,omitzero"`
	CIDR      string `json:"cidr,omitzero"`
	// IPVersion follows from CIDR by default.
	IPVersion       int      `json:"ip_version,omitzero"`
	GatewayIP       string   `json:"gateway_ip,omitzero"`
	DHCP            *bool    `json:"enable_dhcp,omitzero"`
	DNSNameservers  []string `json:"dns_nameservers,omitzero"`
	IPv6AddressMode string   `json:"ipv6_address_mode,omitzero"`
	IPv6RAMode      string   `json:"ipv6_ra_mode,omitzero"`
}

// Port is a Neutron port.
type Port struct {
	ID                  string        `json:"id,omitzero"`
	Name                string        `json:"name,omitzero"`
	NetworkID           string        `json:"network_id,omitzero"`
	MAC                 string        `json:"mac_address,omitzero"`
	FixedIPs            []FixedIP     `json:"fixed_ips,omitzero"`
	DeviceOwner         string        `json:"device_owner,omitzero"`
	DeviceID            string        `json:"device_id,omitzero"`
	AdminStateUp        *bool         `json:"admin_state_up,omitzero"`
	PortSecurity        *bool         `json:"port_security_enabled,omitzero"`
	SecurityGroups      []string      `json:"security_groups,omitzero"`
	AllowedAddressPairs []AddressPair `json:"allowed_address_pairs,omitzero"`
	QoSPolicyID         string        `json:"qos_policy_id,omitzero"`
	// Host is the name of the host that it is bound to.
	Host    string   `json:"binding:host_id,omitzero"`
	Profile *Profile `json:"binding:profile,omitzero"`

	// Status and VIFType cannot be set.
	Status  string `json:"status,omitzero"`
	VIFType string `json:"binding:vif_type,omitzero"`
}

// FixedIP is one of a port's addresses.
type FixedIP struct {
	SubnetID string `json:"subnet_id,omitzero"`
	IP       string `json:"ip_address,omitzero"`
}

// AddressPair is an allowed address pair; IP may be a prefix.
type AddressPair struct {
	IP  string `json:"ip_address"`
	MAC string `json:"mac_address,omitzero"`
}

// Profile is the part of a binding's profile that agents read.
type Profile struct {
	MigratingTo string `json:"migrating_to,omitzero"`
}

// Binding is one of a port's bindings; during a migration it has two.
type Binding struct {
	Host    string `json:"host"`
	Status  string `json:"status,omitzero"`
	VIFType string `json:"vif_type,omitzero"`
	// Details tells Nova how to plug the port in.
	Details struct {
		HybridPlug bool `json:"ovs_hybrid_plug"`
	} `json:"vif_details,omitzero"`
}

// SecurityGroup is a Neutron security group. A new one allows all egress.
type SecurityGroup struct {
	ID       string `json:"id,omitzero"`
	Name     string `json:"name,omitzero"`
	Stateful *bool  `json:"stateful,omitzero"`
	// Rules cannot be set here; see [Controller.CreateRule].
	Rules []Rule `json:"security_group_rules,omitzero"`
}

// Rule is a security group's rule.
type Rule struct {
	ID      string `json:"id,omitzero"`
	GroupID string `json:"security_group_id,omitzero"`
	// Direction is ingress by default, and EtherType IPv4.
	Direction string `json:"direction,omitzero"`
	EtherType string `json:"ethertype,omitzero"`
	Protocol  string `json:"protocol,omitzero"`
	// PortMin and PortMax are the type and code for ICMP.
	PortMin              *int   `json:"port_range_min,omitzero"`
	PortMax              *int   `json:"port_range_max,omitzero"`
	RemotePrefix         string `json:"remote_ip_prefix,omitzero"`
	RemoteGroupID        string `json:"remote_group_id,omitzero"`
	RemoteAddressGroupID string `json:"remote_address_group_id,omitzero"`
}

// AddressGroup is a named set of prefixes for rules.
type AddressGroup struct {
	ID        string   `json:"id,omitzero"`
	Name      string   `json:"name,omitzero"`
	Addresses []string `json:"addresses,omitzero"`
}

// Agent is an agent as Neutron knows it.
type Agent struct {
	ID        string `json:"id"`
	Host      string `json:"host"`
	Binary    string `json:"binary"`
	Type      string `json:"agent_type"`
	Alive     bool   `json:"alive"`
	StartedAt string `json:"started_at"`
	Heartbeat string `json:"heartbeat_timestamp"`
	// Configurations is whatever the agent reported.
	Configurations json.RawMessage `json:"configurations"`
}
