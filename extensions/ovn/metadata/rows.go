package metadata

import (
	"net"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"github.com/l2agent/l2agent/extensions/nova"
	"github.com/l2agent/l2agent/extensions/ovn"
)

type bindingRow struct {
	LogicalPort       string     `ovsdb:"logical_port"`
	Type              string     `ovsdb:"type"`
	Datapath          ovn.UUID   `ovsdb:"datapath"`
	Chassis           ovn.UUID   `ovsdb:"chassis"`
	AdditionalChassis []ovn.UUID `ovsdb:"additional_chassis,optional"`
	MAC               []string   `ovsdb:"mac"`
	Device            string     `ovsdb:"external_ids:neutron:device_id"`
	Owner             string     `ovsdb:"external_ids:neutron:device_owner"`
	Project           string     `ovsdb:"external_ids:neutron:project_id"`
	CIDRs             string     `ovsdb:"external_ids:neutron:cidrs"`
	// MTU is 0 if the server does not say.
	MTU int `ovsdb:"external_ids:neutron:mtu"`
}

type datapathRow struct {
	Name string `ovsdb:"external_ids:name"`
}

// namedRow is a Chassis or a Chassis_Private.
type namedRow struct {
	Name        string            `ovsdb:"name"`
	ExternalIDs map[string]string `ovsdb:"external_ids"`
}

type globalRow struct {
	NbCfg int `ovsdb:"nb_cfg"`
}

// validNetwork is what may be part of the names of files and devices. Neutron's ids are UUIDs.
var validNetwork = regexp.MustCompile(`^[0-9A-Za-z][0-9A-Za-z_-]{0,63}$`)

// network returns Neutron's id, or "" for a switch that is not Neutron's.
func (r *datapathRow) network() string {
	if id, ok := strings.CutPrefix(r.Name, "neutron-"); ok && validNetwork.MatchString(id) {
		return id
	}
	return ""
}

type mac [6]byte

func parseMAC(text string) (mac, bool) {
	m, err := net.ParseMAC(text)
	if err != nil || len(m) != len(mac{}) {
		return mac{}, false
	}
	return mac(m), mac(m) != mac{}
}

// linkLocal returns the address that EUI-64 makes of the MAC.
func (m mac) linkLocal() netip.Addr {
	return netip.AddrFrom16([16]byte{0: 0xfe, 1: 0x80, 8: m[0] ^ 2, 9: m[1], 10: m[2], 11: 0xff, 12: 0xfe, 13: m[3], 14: m[4], 15: m[5]})
}

// addresses reads the entries of the form "MAC IP IP ...". An entry without an IP is an allowed address
// pair's, which a tenant may set to anything, and counts for nothing.
func (r *bindingRow) addresses() map[netip.Addr]mac {
	found := map[netip.Addr]mac{}
	for _, entry := range r.MAC {
		words := strings.Fields(entry)
		if len(words) < 2 {
			continue
		}
		m, ok := parseMAC(words[0])
		if !ok {
			continue
		}
		for _, word := range words[1:] {
			word, _, _ = strings.Cut(word, "/")
			if address, err := netip.ParseAddr(word); err == nil {
				found[address.Unmap()] = m
				found[m.linkLocal()] = m
			}
		}
	}
	return found
}

// isGuestOn reports whether this is an instance's port that is bound to the chassis, or migrating to it.
func (r *bindingRow) isGuestOn(chassis ovn.UUID) bool {
	return (r.Type == "" || r.Type == "external") && chassis != "" && (r.Chassis == chassis || slices.Contains(r.AdditionalChassis, chassis))
}

func (r *bindingRow) identity() nova.Identity {
	return nova.Identity{Instance: r.Device, Project: r.Project}
}

// valid keeps what would not fit in a header away from Nova.
// metadataRank is above 0 for a port that may be the network's metadata port. Load balancers' health
// checks have local ports too, which some releases gave the same owner.
func (r *bindingRow) metadataRank() int {
	switch {
	case r.Type != "localport" || strings.HasPrefix(r.Device, "ovn-lb-hm"):
		return 0
	case strings.HasPrefix(r.Device, namespacePrefix):
		return 2
	case r.Owner == "network:distributed":
		return 1
	}
	return 0
}

func (r *bindingRow) firstMAC() (mac, bool) {
	for _, entry := range r.MAC {
		word, _, _ := strings.Cut(entry, " ")
		if m, ok := parseMAC(word); ok {
			return m, true
		}
	}
	return mac{}, false
}

func (r *bindingRow) cidrs() (prefixes []netip.Prefix) {
	for word := range strings.FieldsSeq(r.CIDRs) {
		if prefix, err := netip.ParsePrefix(word); err == nil {
			prefixes = append(prefixes, prefix)
		}
	}
	return prefixes
}
