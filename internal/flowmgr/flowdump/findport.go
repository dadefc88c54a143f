package flowdump

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/l2agent/l2agent/internal/ovs/vswitch"
	"github.com/l2agent/l2agent/internal/pipeline"
	"github.com/l2agent/l2agent/rpc/resource"
)

const (
	// minIDStart keeps a short name, or a slip of the hand, from passing for the start of an id.
	minIDStart    = 4
	maxCandidates = 10
)

// ErrNoPort is part of the error for a name that fits none.
var ErrNoPort = errors.New("no port")

// FindPort takes an interface's name or a port's id or, failing those, whatever else fits one port alone: an ofport
// of the bridge, the start of an id, or an alias. Those rank alike, since tenants choose their ports' names and addresses.
func (sw Switch) FindPort(name, bridge string) (*vswitch.Port, error) {
	rows := sw.Ports()
	alias := newAlias(name)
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
	return nil, fmt.Errorf("%w %q is plugged in; give a port's id, name, address, instance, interface or ofport", ErrNoPort, name)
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

// Aliases is what else a port goes by. Its addresses are spelt in their usual way.
type Aliases struct {
	Name, Instance string
	Addresses      []string
}

// alias is what an operator has typed. Its shape decides what it may stand for, so that a tenant's port cannot
// pass for one that is away by taking that port's id, interface or address as its name.
type alias struct {
	text                         string
	isAddress, isID, isInterface bool
}

var (
	idShape        = regexp.MustCompile(`^[0-9a-f]{8}(-[0-9a-f-]*)?$`)
	interfaceShape = regexp.MustCompile(`^[a-z]{2,3}-?[0-9a-f]{8}-[0-9a-f]{1,2}$`)
)

func newAlias(name string) alias {
	if ip, err := netip.ParseAddr(name); err == nil {
		return alias{text: ip.Unmap().WithZone("").String(), isAddress: true}
	}
	if mac, err := resource.ParseMAC(name); err == nil {
		return alias{text: mac.String(), isAddress: true}
	}
	name = strings.ToLower(name)
	return alias{text: name, isID: idShape.MatchString(name), isInterface: interfaceShape.MatchString(name)}
}

func (sw Switch) hasAlias(p vswitch.Port, a alias) bool {
	id := p.ExternalIDs[pipeline.PortIDKey]
	if id == "" {
		return false
	}
	var has Aliases
	if sw.Aliases != nil {
		has = sw.Aliases(id)
	}
	instance := strings.ToLower(cmp.Or(has.Instance, p.ExternalIDs["vm-uuid"]))
	switch {
	case a.isAddress:
		return slices.Contains(has.Addresses, a.text) || strings.EqualFold(p.ExternalIDs["attached-mac"], a.text)
	case a.isID:
		return strings.HasPrefix(instance, a.text)
	}
	return !a.isInterface && (instance == a.text || strings.EqualFold(has.Name, a.text))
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
