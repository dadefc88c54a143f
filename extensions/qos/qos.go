// Package qos is the extension that enforces Neutron's QoS policies: limits on bandwidth and packet rate,
// DSCP marks, and minimum bandwidth.
package qos

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/l2agent/l2agent/bridge"
	"github.com/l2agent/l2agent/extensions"
	"github.com/l2agent/l2agent/rpc/resource"
)

type extension struct {
	api     *extensions.API
	br      *bridge.Bridge
	planner planner
}

var (
	_ extensions.APIConsumer  = (*extension)(nil)
	_ extensions.Configurable = (*extension)(nil)
	_ extensions.Declarer     = (*extension)(nil)
)

// New is the extension's [extensions.Definition].
func New() extensions.Extension { return &extension{} }

func (*extension) Name() string { return "qos" }

func (e *extension) Options() []extensions.Option {
	return []extensions.Option{{
		Section: "ovs", Name: "qos_meter_bandwidth",
		Help: "Whether meters limit bandwidth, or else policing and queues. Left out, it follows the datapath.",
		Set: func(value string) error {
			if value == "" {
				return nil
			}
			e.planner.meterBandwidth = new(bool)
			return extensions.Bool(e.planner.meterBandwidth)(value)
		},
	}}
}

func (*extension) Needs() extensions.Needs {
	return extensions.Needs{
		Stages: []extensions.Stage{extensions.Egress, extensions.Ingress}, Tables: 2, Resources: []resource.Kind{resource.QoSPolicies},
		ServiceOnly: true,
	}
}

func (e *extension) ConsumeAPI(api *extensions.API) { e.api, e.br = api, api.RequestIntBr() }

func (e *extension) Initialize(context.Context) error {
	pl, tables := &e.planner, e.api.Tables()
	pl.egress = stage{e.api.Hook(extensions.Egress), tables[0]}
	pl.ingress = stage{e.api.Hook(extensions.Ingress), tables[1]}
	pl.id = e.br.ID
	pl.userspace = e.api.Host().DatapathType == "netdev"
	return nil
}

func (e *extension) HandlePort(ctx context.Context, p extensions.Port) error {
	var policy resource.QoSPolicy
	if p.Related.QoSPolicy != nil {
		policy = *p.Related.QoSPolicy
	}
	want := e.planner.plan(p, policy)
	if refusal := e.install(ctx, p, want); refusal != nil {
		// If the switch takes the rest, it was the meters that it would not have.
		if len(want.meters) == 0 {
			return refusal
		}
		want = e.planner.withoutMeters(p, policy)
		if e.install(ctx, p, want) != nil || e.br.Flush(ctx) != nil {
			return refusal
		}
		want.unenforced = append(want.unenforced, fmt.Sprintf("packet-rate limits are not enforced, and bandwidth is limited without meters (%v)", refusal))
	}
	var problem error
	if len(want.unenforced) > 0 {
		problem = fmt.Errorf("QoS policy %s: %s", policy.ID, strings.Join(want.unenforced, "; "))
	}
	e.api.SetPortProblem(p, problem)
	return e.api.SetPortQoS(p, want.rows)
}

func (e *extension) install(ctx context.Context, p extensions.Port, want plan) error {
	err := errors.Join(e.br.SetMeters(ctx, p.Scope(), want.meters...), e.br.SetFlows(ctx, p.Scope(), want.flows))
	if err != nil || len(want.meters) == 0 {
		return err
	}
	return e.br.Flush(ctx)
}

// DeletePort has nothing to do: flows, meters and rows all go with the port.
func (*extension) DeletePort(context.Context, extensions.Port) error { return nil }
