package neutron

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/l2agent/l2agent/internal/source/scope"
	"github.com/l2agent/l2agent/rpc/resource"
)

var (
	subnetType      = objectType{"Subnet", 1, 2}
	policyType      = objectType{"QosPolicy", 10, 10}
	logType         = objectType{"Log", 0, 0}
	associationType = objectType{"LocalIPAssociation", 0, 0}
)

func relatedType(kind needKind) objectType {
	switch kind {
	case needNetwork:
		return networkType
	case needSubnet:
		return subnetType
	case needPolicy:
		return policyType
	case needLocalIPs:
		return associationType
	default:
		return logType
	}
}

// itemDecoder returns the decoder for a kind. Even after an error, it sets an item's query if it can.
func itemDecoder(kind needKind) func(json.RawMessage) decoded[item] {
	switch kind {
	case needNetwork:
		return decodeNetworkItem
	case needSubnet:
		return decodeSubnet
	case needPolicy:
		return decodePolicy
	case needLocalIPs:
		return decodeAssociation
	default:
		return decodeLog
	}
}

// wirePortExtras holds the fields of a port that only extensions use.
type wirePortExtras struct {
	Project       string `json:"project_id"`
	Policy        string `json:"qos_policy_id"`
	NetworkPolicy string `json:"qos_network_policy_id"`
	Options       []object[struct {
		Name    string `json:"opt_name"`
		Value   string `json:"opt_value"`
		Version int    `json:"ip_version"`
	}] `json:"dhcp_options"`
}

func (w *wirePortExtras) dhcpOptions() (options []resource.DHCPOption) {
	for _, v6 := range []bool{false, true} {
		for _, o := range w.Options {
			if (o.Data.Version == 6) == v6 {
				options = append(options, resource.DHCPOption{Name: o.Data.Name, Value: o.Data.Value, IPv6: v6})
			}
		}
	}
	slices.SortStableFunc(options, func(a, b resource.DHCPOption) int { return strings.Compare(a.Name, b.Name) })
	return options
}

func decodeNetworkItem(raw json.RawMessage) decoded[item] {
	w, err := decode[struct {
		identity
		MTU    int    `json:"mtu"`
		Policy string `json:"qos_policy_id"`
	}](raw, networkType)
	return decoded[item]{w.identity, item{query: needKey{needNetwork, w.ID}, network: networkFacts{w.MTU, w.Policy}}, err}
}

type wireNameserver struct {
	Address string `json:"address"`
	Order   int    `json:"order"`
}

func decodeSubnet(raw json.RawMessage) decoded[item] {
	w, err := decode[struct {
		identity
		CIDR        string                   `json:"cidr"`
		Gateway     string                   `json:"gateway_ip"`
		DHCP        bool                     `json:"enable_dhcp"`
		Mode        string                   `json:"ipv6_address_mode"`
		Nameservers []object[wireNameserver] `json:"dns_nameservers"`
		Routes      []object[struct {
			Destination string `json:"destination"`
			NextHop     string `json:"nexthop"`
		}] `json:"host_routes"`
	}](raw, subnetType)
	addr := func(text string) netip.Addr {
		a, bad := parseAddr(text)
		err = cmp.Or(err, bad)
		return a
	}
	prefix := func(text string) netip.Prefix {
		p, bad := netip.ParsePrefix(text)
		err = cmp.Or(err, bad)
		return p.Masked()
	}
	s := resource.Subnet{ID: w.ID, Prefix: prefix(w.CIDR), EnableDHCP: w.DHCP, IPv6AddressMode: w.Mode}
	if w.Gateway != "" {
		s.Gateway = addr(w.Gateway)
	}
	slices.SortStableFunc(w.Nameservers, func(a, b object[wireNameserver]) int { return cmp.Compare(a.Data.Order, b.Data.Order) })
	for _, n := range w.Nameservers {
		// The API lets a link-local server have a zone, which means nothing to a guest.
		text, _, _ := strings.Cut(n.Data.Address, "%")
		s.DNSNameservers = append(s.DNSNameservers, addr(text))
	}
	for _, r := range w.Routes {
		s.HostRoutes = append(s.HostRoutes, resource.Route{Destination: prefix(r.Data.Destination), NextHop: addr(r.Data.NextHop)})
	}
	slices.SortFunc(s.HostRoutes, func(a, b resource.Route) int {
		return cmp.Or(a.Destination.Compare(b.Destination), a.NextHop.Compare(b.NextHop))
	})
	return decoded[item]{w.identity, item{query: needKey{needSubnet, w.ID}, subnet: s}, err}
}

// decodePolicy passes over the rules that ask nothing of a switch, such as a minimum packet rate.
// A rate of 0 limits nothing.
func decodePolicy(raw json.RawMessage) decoded[item] {
	w, err := decode[struct {
		identity
		Rules []object[struct {
			Direction resource.Direction `json:"direction"`
			MaxKbps   uint64             `json:"max_kbps"`
			BurstKb   uint64             `json:"max_burst_kbps"`
			MinKbps   uint64             `json:"min_kbps"`
			MaxKpps   uint64             `json:"max_kpps"`
			BurstKp   uint64             `json:"max_burst_kpps"`
			DSCP      uint8              `json:"dscp_mark"`
		}] `json:"rules"`
	}](raw, policyType)
	policy := resource.QoSPolicy{ID: w.ID}
	for _, o := range w.Rules {
		r, rules := o.Data, &policy.Egress
		if r.Direction == resource.Ingress {
			rules = &policy.Ingress
		}
		switch {
		case o.Name == "QosBandwidthLimitRule" && r.MaxKbps > 0:
			rules.MaxKbps, rules.MaxBurstKb = r.MaxKbps, r.BurstKb
		case o.Name == "QosPacketRateLimitRule" && r.MaxKpps > 0:
			rules.MaxKpps, rules.MaxBurstKp = r.MaxKpps, r.BurstKp
		case o.Name == "QosMinimumBandwidthRule":
			rules.MinKbps = r.MinKbps
		case o.Name == "QosDscpMarkingRule" && r.DSCP > 63:
			err = cmp.Or(err, fmt.Errorf("dscp_mark %d is over 63", r.DSCP))
		case o.Name == "QosDscpMarkingRule":
			policy.DSCP = resource.OptionalByte{Value: r.DSCP, Set: true}
		}
	}
	return decoded[item]{w.identity, item{query: needKey{needPolicy, w.ID}, policy: policy}, err}
}

// decodeLog files a log under the narrowest thing that it names, which is what it covers.
func decodeLog(raw json.RawMessage) decoded[item] {
	w, err := decode[struct {
		identity
		Project string `json:"project_id"`
		Type    string `json:"resource_type"`
		Group   string `json:"resource_id"`
		Port    string `json:"target_id"`
		Event   string `json:"event"`
		Enabled bool   `json:"enabled"`
	}](raw, logType)
	it := item{query: needKey{needProjectLogs, w.Project}}
	if w.Port != "" {
		it.query = needKey{needPortLogs, w.Port}
	} else if w.Group != "" {
		it.query = needKey{needGroupLogs, w.Group}
	}
	if w.Enabled && w.Type == "security_group" {
		it.log = resource.Log{ID: w.ID, ProjectID: w.Project, SecurityGroupID: w.Group}
		if !scope.SetEvent(&it.log, w.Event) {
			err = cmp.Or(err, fmt.Errorf("event %.20q is not known", w.Event))
		}
	}
	return decoded[item]{w.identity, it, err}
}

// wireAssociation has no revision, and its own id is only the other two joined.
type wireAssociation struct {
	LocalID string `json:"local_ip_id"`
	Port    string `json:"fixed_port_id"`
	FixedIP string `json:"fixed_ip"`
	Local   object[struct {
		Address string `json:"local_ip_address"`
	}] `json:"local_ip"`
}

func (w wireAssociation) identify() identity { return identity{ID: w.LocalID} }

func decodeAssociation(raw json.RawMessage) decoded[item] {
	w, err := decode[wireAssociation](raw, associationType)
	if w.Port == "" || len(w.Port) > maxIDSize {
		return decoded[item]{err: cmp.Or(err, errors.New("fixed_port_id is missing or too long"))}
	}
	local, errLocal := parseAddr(w.Local.Data.Address)
	fixed, errFixed := parseAddr(w.FixedIP)
	it := item{query: needKey{needLocalIPs, w.Port}, localIP: resource.LocalIP{ID: w.LocalID, Addr: local, FixedIP: fixed}}
	return decoded[item]{identity{ID: w.LocalID + "_" + w.Port}, it, cmp.Or(err, errLocal, errFixed)}
}
