package extmgr

import (
	"cmp"
	"context"
	"slices"

	"github.com/l2agent/l2agent/extensions"
	"github.com/l2agent/l2agent/internal/extapi"
	"github.com/l2agent/l2agent/internal/extapi/sealed"
	"github.com/l2agent/l2agent/internal/flowmgr"
	"github.com/l2agent/l2agent/internal/flowmgr/cookie"
)

func (w *worker) newAPI() *extensions.API {
	o := w.m.opts
	own := map[string]*flowmgr.Bridge{}
	for _, name := range w.Needs.Bridges {
		own[name] = o.Own[name]
	}
	return sealed.New[extensions.API](extapi.Host[extensions.Port]{
		Owner: w.Owner, Int: o.Int, Tun: o.Tun, Physical: o.Physical, Own: own, Allocation: w.allocation,
		Config: o.Config, Bus: o.Bus, Log: w.Log, OtherHosts: &w.m.otherHosts, Services: w,
	})
}

// Do implements the API's method.
func (w *worker) Do(ctx context.Context, f func(context.Context) error) error {
	return w.OnQueue(ctx, func(ctx context.Context) error { return w.callback(ctx, "Do", cookie.Scope{}, f) })
}

// Port implements the API's method.
func (w *worker) Port(id string) (extensions.Port, bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.isWired(id) {
		return extensions.Port{}, false
	}
	return *w.ports[id].latest, true
}

// Ports implements the API's method.
func (w *worker) Ports() []extensions.Port {
	w.mu.Lock()
	defer w.mu.Unlock()
	var ports []extensions.Port
	for _, p := range w.ports {
		if p.latest != nil {
			ports = append(ports, *p.latest)
		}
	}
	slices.SortFunc(ports, func(a, b extensions.Port) int { return cmp.Compare(a.ID, b.ID) })
	return ports
}

// SetProblem implements the API's two methods.
func (w *worker) SetProblem(portID string, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	// Nothing would take back the problem of a port that has gone.
	if portID == "" || w.isWired(portID) {
		w.Runner.SetProblem(portID, err)
	}
}
