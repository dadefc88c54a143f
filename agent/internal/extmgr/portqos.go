package extmgr

import (
	"context"

	"github.com/l2agent/l2agent/agent/internal/extmgr/portqos"
	"github.com/l2agent/l2agent/extensions"
	"github.com/l2agent/l2agent/internal/extapi"
)

// qosReconciler is a *portqos.Reconciler, which needs a switch.
type qosReconciler interface {
	Run(context.Context)
	FollowPython()
	Set(portqos.Request)
	Drop(owner, portID string)
	Synced(ctx context.Context, owner string)
	Problems(owner string) map[string]error
}

func newQoSReconciler(opts Options, members []Member) *portqos.Reconciler {
	var owners, bridges []string
	for _, member := range members {
		owners = append(owners, member.Owner.Name)
	}
	for _, br := range opts.Physical {
		bridges = append(bridges, br.Name())
	}
	return portqos.New(opts.DB, owners, bridges, opts.Log)
}

// FollowPython says that the Python agent ran here last. Call it before EndFirstPass.
func (m *Manager) FollowPython() { m.qos.FollowPython() }

// SetPortQoS implements the API's method.
func (w *worker) SetPortQoS(p extensions.Port, q extapi.PortQoS) {
	request := portqos.Request{PortQoS: q, Owner: w.Owner.Name, PortID: p.ID, Interface: p.Interface, OFPort: int(p.OFPort)}
	if br := w.m.opts.Physical[p.Segment.PhysicalNetwork]; br != nil {
		request.Bridge = br.Name()
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	// Nothing would take back a request for a port that has gone.
	if w.isWired(p.ID) {
		w.m.qos.Set(request)
	}
}
