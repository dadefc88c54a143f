// Package taas is the agent's side of tap-as-a-service: it copies ports' traffic to a service port on any host,
// or into a GRE or ERSPAN tunnel. It uses the agent's public API alone.
package taas

import (
	"context"
	"math"

	"github.com/l2agent/l2agent/extensions"
)

// tapBridge has the name that the Python extension gives it, as have its links and tunnels.
const tapBridge = "br-tap"

// extension's fields belong to its callbacks.
type extension struct {
	api   *extensions.API
	links links
	taps  taps
	// started is true, and begun closed, once all ports of the start are known. Before that, a mirror would lose some of its ports.
	started bool
	begun   chan struct{}
	// unconfirmed holds the ids of the services and flows that the server has yet to name in the present sync.
	unconfirmed map[string]bool
	// endMark is what ends that sync.
	endMark string
	// stopped holds the ids of the mirrors that were ended in this run because casts were lost, until the server deletes them.
	stopped []string
}

var (
	_ extensions.APIConsumer  = (*extension)(nil)
	_ extensions.Configurable = (*extension)(nil)
	_ extensions.Declarer     = (*extension)(nil)
	_ extensions.PeerHandler  = (*extension)(nil)
	_ extensions.Runner       = (*extension)(nil)
)

// New is the extension's [extensions.Definition].
func New() extensions.Extension { return &extension{begun: make(chan struct{})} }

func (*extension) Name() string { return "taas" }

func (*extension) Options() []extensions.Option {
	return []extensions.Option{{
		Section: "DEFAULT", Name: "taas_agent_periodic_interval", Help: "Seconds between the Python extension's looks at the tunnels.",
		Set:  extensions.Int(new(int), 0, math.MaxInt32),
		Idle: func(extensions.Host) string { return "The extension is told of each tunnel at once." },
	}}
}

func (*extension) Needs() extensions.Needs {
	return extensions.Needs{
		Bridges: []string{tapBridge}, Stages: []extensions.Stage{extensions.FromTunnels}, TunnelTables: 2, Peers: extensions.AllPeers,
		// Copies reach a service port past its groups. The originals stay under theirs.
		BypassesFilters: true, ServiceOnly: true,
	}
}

func (e *extension) ConsumeAPI(api *extensions.API) { e.api = api }

func (e *extension) Initialize(context.Context) (err error) {
	e.taps, err = loadTaps(e.api)
	if err != nil {
		return err
	}
	e.links, err = makeLinks(e.api)
	return err
}

func (e *extension) HandlePeers(ctx context.Context) error {
	if !e.started {
		e.started = true
		close(e.begun)
	}
	return e.apply(ctx)
}

func (e *extension) HandlePort(ctx context.Context, p extensions.Port) error {
	if !e.taps.involves(p.ID) {
		return nil
	}
	if err := e.serve(ctx, p); err != nil {
		return err
	}
	return e.apply(ctx)
}

func (e *extension) DeletePort(ctx context.Context, p extensions.Port) error {
	if !e.taps.involves(p.ID) {
		return nil
	}
	return e.apply(ctx)
}
