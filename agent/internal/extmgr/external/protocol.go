package external

import (
	"fmt"
	"net/netip"

	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/extensions"
	"github.com/l2agent/l2agent/rpc/resource"
)

// protocol is raised by any change but a new method of the agent's, a new field in what it sends, or an optional one in hello.
const protocol = 1

type helloParams struct {
	Protocol int    `json:"protocol"`
	Name     string `json:"name"`
	// These are fields of extensions.Needs. An agent that does not know one ignores it.
	ServiceOnly     bool `json:"service_only"`
	BypassesFilters bool `json:"bypasses_filters"`
}

type helloResult struct {
	Protocol  int                       `json:"protocol"`
	Host      string                    `json:"host"`
	Cookie    string                    `json:"cookie"`
	Bridges   bridgeNames               `json:"bridges"`
	Hooks     map[extensions.Stage]hook `json:"hooks"`
	Tables    []int                     `json:"tables"`
	Registers []int                     `json:"registers"`
}

type bridgeNames struct {
	Integration string `json:"integration"`
	Tunnel      string `json:"tunnel,omitempty"`
	// Physical is by physical network.
	Physical map[string]string `json:"physical"`
}

type hook struct {
	Table     flow.Table `json:"table"`
	NextTable flow.Table `json:"next_table"`
	Next      string     `json:"next"`
}

// flowTexts holds flows by the name of their bridge.
type flowTexts map[string][]string

type setFlowsParams struct {
	Scope string    `json:"scope"`
	Flows flowTexts `json:"flows"`
}

type handlePortResult struct {
	Flows flowTexts `json:"flows"`
}

type problemParams struct {
	PortID  string `json:"port_id,omitempty"`
	Message string `json:"message"`
}

type portParams struct {
	Port port `json:"port"`
}

// port has the names of the details that Neutron gives its extensions, where there are any.
type port struct {
	ID              string               `json:"port_id"`
	NetworkID       string               `json:"network_id"`
	NetworkType     resource.NetworkType `json:"network_type"`
	PhysicalNetwork string               `json:"physical_network"`
	SegmentationID  uint32               `json:"segmentation_id"`
	MAC             string               `json:"mac_address"`
	FixedIPs        []fixedIP            `json:"fixed_ips"`
	AddressPairs    []addressPair        `json:"allowed_address_pairs"`
	DeviceOwner     string               `json:"device_owner"`
	DeviceID        string               `json:"device_id"`
	PortSecurity    bool                 `json:"port_security_enabled"`
	SecurityGroups  []string             `json:"security_groups"`
	Interface       string               `json:"interface"`
	OFPort          flow.OFPort          `json:"ofport"`
	LocalVLAN       flow.VLAN            `json:"local_vlan"`
	Match           matches              `json:"match"`
}

type fixedIP struct {
	Addr     netip.Addr `json:"ip_address"`
	SubnetID string     `json:"subnet_id"`
}

type addressPair struct {
	Prefix netip.Prefix `json:"ip_address"`
	MAC    string       `json:"mac_address"`
}

type matches struct {
	From      string `json:"from"`
	To        string `json:"to"`
	InNetwork string `json:"in_network"`
	Filter    string `json:"filter"`
}

func describePort(p extensions.Port) portParams {
	out := port{
		ID: p.ID, NetworkID: p.NetworkID, NetworkType: p.Segment.Type, PhysicalNetwork: p.Segment.PhysicalNetwork, SegmentationID: p.Segment.ID,
		MAC: p.MAC.String(), FixedIPs: []fixedIP{}, AddressPairs: []addressPair{}, DeviceOwner: p.DeviceOwner, DeviceID: p.DeviceID,
		PortSecurity: p.PortSecurity, SecurityGroups: append([]string{}, p.SecurityGroups...),
		Interface: p.Interface, OFPort: p.OFPort, LocalVLAN: p.LocalVLAN,
		Match: matches{From: p.From().String(), To: p.To().String(), InNetwork: p.InNetwork().String(), Filter: p.Filter().String()},
	}
	for _, ip := range p.FixedIPs {
		out.FixedIPs = append(out.FixedIPs, fixedIP(ip))
	}
	for _, pair := range p.AllowedAddressPairs {
		out.AddressPairs = append(out.AddressPairs, addressPair{pair.Prefix, pair.MAC.String()})
	}
	return portParams{out}
}

// describeHost returns the answer to hello, and notes the bridges that it names, outer ones first.
func (x *Extension) describeHost() helloResult {
	host := x.api.Host()
	brInt := x.api.RequestIntBr()
	value, mask := brInt.Cookie()
	r := helloResult{
		Protocol: protocol, Host: host.Name, Cookie: fmt.Sprintf("%#x/%#x", uint64(value), uint64(mask)),
		Bridges: bridgeNames{Integration: brInt.Name(), Physical: map[string]string{}},
		Hooks:   map[extensions.Stage]hook{}, Tables: []int{}, Registers: append([]int{}, x.api.Registers()...),
	}
	for _, name := range host.PhysicalNetworks {
		if br, err := x.api.RequestPhyBr(name); err == nil {
			r.Bridges.Physical[name] = br.Name()
			x.quota.bridges = append(x.quota.bridges, br)
		}
	}
	if br, err := x.api.RequestTunBr(); err == nil {
		r.Bridges.Tunnel = br.Name()
		x.quota.bridges = append(x.quota.bridges, br)
	}
	x.quota.bridges = append(x.quota.bridges, brInt)
	for _, stage := range x.needs.Stages {
		h := x.api.Hook(stage)
		r.Hooks[stage] = hook{h.Table, h.NextTable, flow.Actions{h.Next()}.String()}
	}
	for _, table := range x.api.Tables() {
		r.Tables = append(r.Tables, int(table))
	}
	return r
}
