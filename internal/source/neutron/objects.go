package neutron

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/l2agent/l2agent/internal/source"
	"github.com/l2agent/l2agent/internal/source/sgrule"
	"github.com/l2agent/l2agent/rpc/resource"
)

// maxIDSize is well above the length of a UUID. Ids are remembered, so they must be bounded.
const maxIDSize = 64

var (
	portType         = objectType{"Port", 7, 11}
	networkType      = objectType{"Network", 1, 3}
	groupType        = objectType{"SecurityGroup", 5, 6}
	ruleType         = objectType{"SecurityGroupRule", 2, 3}
	addressGroupType = objectType{"AddressGroup", 2, 2}
)

// object is a versioned object on the wire. A field without a value is either null or missing.
type object[T any] struct {
	Name    string `json:"versioned_object.name"`
	Version string `json:"versioned_object.version"`
	Data    T      `json:"versioned_object.data"`
}

// identity is all that a deleted object has.
type identity struct {
	ID       string `json:"id"`
	Revision int64  `json:"revision_number"`
}

func (i identity) identify() identity { return i }

// identified is the data of an object that has an id.
type identified interface{ identify() identity }

// decode reads an object's data. After an error the id is still set, if it could be read.
func decode[T identified](raw json.RawMessage, t objectType) (T, error) {
	o, err := decodeObject[T](raw, t)
	return o.Data, err
}

func decodeObject[T identified](raw json.RawMessage, t objectType) (object[T], error) {
	var o object[T]
	err := json.Unmarshal(raw, &o)
	switch id := o.Data.identify().ID; {
	case o.Name != t.name || id == "" || len(id) > maxIDSize:
		return object[T]{}, fmt.Errorf("not a %s with an id", t.name)
	case !strings.HasPrefix(o.Version, "1."):
		return o, fmt.Errorf("version %.20q is not supported", o.Version)
	}
	return o, err
}

// decoded is an object, or the reason why it cannot be used. Its id is empty if even that is unreadable.
type decoded[T any] struct {
	identity
	value T
	err   error
}

type wireSegment struct {
	ID              string               `json:"id"`
	Type            resource.NetworkType `json:"network_type"`
	PhysicalNetwork string               `json:"physical_network"`
	SegmentationID  uint32               `json:"segmentation_id"`
}

func (s wireSegment) segment() resource.Segment {
	return resource.Segment{Type: s.Type, PhysicalNetwork: s.PhysicalNetwork, ID: s.SegmentationID}
}

type wireBinding struct {
	Host    string `json:"host"`
	Status  string `json:"status"`
	VIFType string `json:"vif_type"`
	// Profile is a JSON object, usually within a string.
	Profile json.RawMessage `json:"profile"`
}

type wireLevel struct {
	Host    string               `json:"host"`
	Level   int                  `json:"level"`
	Driver  string               `json:"driver"`
	Segment *object[wireSegment] `json:"segment"`
}

type wireAddress struct {
	IP       string `json:"ip_address"`
	MAC      string `json:"mac_address"`
	SubnetID string `json:"subnet_id"`
}

// wirePort has the field names of Port in neutron/objects/ports.py, which are not always those of the REST API.
type wirePort struct {
	identity
	wirePortExtras
	Name         string                `json:"name"`
	NetworkID    string                `json:"network_id"`
	MAC          string                `json:"mac_address"`
	AdminStateUp *bool                 `json:"admin_state_up"`
	Status       string                `json:"status"`
	DeviceOwner  string                `json:"device_owner"`
	DeviceID     string                `json:"device_id"`
	Groups       []string              `json:"security_group_ids"`
	FixedIPs     []object[wireAddress] `json:"fixed_ips"`
	Pairs        []object[wireAddress] `json:"allowed_address_pairs"`
	Bindings     []object[wireBinding] `json:"bindings"`
	Levels       []object[wireLevel]   `json:"binding_levels"`
	Security     object[struct {
		Enabled *bool `json:"port_security_enabled"`
	}] `json:"security"`
	Hints object[struct {
		Hints json.RawMessage `json:"hints"`
	}] `json:"hints"`
}

// decodePort reads a port as the given host sees it.
func decodePort(raw json.RawMessage, host string) decoded[*port] {
	o, err := decodeObject[wirePort](raw, portType)
	w := &o.Data
	d := decoded[*port]{identity: w.identity, err: err}
	if err != nil {
		return d
	}
	details, err := w.details()
	if err != nil {
		d.err = err
		return d
	}
	details.Hints = decodeHints(o)
	d.value = &port{identity: w.identity, groups: details.SecurityGroups, placement: w.place(details, host)}
	for _, ip := range details.FixedIPs {
		d.value.addresses = append(d.value.addresses,
			resource.AddressPair{MAC: details.MAC, Prefix: netip.PrefixFrom(ip.Addr, ip.Addr.BitLen())})
	}
	d.value.addresses = append(d.value.addresses, details.AllowedAddressPairs...)
	return d
}

// details converts all but the segment. Lists are sorted, because the server's order varies.
func (w *wirePort) details() (resource.Port, error) {
	if w.NetworkID == "" || w.AdminStateUp == nil {
		return resource.Port{}, errors.New("network_id or admin_state_up is missing")
	}
	mac, err := resource.ParseMAC(w.MAC)
	if err != nil {
		return resource.Port{}, fmt.Errorf("mac_address: %w", err)
	}
	p := resource.Port{
		ID: w.ID, NetworkID: w.NetworkID, MAC: mac,
		DeviceOwner: w.DeviceOwner, DeviceID: w.DeviceID,
		AdminStateUp:   *w.AdminStateUp,
		PortSecurity:   w.Security.Data.Enabled == nil || *w.Security.Data.Enabled,
		SecurityGroups: slices.Compact(slices.Sorted(slices.Values(w.Groups))),
		DHCPOptions:    w.dhcpOptions(),
	}
	for _, ip := range w.FixedIPs {
		addr, err := parseAddr(ip.Data.IP)
		if err != nil {
			return p, fmt.Errorf("fixed_ips: %w", err)
		}
		p.FixedIPs = append(p.FixedIPs, resource.FixedIP{Addr: addr, SubnetID: ip.Data.SubnetID})
	}
	slices.SortFunc(p.FixedIPs, func(a, b resource.FixedIP) int { return a.Addr.Compare(b.Addr) })
	for _, pair := range w.Pairs {
		mac, errMAC := resource.ParseMAC(cmp.Or(pair.Data.MAC, w.MAC))
		prefix, errPrefix := sgrule.ParsePrefix(pair.Data.IP)
		if err := cmp.Or(errMAC, errPrefix); err != nil {
			return p, fmt.Errorf("allowed_address_pairs: %w", err)
		}
		p.AllowedAddressPairs = append(p.AllowedAddressPairs, resource.AddressPair{MAC: mac, Prefix: prefix})
	}
	slices.SortFunc(p.AllowedAddressPairs, source.ComparePairs)
	p.AllowedAddressPairs = slices.Compact(p.AllowedAddressPairs)
	return p, nil
}

func parseAddr(s string) (netip.Addr, error) {
	addr, err := netip.ParseAddr(s)
	if err != nil || addr.Zone() != "" {
		return netip.Addr{}, fmt.Errorf("%.50q is not an IP address", s)
	}
	return addr, nil
}

// decodeNetwork reads a network's segments.
func decodeNetwork(raw json.RawMessage) decoded[[]wireSegment] {
	w, err := decode[struct {
		identity
		Segments []object[wireSegment] `json:"segments"`
	}](raw, networkType)
	d := decoded[[]wireSegment]{identity: w.identity, err: err}
	for _, s := range w.Segments {
		d.value = append(d.value, s.Data)
	}
	return d
}

// rule is a security group rule with the group that it belongs to.
type rule struct {
	source.SecurityGroupRule
	group string
}

func decodeRule(raw json.RawMessage) decoded[rule] {
	w, err := decode[struct {
		identity
		Group              string `json:"security_group_id"`
		Direction          string `json:"direction"`
		Ethertype          string `json:"ethertype"`
		Protocol           string `json:"protocol"`
		Min                *int   `json:"port_range_min"`
		Max                *int   `json:"port_range_max"`
		Prefix             string `json:"remote_ip_prefix"`
		RemoteGroup        string `json:"remote_group_id"`
		RemoteAddressGroup string `json:"remote_address_group_id"`
	}](raw, ruleType)
	d := decoded[rule]{identity: w.identity, value: rule{group: w.Group}, err: err}
	if err == nil {
		d.value.SecurityGroupRule, d.err = sgrule.Normalize(sgrule.Raw{
			ID: w.ID, Direction: w.Direction, Ethertype: w.Ethertype, Protocol: w.Protocol,
			PortRangeMin: w.Min, PortRangeMax: w.Max,
			RemoteIPPrefix: w.Prefix, RemoteGroupID: w.RemoteGroup, RemoteAddressGroupID: w.RemoteAddressGroup,
		})
	}
	return d
}

type groupContent struct {
	name     string
	stateful bool
	rules    []decoded[rule]
}

func decodeGroup(raw json.RawMessage) decoded[groupContent] {
	w, err := decode[struct {
		identity
		Name     string            `json:"name"`
		Stateful *bool             `json:"stateful"`
		Rules    []json.RawMessage `json:"rules"`
	}](raw, groupType)
	d := decoded[groupContent]{identity: w.identity, err: err}
	d.value.name = w.Name
	d.value.stateful = w.Stateful == nil || *w.Stateful
	for _, r := range w.Rules {
		d.value.rules = append(d.value.rules, decodeRule(r))
	}
	return d
}

func decodeAddressGroup(raw json.RawMessage) decoded[[]netip.Prefix] {
	w, err := decode[struct {
		identity
		Addresses []object[struct {
			Address string `json:"address"`
		}] `json:"addresses"`
	}](raw, addressGroupType)
	d := decoded[[]netip.Prefix]{identity: w.identity, err: err}
	for _, a := range w.Addresses {
		prefix, err := sgrule.ParsePrefix(a.Data.Address)
		d.value = append(d.value, prefix)
		d.err = cmp.Or(d.err, err)
	}
	slices.SortFunc(d.value, netip.Prefix.Compare)
	d.value = slices.Compact(d.value)
	return d
}
