package neutron

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/l2agent/l2agent/rpc/resource"
)

const (
	statusActive = "ACTIVE"
	vifUnbound   = "unbound"
	vifFailed    = "binding_failed"
)

// placement is what a port's bindings mean for this host.
type placement struct {
	resource.Port
	name, segmentID string
	// These lead to related resources.
	project, policy, networkPolicy string
	profile                        resource.Profile
	// unbound says why the port may not be wired here, and is empty if it may.
	unbound string

	// host is that of the active binding.
	host string
	// boundHere is true if the active binding is here. Only then does the server act on the status we report.
	boundHere bool
	// boundToOVS is true if that binding is for this agent, and not for another on the host, such as SR-IOV's.
	boundToOVS bool
	// inUse is true if the port is bound on any host, or is one of Neutron's own.
	inUse bool
	// expected is true if the port is bound or migrating to this host, and so likely to be plugged in.
	expected bool
	// target is the host that the port is migrating to, if any.
	target string
	// migratingHere is true while that is this host, and the active binding is still another's.
	migratingHere bool
	// tentative is true if it is expected only because of an inactive binding.
	tentative bool
	// rebinding is true while the server binds anew a port that still belongs here.
	rebinding bool
	// active is true if the server has the port's status as ACTIVE, and down if as DOWN.
	active, down bool
}

// place applies the rules of Neutron's own agent, but is stricter in one point: of the hosts that a
// migrating guest is not on, only its target may wire it.
func (w *wirePort) place(details resource.Port, host string) *placement {
	p := &placement{Port: details, name: w.Name, project: w.Project, policy: w.Policy, networkPolicy: w.NetworkPolicy}
	p.active = w.Status == statusActive
	p.down = w.Status == "DOWN"
	var active, ours *wireBinding
	for i := range w.Bindings {
		b := &w.Bindings[i].Data
		if b.Status == statusActive {
			active = b
		}
		if b.Host == host {
			ours = b
		}
	}
	p.inUse = strings.HasPrefix(w.DeviceOwner, "network:") || active != nil && active.Host != "" && active.VIFType != vifFailed
	if active == nil {
		p.unbound = "the port has no active binding; bind it to this host"
		return p
	}
	p.profile = cmp.Or(ours, active).profile()
	level, own := w.bottomLevel(host)
	p.host = active.Host
	p.boundHere = active.Host == host
	p.target = active.migratingTo()
	p.migratingHere = p.target == host && !p.boundHere
	p.boundToOVS = p.boundHere && own && level.Driver == "openvswitch" && (active.VIFType == "ovs" || active.VIFType == "vhostuser")
	// Both ends of a migration have an inactive binding at some time, but the source's has been unbound.
	incoming := p.target == host || ours != nil && own && ours.VIFType != vifUnbound
	p.expected = p.boundHere || incoming
	p.tentative = incoming && !p.boundHere && !p.migratingHere
	if level != nil && level.Segment != nil {
		p.Segment = level.Segment.Data.segment()
		p.segmentID = level.Segment.Data.ID
	}

	switch {
	case !p.expected && active.Host != "" && strings.HasPrefix(w.DeviceOwner, "compute:"):
		p.unbound = fmt.Sprintf("the port is bound to host %.255q; unplug it here, or bind it to %q", active.Host, host)
	case !own && active.Host != "" && active.VIFType == vifUnbound:
		p.unbound = "the server has not finished binding the port"
		p.rebinding = true
	case !own && active.VIFType == vifFailed:
		p.unbound = "the server failed to bind the port; check bridge_mappings and tunnel_types, and that this agent is listed as alive"
	case level == nil || level.Segment == nil:
		p.unbound = fmt.Sprintf("the port is not bound to a segment; set its binding:host_id to %q", host)
	case !validSegment(p.Segment):
		p.unbound = fmt.Sprintf("the port's segment, of type %.20q with id %d, is not one that this agent can wire", p.Segment.Type, p.Segment.ID)
	}
	return p
}

// bottomLevel picks this host's last binding level or, failing that, the last of any host.
func (w *wirePort) bottomLevel(host string) (bottom *wireLevel, own bool) {
	for i := range w.Levels {
		level := &w.Levels[i].Data
		ours := level.Host == host
		if bottom == nil || ours && !own || ours == own && level.Level >= bottom.Level {
			bottom = level
			own = ours
		}
	}
	return bottom, own
}

func (b *wireBinding) migratingTo() string {
	var fields struct {
		MigratingTo string `json:"migrating_to"`
	}
	decodeDict(b.Profile, &fields)
	return fields.MigratingTo
}

// profile is empty unless the server has sent a JSON object.
func (b *wireBinding) profile() resource.Profile {
	var text json.RawMessage
	decodeDict(b.Profile, &text)
	profile, _ := resource.ParseProfile(text)
	return profile
}

func validSegment(s resource.Segment) bool {
	switch s.Type {
	case resource.Local:
		return true
	case resource.Flat:
		return s.PhysicalNetwork != ""
	case resource.VLAN:
		return s.PhysicalNetwork != "" && s.ID >= 1 && s.ID <= 4094
	case resource.VXLAN, resource.Geneve:
		return s.ID >= 1 && s.ID < 1<<24
	case resource.GRE:
		return s.ID >= 1
	}
	return false
}

// reportable is true if the port can be up here.
func (p *placement) reportable() bool { return p.unbound == "" && !p.rebinding && p.AdminStateUp }

// bringsTable is true if the server answers "up" for this port with its network's l2population table.
func (p *placement) bringsTable() bool {
	switch p.DeviceOwner {
	case "network:router_interface_distributed", "network:ha_router_replicated_interface", "network:router_centralized_snat":
		// These are on several hosts at once.
		return p.reportable()
	}
	return p.reportable() && p.boundHere
}
