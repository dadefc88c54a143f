package standalone

import (
	"cmp"
	"fmt"
	"net/netip"
	"reflect"
	"slices"
	"strings"

	"github.com/l2agent/l2agent/internal/base/set"
	"github.com/l2agent/l2agent/internal/source"
	"github.com/l2agent/l2agent/rpc/resource"
)

// view is what one host needs of a description.
type view struct {
	ports   map[string]resource.Port
	related map[string]resource.Related
	labels  map[string]source.Label
	// subnets is by port, whether or not an extension has asked for them.
	subnets map[string][]resource.Subnet
	// takenMACs holds, by port, the MAC addresses of its pairs that are other ports' own.
	takenMACs map[string][]resource.MAC
	// elsewhere holds the host of each other port.
	elsewhere     portHosts
	groups        map[string]source.SecurityGroup
	members       map[string][]resource.AddressPair
	addressGroups map[string][]netip.Prefix
	peers         []netip.Addr
	remotes       map[string]source.Remotes
	// endpoints holds the peers by host.
	endpoints map[string]netip.Addr
	// mismatch says how the description disagrees with this host's settings.
	mismatch string
}

func newView(m *model, opts Options, kinds ...resource.Kind) *view {
	v := &view{
		ports: map[string]resource.Port{}, endpoints: map[string]netip.Addr{}, groups: map[string]source.SecurityGroup{},
		members: map[string][]resource.AddressPair{}, addressGroups: map[string][]netip.Prefix{}, remotes: map[string]source.Remotes{},
		related: map[string]resource.Related{}, labels: map[string]source.Label{}, subnets: map[string][]resource.Subnet{},
	}
	self := hostKey(opts.Host)
	for _, p := range m.ports {
		if p.host != self {
			continue
		}
		v.ports[p.ID] = p.Port
		v.labels[p.ID] = source.Label{Name: p.name, ProjectID: p.project}
		v.related[p.ID] = m.relatedTo(p, kinds)
		v.subnets[p.ID] = m.subnetsOfPort(p)
		for _, id := range p.SecurityGroups {
			v.groups[id] = m.groups[id]
		}
		if p.Segment.Type.Tunneled() {
			v.remotes[p.NetworkID] = source.Remotes{}
		}
	}
	v.addRemoteGroups(m)
	v.addTakenMACs(m)
	v.addPeers(m, self, opts.LocalIP)
	v.addFootprints(footprintsOf(m.ports), self)
	v.mismatch = strings.Join(append(m.hostMismatches(opts), m.unservedResources(opts, kinds)...), "; also, ")
	return v
}

type networkMAC struct {
	network string
	mac     resource.MAC
}

// pairHolders returns this host's ports by the MAC addresses of their pairs.
func (v *view) pairHolders() map[networkMAC][]string {
	holders := map[networkMAC][]string{}
	for id, p := range v.ports {
		for _, mac := range source.PairMACs(p) {
			key := networkMAC{p.NetworkID, mac}
			holders[key] = append(holders[key], id)
		}
	}
	return holders
}

func (v *view) addTakenMACs(m *model) {
	holders := v.pairHolders()
	v.takenMACs = map[string][]resource.MAC{}
	for _, p := range m.ports {
		for _, id := range holders[networkMAC{p.NetworkID, p.MAC}] {
			v.takenMACs[id] = append(v.takenMACs[id], p.MAC)
		}
	}
	for _, macs := range v.takenMACs {
		slices.SortFunc(macs, source.CompareMACs)
	}
}

func (v *view) addRemoteGroups(m *model) {
	for _, group := range v.groups {
		for _, rule := range group.Rules {
			if id := rule.RemoteGroupID; id != "" {
				v.members[id] = nil
			}
			if id := rule.RemoteAddressGroupID; id != "" {
				v.addressGroups[id] = m.addressGroups[id]
			}
		}
	}
	for id := range v.members {
		v.groups[id] = m.groups[id]
	}
}

func (v *view) addPeers(m *model, self string, local netip.Addr) {
	for name, ip := range m.hosts {
		if name != self && ip.IsValid() && ip != local && ip.BitLen() == local.BitLen() {
			v.endpoints[name] = ip
			v.peers = append(v.peers, ip)
		}
	}
	v.peers = sortedSet(v.peers, netip.Addr.Compare)
}

// addFootprints fills the lists that the ports of all hosts have a share in.
func (v *view) addFootprints(ports []footprint, self string) {
	all := v.sharesOf(ports)
	for id := range v.members {
		v.members[id] = sortedSet(all.members[id], source.ComparePairs)
	}
	for id := range v.remotes {
		v.remotes[id] = source.Remotes{
			Flood: sortedSet(all.flood[id], netip.Addr.Compare),
			FDB:   sortedSet(all.fdb[id], source.CompareEntries),
		}
	}
	remote := slices.DeleteFunc(ports, func(p footprint) bool { return p.host == self })
	v.elsewhere = v.elsewhere.with(nil, remote)
}

func (v *view) whyUnbound(id string, opts Options) string {
	if host := v.elsewhere.of(id); host != "" {
		return fmt.Sprintf("%s puts the port on host %q, and this is %q; change its host, or [DEFAULT] host", opts.Path, host, opts.Host)
	}
	return fmt.Sprintf("%s has no port with this id; add it under ports, or correct the interface's external_ids:iface-id", opts.Path)
}

// diff names what reads differently in next. Ports of other hosts count only if they are followed.
func diff(old, next *view, followed set.Set[string]) source.Change {
	change := source.Change{
		Ports:          slices.Concat(changedKeys(old.ports, next.ports), changedKeys(old.related, next.related), changedKeys(old.takenMACs, next.takenMACs)),
		SecurityGroups: changedKeys(old.groups, next.groups),
		Members:        changedKeysFunc(old.members, next.members, slices.Equal),
		AddressGroups:  changedKeys(old.addressGroups, next.addressGroups),
		Remotes:        changedKeysFunc(old.remotes, next.remotes, sameRemotes),
		Peers:          !slices.Equal(old.peers, next.peers),
	}
	for id := range followed {
		if old.elsewhere.of(id) != next.elsewhere.of(id) {
			change.Ports = append(change.Ports, id)
		}
	}
	change.Ports = sortedSet(change.Ports, cmp.Compare)
	return change
}

func sameRemotes(a, b source.Remotes) bool {
	return slices.Equal(a.Flood, b.Flood) && slices.Equal(a.FDB, b.FDB)
}

// changedKeys compares by reflection, so that a field added to a resource cannot be overlooked.
func changedKeys[V any](old, next map[string]V) []string {
	// Views share the maps that an edit has not touched.
	if reflect.ValueOf(old).Pointer() == reflect.ValueOf(next).Pointer() {
		return nil
	}
	return changedKeysFunc(old, next, func(a, b V) bool { return reflect.DeepEqual(a, b) })
}

// changedKeysFunc takes a missing entry for a zero value, as the Source's readers do.
func changedKeysFunc[V any](old, next map[string]V, same func(a, b V) bool) []string {
	var keys []string
	for key, value := range next {
		if !same(old[key], value) {
			keys = append(keys, key)
		}
	}
	for key, value := range old {
		if zero, kept := next[key]; !kept && !same(value, zero) {
			keys = append(keys, key)
		}
	}
	slices.Sort(keys)
	return keys
}
