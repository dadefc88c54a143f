// Package sfc is the agent's side of networking-sfc: it leads classified traffic through chains of service functions,
// with MPLS or NSH between them. It uses the agent's public API alone.
package sfc

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"time"

	"github.com/l2agent/l2agent/bridge"
	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/extensions"
	"github.com/l2agent/l2agent/rpc"
)

// extension's fields belong to its callbacks, except for those that never change after Initialize.
type extension struct {
	api   *extensions.API
	bus   rpc.Bus
	place place
	known knownRules
	// started is true once all ports of the start are known, and answered once the server has answered.
	started, answered bool
	// doubts counts, by port, the answers in a row that may have been errors.
	doubts map[string]int
	// hints holds the ports to ask the server about.
	hints *hints
}

var (
	_ extensions.APIConsumer     = (*extension)(nil)
	_ extensions.Declarer        = (*extension)(nil)
	_ extensions.PeerHandler     = (*extension)(nil)
	_ extensions.Runner          = (*extension)(nil)
	_ extensions.TimeoutDeclarer = (*extension)(nil)
)

// New is the extension's [extensions.Definition].
func New() extensions.Extension { return &extension{hints: newHints(), doubts: map[string]int{}} }

func (*extension) Name() string { return "sfc" }

// Needs leaves ServiceOnly out: a function may be a firewall, so a new port waits for its chains.
func (*extension) Needs() extensions.Needs {
	return extensions.Needs{
		Stages: []extensions.Stage{extensions.Egress, extensions.Ingress, extensions.FromTunnels}, Tables: 3, Registers: 1,
		// A function sends and gets others' packets, past its groups.
		BypassesFilters: true,
	}
}

// CallbackTimeout allows for a new port's call to the server.
func (*extension) CallbackTimeout() time.Duration { return 10 * time.Second }

func (e *extension) ConsumeAPI(api *extensions.API) { e.api = api }

func (e *extension) Initialize(context.Context) (err error) {
	e.bus, err = e.api.Bus()
	if err != nil {
		return fmt.Errorf("%w; sfc needs neutron-server's plugin", err)
	}
	e.known, err = loadRules(e.api)
	if err != nil {
		return err
	}
	e.place, err = findPlace(e.api)
	return err
}

// HandlePort asks the server only about a port that it has never heard of, so that the others come up without it.
func (e *extension) HandlePort(ctx context.Context, p extensions.Port) error {
	if _, known := e.known.Ports[p.ID]; known {
		e.hints.add(p.ID)
		return e.write(ctx, p)
	}
	rules, err := e.pull(ctx, p.ID)
	if err != nil {
		return err
	}
	e.hints.addLater(p.ID, doubtInterval) // That reports their status, and catches an error that passed for none.
	return e.take(ctx, p, rules)
}

func (e *extension) DeletePort(_ context.Context, p extensions.Port) error {
	if _, replugged := e.api.Port(p.ID); replugged {
		return nil
	}
	delete(e.known.Ports, p.ID)
	delete(e.doubts, p.ID)
	e.save()
	return nil
}

func (e *extension) HandlePeers(context.Context) error {
	if !e.started {
		e.started = true
		e.forgetAbsentPorts()
	}
	return nil
}

// forgetAbsentPorts keeps a port that has left while the agent was stopped from coming back with old rules.
// While the server is away they all stay, as their guests may be starting.
func (e *extension) forgetAbsentPorts() {
	if !e.started || !e.answered {
		return
	}
	before := len(e.known.Ports)
	maps.DeleteFunc(e.known.Ports, func(id string, _ []rule) bool {
		_, plugged := e.api.Port(id)
		return !plugged
	})
	if len(e.known.Ports) < before {
		e.save()
	}
}

// take puts a port's rules from the server in force.
func (e *extension) take(ctx context.Context, p extensions.Port, rules []rule) error {
	if old, known := e.known.Ports[p.ID]; !known || !reflect.DeepEqual(old, rules) {
		e.known.Ports[p.ID] = rules
		e.save()
	}
	return e.write(ctx, p)
}

// save does not stop a change that it cannot write.
func (e *extension) save() { e.api.SetProblem(e.known.save(e.api)) }

func (e *extension) write(ctx context.Context, p extensions.Port) error {
	plan := e.place.plan(p, e.known.Ports[p.ID])
	e.api.SetPortProblem(p, errors.Join(plan.problems...))
	brInt := e.api.RequestIntBr()
	errs := []error{brInt.SetGroups(ctx, p.Scope(), plan.groups...), brInt.SetFlows(ctx, p.Scope(), plan.flows)}
	if brTun, err := e.api.RequestTunBr(); err == nil {
		errs = append(errs, brTun.SetFlows(ctx, p.Scope(), plan.tunnelFlows))
	}
	return errors.Join(errs...)
}

// place is what the extension has been allotted.
type place struct {
	// senders is the hook of the functions' egress ports, sources that of the classifiers' ports, and arrivals that of other hosts' frames.
	senders, sources, arrivals extensions.Hook
	// A packet for a next hop gets its header in wrap, and leaves by deliver. path is the register that has its label until then.
	// One that has lost its header goes on in unwrapped.
	wrap, deliver, unwrapped flow.Table
	path                     int
	// tunToInt and intToTun are the ends of a link that only the frames of other hosts' chains take. No guest can send by it.
	tunToInt, intToTun flow.OFPort
	// filtersAddresses is true where port security holds a port to its IP addresses.
	filtersAddresses bool
	groupID          func(number uint32) uint32
}

func findPlace(api *extensions.API) (place, error) {
	brInt, tables := api.RequestIntBr(), api.Tables()
	at := place{
		senders: api.Hook(extensions.Egress), sources: api.Hook(extensions.Ingress), arrivals: api.Hook(extensions.FromTunnels),
		wrap: tables[0], deliver: tables[1], unwrapped: tables[2], path: api.Registers()[0], groupID: brInt.ID,
		filtersAddresses: api.Host().SecurityGroups,
	}
	brTun, err := api.RequestTunBr()
	if err != nil {
		return at, fmt.Errorf("%w; the server makes chains only on VXLAN networks", err)
	}
	numbers, err := api.SetPorts(bridge.NamedScope("link"), extensions.PatchPair(brTun, "patch-tun-sfc", brInt, "patch-int-sfc")...)
	if err != nil {
		return at, err
	}
	at.tunToInt, at.intToTun = numbers[0], numbers[1]
	return at, nil
}
