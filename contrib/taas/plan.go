package taas

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/l2agent/l2agent/bridge"
	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/extensions"
)

// priority is above the agent's own flows in table 0.
const priority = 100

var tapsScope = bridge.NamedScope("taps")

// links is the extension's bridges, and the patch ports that join its own to the agent's.
// Frames on those are tagged with their service's number.
type links struct {
	// tun is nil without tunnels.
	tap, integration, tun *bridge.Bridge
	tapToInt, intToTap    flow.OFPort
	tapToTun, tunToTap    flow.OFPort
}

func makeLinks(api *extensions.API) (l links, err error) {
	l.integration = api.RequestIntBr()
	l.tap, err = api.RequestOwnBr(tapBridge)
	if err != nil {
		return l, err
	}
	ports := extensions.PatchPair(l.tap, "patch-tap-int", l.integration, "patch-int-tap")
	l.tun, err = api.RequestTunBr()
	if err == nil {
		ports = append(ports, extensions.PatchPair(l.tap, "patch-tap-tun", l.tun, "patch-tun-tap")...)
	}
	numbers, err := api.SetPorts(bridge.NamedScope("links"), ports...)
	if err != nil {
		return l, err
	}
	l.tapToInt, l.intToTap = numbers[0], numbers[1]
	if l.tun != nil {
		l.tapToTun, l.tunToTap = numbers[2], numbers[3]
	}
	return l, nil
}

// serve hands a port the copies for its services.
func (e *extension) serve(ctx context.Context, p extensions.Port) error {
	var flows flow.List
	for _, number := range e.taps.servicesAt(p.ID) {
		flows = append(flows, flow.Flow{
			Priority: priority, Match: flow.Match{flow.InPort(e.links.intToTap), flow.VLANID(number)},
			Actions: flow.Actions{flow.PopVLAN{}, flow.Output{Port: p.OFPort}},
		})
	}
	var problem error
	if len(flows) > 0 && strings.HasPrefix(p.Interface, "qvo") {
		problem = errors.New("a tap service behind a Linux bridge loses the copies of unicast; use firewall_driver = openvswitch on this host, and plug the guest anew")
	}
	e.api.SetPortProblem(p, problem)
	return e.links.integration.SetFlows(ctx, p.Scope(), flows)
}

// outlet is one of the switch's mirrors, with a patch port of its own to tell its copies from the others'.
type outlet struct {
	extensions.Mirror
	// tunnel is where a tap mirror's copies go. For a service's, it is nil and actions lead there.
	tunnel  *extensions.OwnPort
	actions flow.Actions
}

// apply brings all but the service ports' flows in line with the taps.
func (e *extension) apply(ctx context.Context) error {
	if !e.started {
		return nil
	}
	services, problem := e.serviceOutlets()
	if len(e.stopped) > 0 {
		problem = errors.Join(problem, fmt.Errorf("tap mirrors %s were stopped, as the broker may have lost their deletion; delete them and create them again",
			strings.Join(e.stopped, ", ")))
	}
	e.api.SetProblem(problem)
	outlets := append(services, e.mirrorOutlets()...)

	var ports []extensions.OwnPort
	var mirrors []extensions.Mirror
	for _, o := range outlets {
		ports = append(ports, extensions.PatchPair(e.links.integration, o.Output, e.links.tap, o.Output+"-tap")...)
		if o.tunnel != nil {
			ports = append(ports, *o.tunnel)
		}
		mirrors = append(mirrors, o.Mirror)
	}
	numbers, err := e.api.SetPorts(tapsScope, ports...)
	if err != nil {
		return err
	}
	if err := e.api.SetMirrors(tapsScope, mirrors...); err != nil {
		return err
	}

	var flows flow.List
	for _, o := range outlets {
		f := flow.Flow{Priority: priority, Match: flow.Match{flow.InPort(numbers[1])}, Actions: o.actions}
		numbers = numbers[2:]
		if o.tunnel != nil {
			f.Actions = flow.Actions{flow.Output{Port: numbers[0]}}
			numbers = numbers[1:]
		}
		flows = append(flows, f)
	}
	if e.links.tun == nil {
		return e.links.tap.SetFlows(ctx, tapsScope, flows)
	}
	flows = append(flows, flow.Flow{Priority: priority, Match: flow.Match{flow.InPort(e.links.tapToTun)}, Actions: flow.Actions{flow.Output{Port: e.links.tapToInt}}})
	return errors.Join(e.links.tap.SetFlows(ctx, tapsScope, flows), e.links.tun.SetFlows(ctx, tapsScope, e.tunnelFlows()))
}

// serviceOutlets returns one for each service that has a flow here, and what it has had to leave out.
func (e *extension) serviceOutlets() (outlets []outlet, problem error) {
	byNumber := map[flow.VLAN]*outlet{}
	for _, id := range slices.Sorted(maps.Keys(e.taps.Flows)) {
		f := e.taps.Flows[id]
		if byNumber[f.Number] == nil {
			name := fmt.Sprint("taas-", f.Number)
			byNumber[f.Number] = &outlet{Mirror: extensions.Mirror{Name: name, Output: name}, actions: e.wayTo(f.Number)}
		}
		o := byNumber[f.Number]
		if o.actions == nil {
			problem = fmt.Errorf("tap flow %s: its service is not on this host, which has no tunnels; set [agent] tunnel_types", id)
		}
		p, plugged := e.api.Port(f.PortID)
		if plugged && f.Direction != in {
			o.From = append(o.From, p)
		}
		switch {
		case !plugged || f.Direction == out:
		case len(e.taps.servicesAt(p.ID)) > 0:
			problem = fmt.Errorf("tap flow %s: what a service port gets is not copied, as the copies could go round for ever; make its direction OUT", id)
		default:
			o.To = append(o.To, p)
		}
	}
	for _, number := range slices.Sorted(maps.Keys(byNumber)) {
		outlets = append(outlets, *byNumber[number])
	}
	return outlets, problem
}

// wayTo returns the actions that lead a copy on the tap bridge to a service, or nil if there is no way.
func (e *extension) wayTo(number flow.VLAN) flow.Actions {
	exit := e.links.tapToTun
	if e.hasService(number) {
		exit = e.links.tapToInt
	}
	if exit == 0 {
		return nil
	}
	return flow.Actions{flow.PushVLAN{}, flow.SetVLAN(number), flow.Output{Port: exit}}
}

func (e *extension) hasService(number flow.VLAN) bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(e.taps.Services)), func(s service) bool { return s.Number == number })
}

func (e *extension) mirrorOutlets() (outlets []outlet) {
	for _, id := range slices.Sorted(maps.Keys(e.taps.Mirrors)) {
		m := e.taps.Mirrors[id]
		var ports []extensions.Port
		if p, plugged := e.api.Port(m.PortID); plugged {
			ports = append(ports, p)
		}
		for _, direction := range slices.Sorted(maps.Keys(m.Keys)) {
			tunnel := m.tunnel(fmt.Sprintf("tm_%s_%.6s", strings.ToLower(direction), id), m.Keys[direction])
			o := outlet{Mirror: extensions.Mirror{Name: tunnel.Name, Output: tunnel.Name + "-copy"}, tunnel: &tunnel}
			if direction != in {
				o.From = ports
			}
			if direction != out {
				o.To = ports
			}
			outlets = append(outlets, o)
		}
	}
	return outlets
}

func (m tapMirror) tunnel(name string, key uint32) extensions.OwnPort {
	port := extensions.OwnPort{Bridge: tapBridge, Name: name, Type: extensions.GRE, Remote: m.Remote, Key: key}
	if m.ERSPAN {
		// The Python extension gives the switch decimal digits, which it reads as hexadecimal. Collectors are set up for that.
		index, _ := strconv.ParseUint(strconv.FormatUint(uint64(key), 10), 16, 32)
		port.Type = extensions.ERSPAN
		port.ERSPANIndex = uint32(index)
	}
	return port
}
