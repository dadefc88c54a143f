// Package localip is the local_ip extension: ports reach another port of their host and network under a
// further address, which leads elsewhere on other hosts.
//
// A request gets its real destination before the security groups see it, and is recorded only once they have
// passed it, so a forged or forbidden packet leaves no state. A reply gets the local address as its source
// after them. README.md has the behaviour and the limits.
package localip

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/extensions"
	"github.com/l2agent/l2agent/rpc/resource"
)

type extension struct {
	api *extensions.API
	pipeline
	// claims holds the associations of each port that has any, and waiting the ports that have lost one to another.
	claims  map[string][]resource.LocalIP
	waiting map[string]bool
}

var (
	_ extensions.APIConsumer  = (*extension)(nil)
	_ extensions.Configurable = (*extension)(nil)
	_ extensions.Declarer     = (*extension)(nil)
)

// New is the extension's [extensions.Definition].
func New() extensions.Extension {
	return &extension{claims: map[string][]resource.LocalIP{}, waiting: map[string]bool{}}
}

func (*extension) Name() string { return "local_ip" }

func (e *extension) Options() []extensions.Option {
	return []extensions.Option{{
		Name: "static_nat", Default: "false", Set: extensions.Bool(&e.static),
		Help: "Translate replies with learned flows instead of conntrack.",
	}}
}

func (e *extension) Needs() extensions.Needs {
	return extensions.Needs{
		Stages: []extensions.Stage{extensions.Egress, extensions.Ingress}, Registers: 1, Tables: 1, Resources: []resource.Kind{resource.LocalIPs},
		ServiceOnly: true,
		// A reply gets a source address that port security has not seen.
		BypassesFilters: true,
	}
}

func (e *extension) ConsumeAPI(api *extensions.API) { e.api = api }

func (e *extension) Initialize(context.Context) error {
	e.egress, e.ingress = e.api.Hook(extensions.Egress), e.api.Hook(extensions.Ingress)
	e.register = e.api.Registers()[0]
	e.table = e.api.Tables()[0]
	return nil
}

func (e *extension) HandlePort(ctx context.Context, p extensions.Port) error {
	var flows flow.List
	var problems []error
	contested := len(e.waiting) > 0
	delete(e.waiting, p.ID)
	for _, ip := range p.Related.LocalIPs {
		if err := check(p, ip); err != nil {
			problems = append(problems, fmt.Errorf("local IP %s: %w", ip.Addr, err))
			continue
		}
		rival, found := e.firstRival(p, ip)
		contested = contested || found
		if found && rival < p.ID {
			e.waiting[p.ID] = true
			problems = append(problems, fmt.Errorf("local IP %s already leads to port %s on this host; remove one of the associations", ip.Addr, rival))
			continue
		}
		flows = append(flows, e.flows(p, ip)...)
	}
	e.claim(p.ID, p.Related.LocalIPs, contested)
	e.api.SetPortProblem(p, errors.Join(problems...))
	return e.api.RequestIntBr().SetFlows(ctx, p.Scope(), flows)
}

func (e *extension) DeletePort(_ context.Context, p extensions.Port) error {
	delete(e.waiting, p.ID)
	e.claim(p.ID, nil, len(e.waiting) > 0)
	return nil
}

// claim notes a port's associations. If they have changed, another port may gain or lose a contested address.
func (e *extension) claim(id string, ips []resource.LocalIP, contested bool) {
	if contested && !slices.Equal(e.claims[id], ips) {
		e.api.Resync()
	}
	e.claims[id] = ips
	if len(ips) == 0 {
		delete(e.claims, id)
	}
}

// firstRival returns the lowest id of another port that the address leads to, as it may after a migration.
// The lowest id wins, so that the outcome is the same after a restart.
func (e *extension) firstRival(p extensions.Port, ip resource.LocalIP) (id string, found bool) {
	for _, other := range e.api.Ports() {
		same := func(theirs resource.LocalIP) bool { return theirs.Addr == ip.Addr && check(other, theirs) == nil }
		if other.ID != p.ID && other.LocalVLAN == p.LocalVLAN && slices.ContainsFunc(other.Related.LocalIPs, same) {
			return other.ID, true
		}
	}
	return "", false
}

func check(p extensions.Port, ip resource.LocalIP) error {
	switch {
	case !ip.Addr.Is4() || !ip.FixedIP.Is4():
		return errors.New("only IPv4 addresses can be translated; remove the association")
	case !slices.ContainsFunc(p.FixedIPs, func(fixed resource.FixedIP) bool { return fixed.Addr == ip.FixedIP }):
		return fmt.Errorf("the port does not have the address %s; make the association again", ip.FixedIP)
	}
	return nil
}
