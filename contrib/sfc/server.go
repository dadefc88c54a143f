package sfc

import (
	"cmp"
	"context"
	"fmt"
	"reflect"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/l2agent/l2agent/rpc"
)

var plugin = rpc.Target{Topic: "q-sfc-plugin"}

// Run takes the server's casts as hints only. They come on two topics, and so in no certain order, and before the
// server's database has the change.
func (e *extension) Run(ctx context.Context) error {
	type cast struct {
		Rule rule `json:"flowrule_entries"`
	}
	hint := rpc.CastMethod(func(_ context.Context, c cast) error {
		e.hints.follow(c.Rule.Ingress, c.Rule.Egress)
		return nil
	})
	group, ctx := errgroup.WithContext(ctx)
	for _, change := range []string{"update", "delete"} {
		group.Go(func() error {
			return e.bus.Listen(ctx, rpc.Listener{
				Target:  rpc.Target{Topic: "q-sfc-agent-portflowrule-" + change},
				Methods: map[string]rpc.Handler{change + "_flow_rules": hint}, Sync: e.hintAll,
			})
		})
	}
	group.Go(func() error {
		e.hints.serve(ctx, e.refreshOrRetry)
		return nil
	})
	return group.Wait()
}

// hintAll waits for the server's first answer, so that the agent is degraded for as long as there is none.
func (e *extension) hintAll(ctx context.Context) error {
	if _, err := e.pull(ctx, ""); err != nil {
		return err
	}
	for _, p := range e.api.Ports() {
		e.hints.add(p.ID)
	}
	return e.api.Do(ctx, func(context.Context) error {
		e.answered = true
		e.forgetAbsentPorts()
		return nil
	})
}

// pull returns a port's rules, sorted and each once.
func (e *extension) pull(ctx context.Context, portID string) ([]rule, error) {
	type args struct {
		Host   string `json:"host"`
		PortID string `json:"port_id"`
	}
	rules, err := rpc.Call[[]rule](ctx, e.bus, plugin, "get_flowrules_by_host_portid", args{e.api.Host().Name, portID})
	if err != nil {
		return nil, fmt.Errorf("%w; is sfc among the server's service_plugins?", err)
	}
	slices.SortStableFunc(rules, func(a, b rule) int {
		return cmp.Or(cmp.Compare(a.Path, b.Path), cmp.Compare(a.ID, b.ID), cmp.Compare(a.Ingress, b.Ingress))
	})
	return slices.CompactFunc(rules, func(a, b rule) bool { return reflect.DeepEqual(a, b) }), nil
}

// The server answers null both for a port without chains and after an error of its own. Unless it has just cast about
// the port, null ends chains only if it comes so many times in a row.
const (
	nullsNeeded   = 3
	doubtInterval = 2 * time.Second
)

// doubt reports whether an answer is to be passed over, and then asks again later.
func (e *extension) doubt(portID string, rules []rule) bool {
	e.doubts[portID]++
	if rules != nil || len(e.known.Ports[portID]) == 0 || e.hints.followed(portID) || e.doubts[portID] == nullsNeeded {
		delete(e.doubts, portID)
		return false
	}
	e.hints.addLater(portID, doubtInterval)
	return true
}

type status struct {
	ID     string `json:"id"`
	Status string `json:"status"`
}

// refreshOrRetry keeps one port's failure from the others.
func (e *extension) refreshOrRetry(ctx context.Context, portID string) {
	err := e.refresh(ctx, portID)
	if p, plugged := e.api.Port(portID); plugged && err != nil && ctx.Err() == nil {
		e.api.SetPortProblem(p, err)
		e.hints.addLater(portID, doubtInterval)
	}
}

// refresh brings a port in line with the server, and tells it how the port's rules are.
func (e *extension) refresh(ctx context.Context, portID string) error {
	if _, plugged := e.api.Port(portID); !plugged {
		return nil
	}
	rules, err := e.pull(ctx, portID)
	if err != nil {
		return err
	}
	var args struct {
		Statuses []status `json:"flowrules_status"`
	}
	err = e.api.Do(ctx, func(ctx context.Context) error {
		p, plugged := e.api.Port(portID)
		if !plugged || e.doubt(portID, rules) {
			return nil
		}
		refused := e.place.plan(p, rules).refused
		for _, r := range rules {
			s := status{ID: r.ID, Status: "active"}
			if refused[r.ID] {
				s.Status = "error"
			}
			args.Statuses = append(args.Statuses, s)
		}
		return e.take(ctx, p, rules)
	})
	if err != nil || len(args.Statuses) == 0 {
		return err
	}
	return rpc.Cast(ctx, e.bus, plugin, "update_flowrules_status", args)
}
