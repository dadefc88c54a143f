package source

import (
	"cmp"
	"encoding/json"
	"fmt"
	"hash/maphash"
	"maps"
	"net/netip"
	"slices"

	"github.com/l2agent/l2agent/internal/base/set"
	"github.com/l2agent/l2agent/rpc/resource"
)

// The kinds of object.
const (
	KindPort         = "port"
	KindGroup        = "security_group"
	KindMembers      = "remote_group"
	KindAddressGroup = "address_group"
	KindNetwork      = "network"
	KindTunnels      = "tunnels"
)

// Two items of a port. The first is followed by the group's id.
const (
	GroupItem  = "security_group "
	PolicyItem = "qos_policy"
)

// Mismatch is one item of an object on which two views disagree.
type Mismatch struct {
	Kind, ID string
	// Item is a field, a rule or an address.
	Item string
	// Host and Server say, for people, what each has. They are empty for nothing.
	Host, Server string
}

// Difference is a Mismatch with the sorted ids of the ports that it bears on.
type Difference struct {
	Mismatch
	Ports []string
}

// items holds the parts of an object as text, by name.
type items map[string]string

const present = "present"

// Compare lists where two views differ. It passes over an object that only one has: the port or rule that
// names it is the difference.
func Compare(host, server View) []Difference {
	all := slices.Concat(
		compareKind(KindPort, host.Ports, server.Ports, portItems),
		compareKind(KindGroup, host.Groups, server.Groups, groupItems),
		compareKind(KindMembers, host.Members, server.Members, memberItems),
		compareKind(KindAddressGroup, host.AddressGroups, server.AddressGroups, addressItems[netip.Prefix]),
		compareKind(KindNetwork, host.Remotes, server.Remotes, remoteItems),
		compareItems(KindTunnels, "", addressItems(host.Peers), addressItems(server.Peers)),
	)
	var ports []string
	for i, d := range all {
		if i == 0 || d.Kind != all[i-1].Kind || d.ID != all[i-1].ID {
			ports = host.portsUsing(d.Kind, d.ID)
		}
		all[i].Ports = ports
	}
	return all
}

func compareKind[T any](kind string, host, server map[string]T, itemsOf func(T) items) (found []Difference) {
	for _, id := range slices.Sorted(maps.Keys(host)) {
		if theirs, both := server[id]; both {
			found = append(found, compareItems(kind, id, itemsOf(host[id]), itemsOf(theirs))...)
		}
	}
	return found
}

func compareItems(kind, id string, host, server items) (found []Difference) {
	names := set.Of(slices.Collect(maps.Keys(host))...)
	names.Add(slices.Collect(maps.Keys(server))...)
	if host[bindingItem] != server[bindingItem] {
		// A port that is not bound has no other item to compare.
		names = set.Of(bindingItem)
	}
	for _, name := range set.Sorted(names) {
		if host[name] != server[name] {
			found = append(found, Difference{Mismatch: Mismatch{Kind: kind, ID: id, Item: name, Host: host[name], Server: server[name]}})
		}
	}
	return found
}

func (v View) portsUsing(kind, id string) (ports []string) {
	if kind == KindPort {
		return []string{id}
	}
	groups := set.Of[string]()
	for groupID, group := range v.Groups {
		names := slices.ContainsFunc(group.Rules, func(r SecurityGroupRule) bool {
			return kind == KindMembers && r.RemoteGroupID == id || kind == KindAddressGroup && r.RemoteAddressGroupID == id
		})
		if names || kind == KindGroup && groupID == id {
			groups.Add(groupID)
		}
	}
	for portID, b := range v.Ports {
		if slices.ContainsFunc(b.Port.SecurityGroups, groups.Has) || kind == KindNetwork && b.Port.NetworkID == id {
			ports = append(ports, portID)
		}
	}
	slices.Sort(ports)
	return ports
}

const bindingItem = "binding"

func portItems(b Binding) items {
	switch b.State {
	case Pending:
		return items{bindingItem: "no answer yet"}
	case Unbound:
		return items{bindingItem: "not bound here"}
	}
	p := b.Port
	all := items{
		bindingItem: "bound here", "network_id": p.NetworkID, "segment": asJSON(p.Segment), "mac_address": p.MAC.String(),
		"device_owner": p.DeviceOwner, "device_id": p.DeviceID, "admin_state_up": asJSON(p.AdminStateUp),
		"port_security_enabled": asJSON(p.PortSecurity), "extra_dhcp_opts": asJSON(p.DHCPOptions),
		"migrating": asJSON(b.Migrating), "taken_macs": asJSON(b.TakenMACs), "mtu": asJSON(b.Related.Network.MTU),
		"subnets": asJSON(b.Related.Subnets), PolicyItem: asJSON(b.Related.QoSPolicy),
		"logs": asJSON(b.Related.Logs), "local_ips": asJSON(b.Related.LocalIPs),
	}
	if b.Related.ProjectID != "" {
		all["project_id"] = b.Related.ProjectID
	}
	if !b.Related.Profile.IsEmpty() {
		all["binding_profile"] = fingerprint(b.Related.Profile)
	}
	if p.Hints != nil {
		all["tx_steering"] = p.Hints.TxSteering
	}
	for _, ip := range p.FixedIPs {
		all["fixed_ip "+ip.Addr.String()] = cmp.Or(ip.SubnetID, present)
	}
	for _, pair := range p.AllowedAddressPairs {
		all["allowed_address_pair "+pairText(pair)] = present
	}
	for _, id := range p.SecurityGroups {
		all[GroupItem+id] = present
	}
	return all
}

// fingerprintSeed keeps a short profile from being guessed by its fingerprint.
var fingerprintSeed = maphash.MakeSeed()

// fingerprint tells profiles apart within one run, and shows nothing of them.
func fingerprint(p resource.Profile) string {
	var text json.RawMessage
	_ = p.Decode(&text) // Any profile fits.
	return fmt.Sprintf("%s %08x", p, uint32(maphash.Bytes(fingerprintSeed, text)))
}

// asJSON gives the same text for nil and for an empty list.
func asJSON[T any](value T) string {
	text, err := json.Marshal(value)
	if err != nil {
		return fmt.Sprintf("%+v", value)
	}
	if string(text) == "null" || string(text) == "[]" {
		return ""
	}
	return string(text)
}

func groupItems(g SecurityGroup) items {
	all := items{"stateful": asJSON(g.Stateful)}
	for _, r := range g.Rules {
		all["rule "+r.ID] = ruleText(r)
	}
	for _, id := range g.Unreadable {
		all["rule "+id] = "not understood"
	}
	return all
}

func ruleText(r SecurityGroupRule) string {
	text := string(r.Direction) + " IPv4"
	if r.IPv6 {
		text = string(r.Direction) + " IPv6"
	}
	add := func(given bool, format string, args ...any) {
		if given {
			text += " " + fmt.Sprintf(format, args...)
		}
	}
	add(r.Protocol != 0, "protocol %d", r.Protocol)
	add(r.PortMax != 0, "ports %d-%d", r.PortMin, r.PortMax)
	add(r.ICMPType.Set, "type %d", r.ICMPType.Value)
	add(r.ICMPCode.Set, "code %d", r.ICMPCode.Value)
	add(r.RemotePrefix.IsValid(), "remote %s", r.RemotePrefix)
	add(r.RemoteGroupID != "", "remote group %s", r.RemoteGroupID)
	add(r.RemoteAddressGroupID != "", "remote address group %s", r.RemoteAddressGroupID)
	return text
}

func pairText(p resource.AddressPair) string { return p.Prefix.String() + " " + p.MAC.String() }

func memberItems(members []resource.AddressPair) items {
	all := items{}
	for _, m := range members {
		all["member "+pairText(m)] = present
	}
	return all
}

func addressItems[T fmt.Stringer](addresses []T) items {
	all := items{}
	for _, a := range addresses {
		all["address "+a.String()] = present
	}
	return all
}

func remoteItems(r Remotes) items {
	all := items{}
	for _, endpoint := range r.Flood {
		all["flood to "+endpoint.String()] = present
	}
	for _, e := range r.FDB {
		name := "remote " + e.MAC.String()
		if e.IP.IsValid() {
			name += " " + e.IP.String()
		}
		all[name] = e.Endpoint.String()
	}
	return all
}
