package extensions

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strconv"

	"github.com/l2agent/l2agent/bridge"
	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/extapi"
	"github.com/l2agent/l2agent/internal/extapi/sealed"
)

// RequestOwnBr returns one of [Needs.Bridges], hardened with the extension's cookie. All of its tables are the extension's.
func (a *API) RequestOwnBr(name string) (*bridge.Bridge, error) {
	br := a.host().Own[name]
	if br == nil {
		return nil, fmt.Errorf("bridge %q is not among the extension's Needs", name)
	}
	return a.wrap(br), nil
}

// PortType is the type of an [OwnPort], as Open vSwitch names it.
type PortType string

// The types. Those from GRE on are tunnels, over IPv4 or IPv6 as their remote address is.
const (
	Patch    PortType = "patch"
	Internal PortType = "internal"
	GRE      PortType = "gre"
	ERSPAN   PortType = "erspan"
	VXLAN    PortType = "vxlan"
	Geneve   PortType = "geneve"
)

// OwnPort is a port that an extension adds to the switch. It passes only what flows name it for.
type OwnPort struct {
	// Bridge is the Name of any bridge that the extension can request. The tunnel bridge takes no tunnel; see [Peer].
	Bridge string
	// Name is unique on the switch. That of an internal port has up to 15 characters.
	Name string
	Type PortType
	// Peer is the Name of a patch port's other end.
	Peer string
	// Remote is a tunnel's far end, and Key its VNI, GRE key or ERSPAN session. With KeyFromFlow, flows set and match the key.
	Remote      netip.Addr
	Key         uint32
	KeyFromFlow bool
	// ERSPANIndex is the index in the header of ERSPAN's version 1, which is the one sent.
	ERSPANIndex uint32
}

// PatchPair returns the two ends of a link between bridges.
func PatchPair(from *bridge.Bridge, fromName string, to *bridge.Bridge, toName string) []OwnPort {
	return []OwnPort{
		{Bridge: from.Name(), Name: fromName, Type: Patch, Peer: toName},
		{Bridge: to.Name(), Name: toName, Type: Patch, Peer: fromName},
	}
}

// SetPorts replaces the extension's ports in a scope, and returns their numbers, in order, to use in flows at once.
// A port keeps its number through restarts, and no guest ever gets that number.
//
// Like SetPortQoS, it does not wait for the switch or for a callback's end. The agent makes the ports and mends them, and
// removes them as it does flows. While the switch cannot make one, the extension is degraded with the reason.
func (a *API) SetPorts(scope bridge.Scope, ports ...OwnPort) ([]flow.OFPort, error) {
	var rows []extapi.OwnPort
	for _, p := range ports {
		row, err := p.row()
		if err != nil {
			return nil, fmt.Errorf("port %q: %w", p.Name, err)
		}
		rows = append(rows, row)
	}
	return a.host().SetPorts(*sealed.Open(&scope), rows)
}

var maxKeys = map[PortType]uint32{GRE: 1<<32 - 1, ERSPAN: 1<<10 - 1, VXLAN: 1<<24 - 1, Geneve: 1<<24 - 1}

func (p OwnPort) row() (extapi.OwnPort, error) {
	const maxERSPANIndex = 1<<20 - 1
	row := extapi.OwnPort{Bridge: p.Bridge, Name: p.Name, Type: string(p.Type)}
	maxKey, isTunnel := maxKeys[p.Type]
	switch {
	case !isTunnel && p.Type != Patch && p.Type != Internal:
		return row, fmt.Errorf("type %q is not supported; use patch, internal, gre, erspan, vxlan or geneve", p.Type)
	case (p.Type == Patch) != (p.Peer != ""):
		return row, errors.New("a patch port needs a Peer, and no other has one")
	case isTunnel != p.Remote.IsValid():
		return row, errors.New("a tunnel needs a Remote, and no other port has one")
	case p.Key > maxKey || p.ERSPANIndex > maxERSPANIndex:
		return row, fmt.Errorf("its Key may be up to %d, and an ERSPANIndex up to %d", maxKey, maxERSPANIndex)
	case p.Type == Patch:
		row.Options = map[string]string{"peer": p.Peer}
	case isTunnel:
		row.Type, row.Options = p.tunnel()
	}
	return row, nil
}

func (p OwnPort) tunnel() (kind string, options map[string]string) {
	kind = string(p.Type)
	options = map[string]string{"remote_ip": p.Remote.Unmap().String(), "key": strconv.FormatUint(uint64(p.Key), 10)}
	if p.KeyFromFlow {
		options["key"] = "flow"
	}
	if p.Type == ERSPAN {
		options["erspan_ver"] = "1"
		options["erspan_idx"] = strconv.FormatUint(uint64(p.ERSPANIndex), 16)
	}
	if p.Remote.Unmap().Is6() && (p.Type == GRE || p.Type == ERSPAN) {
		kind = "ip6" + kind
	}
	return kind, options
}

// Mirror copies frames of guests' ports to one of the extension's own, without a flow. A frame is copied once to each Output.
type Mirror struct {
	// Name is unique among the extension's mirrors.
	Name string
	// From lists the ports whose frames are copied as they send them, before any filter.
	// To lists those whose frames are copied as they get them, after all filters.
	From, To []Port
	// Output names one of the extension's ports on the integration bridge, which then takes in nothing. Copies are untagged.
	Output string
	// MaxLen, unless it is 0, cuts copies to so many bytes: from 14 to 65535.
	MaxLen int
}

// SetMirrors replaces the extension's mirrors in a scope, which are kept like the ports of [API.SetPorts].
// As copies meet no filter, it needs [Needs.BypassesFilters].
func (a *API) SetMirrors(scope bridge.Scope, mirrors ...Mirror) error {
	mirrored := func(ports []Port) (list []extapi.Mirrored) {
		for _, p := range ports {
			list = append(list, extapi.Mirrored{PortID: p.ID, Interface: p.Interface})
		}
		return list
	}
	var rows []extapi.Mirror
	for _, m := range mirrors {
		if m.Name == "" || m.MaxLen != 0 && (m.MaxLen < 14 || m.MaxLen > 65535) {
			return fmt.Errorf("mirror %q: it needs a Name, and a MaxLen of 0 or from 14 to 65535", m.Name)
		}
		rows = append(rows, extapi.Mirror{Name: m.Name, From: mirrored(m.From), To: mirrored(m.To), Output: m.Output, MaxLen: m.MaxLen})
	}
	return a.host().SetMirrors(*sealed.Open(&scope), rows)
}

// VLANs returns the VLANs that its Needs asked for. No network gets them as its local VLAN.
func (a *API) VLANs() []flow.VLAN { return slices.Clone(a.host().VLANs) }

// Zone returns the extension's conntrack zone for a network, or for the whole host if n is zero. The agent empties
// a zone that passes to another network or extension. It panics without [Needs.Zones].
func (a *API) Zone(n Network) uint16 {
	if a.host().FirstZone == 0 {
		panic("Zones is not among the extension's Needs")
	}
	return a.host().FirstZone + uint16(n.LocalVLAN)
}
