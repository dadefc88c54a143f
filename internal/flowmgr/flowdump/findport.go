package flowdump

import (
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/l2agent/l2agent/internal/ovs/vswitch"
	"github.com/l2agent/l2agent/internal/pipeline"
	"github.com/l2agent/l2agent/rpc/resource"
)

const (
	// minIDStart keeps a short name, or a slip of the hand, from passing for the start of an id.
	minIDStart = 4
	// shortIDLength is how much of an instance's id a narrow terminal shows.
	shortIDLength = 8
	maxCandidates = 10
)

// FindPort takes an interface's name or a port's id or, failing those, whatever else fits one port alone: an ofport
// of the bridge, the start of an id, or an alias. Those rank alike, since tenants choose their ports' names and addresses.
func (sw Switch) FindPort(name, bridge string) (*vswitch.Port, error) {
	rows := sw.Ports()
	alias := canonical(name)
	startsID := func(p vswitch.Port) bool { return strings.HasPrefix(p.ExternalIDs[pipeline.PortIDKey], name) }
	for _, matches := range []func(vswitch.Port) bool{
		func(p vswitch.Port) bool { return p.Name == name },
		func(p vswitch.Port) bool { return p.ExternalIDs[pipeline.PortIDKey] == name && p.OFPort > 0 },
		func(p vswitch.Port) bool { return p.ExternalIDs[pipeline.PortIDKey] == name },
		func(p vswitch.Port) bool {
			return p.Bridge == bridge && strconv.Itoa(p.OFPort) == name || len(name) >= minIDStart && startsID(p) || sw.hasAlias(p, alias)
		},
	} {
		found := matching(rows, bridge, matches)
		if len(found) == 1 {
			return &found[0], nil
		}
		if len(found) > 1 {
			return nil, fmt.Errorf("port %q could be %s; name one", name, candidates(found))
		}
	}
	if found := matching(rows, bridge, startsID); len(found) > 0 {
		return nil, fmt.Errorf("port %q could be %s, but is too short for the start of an id; give %d characters or more", name, candidates(found), minIDStart)
	}
	return nil, fmt.Errorf("no port %q is plugged in; give a port's id, name, address, instance, interface or ofport", name)
}

// matching prefers the rows of one bridge, as a trunk's port has its id on the trunk's bridge too.
func matching(rows []vswitch.Port, bridge string, matches func(vswitch.Port) bool) []vswitch.Port {
	found := slices.DeleteFunc(slices.Clone(rows), func(p vswitch.Port) bool { return !matches(p) })
	here := slices.DeleteFunc(slices.Clone(found), func(p vswitch.Port) bool { return p.Bridge != bridge })
	if len(here) > 0 {
		return here
	}
	return found
}

// canonical spells an address in its one usual way.
func canonical(name string) string {
	if ip, err := netip.ParseAddr(name); err == nil {
		return ip.Unmap().WithZone("").String()
	}
	if mac, err := resource.ParseMAC(name); err == nil {
		return mac.String()
	}
	return name
}

func (sw Switch) hasAlias(p vswitch.Port, name string) bool {
	id := p.ExternalIDs[pipeline.PortIDKey]
	if id == "" {
		return false
	}
	aliases := []string{p.ExternalIDs["attached-mac"], p.ExternalIDs["vm-uuid"]}
	if sw.Aliases != nil {
		aliases = append(aliases, sw.Aliases(id)...)
	}
	return slices.ContainsFunc(aliases, func(alias string) bool {
		return strings.EqualFold(canonical(alias), name) || len(name) == shortIDLength && strings.HasPrefix(alias, name+"-")
	})
}

func candidates(rows []vswitch.Port) string {
	var names []string
	for _, p := range rows[:min(len(rows), maxCandidates)] {
		names = append(names, strings.TrimPrefix(p.ExternalIDs[pipeline.PortIDKey]+" on ", " on ")+p.Name)
	}
	if len(rows) > maxCandidates {
		names = append(names, fmt.Sprintf("one of %d more", len(rows)-maxCandidates))
	}
	return strings.Join(names, ", or ")
}
