package rpcloop

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/l2agent/l2agent/internal/ovs/openflow"
	"github.com/l2agent/l2agent/internal/ovs/vswitch"
)

// numbering holds the OpenFlow port numbers for which the wanted flows were planned. A switch that restarts may give
// them to other interfaces, and answers on its bridges before the database says so. Flows restored then would join
// one guest to another's network.
type numbering struct {
	// scanned belongs to the loop, and holds, by name, the ports that this pass has seen change.
	scanned map[string]numbered

	mu      sync.Mutex
	planned map[string]numbered
}

// numbered is where an interface is. It is zero for one that has no number.
type numbered struct {
	bridge, device string
	ofport         uint32
}

func newNumbering() *numbering {
	return &numbering{scanned: map[string]numbered{}, planned: map[string]numbered{}}
}

func (n *numbering) scan(name string, row vswitch.Port) {
	n.scanned[name] = numbered{}
	if row.OFPort > 0 {
		n.scanned[name] = numbered{row.Bridge, row.Interface, uint32(row.OFPort)}
	}
}

// publish says that the wanted flows follow all that has been scanned.
func (n *numbering) publish() {
	n.mu.Lock()
	defer n.mu.Unlock()
	for name, at := range n.scanned {
		n.planned[name] = at
		if at == (numbered{}) {
			delete(n.planned, name)
		}
	}
	clear(n.scanned)
}

// verify fails while a bridge has another interface at a number than the wanted flows take to be there.
func (n *numbering) verify(ctx context.Context, bridge string, conn *openflow.Conn) error {
	planned := map[uint32]string{}
	n.mu.Lock()
	for _, at := range n.planned {
		if at.bridge == bridge {
			planned[at.ofport] = at.device
		}
	}
	n.mu.Unlock()
	if len(planned) == 0 {
		return nil
	}
	found, err := conn.PortNames(ctx, slices.Collect(maps.Keys(planned)))
	if err != nil {
		return err
	}
	for ofport, name := range found {
		if want := planned[ofport]; name != want && (len(name) < openflow.MaxPortName || !strings.HasPrefix(want, name)) {
			return fmt.Errorf("port %d is now %s and not %s, which the database has yet to say", ofport, name, want)
		}
	}
	return nil
}

// dial connects to a bridge, once it is safe to write the wanted flows there.
func (l *Loop) dial(ctx context.Context, bridge string, h openflow.Handlers) (*openflow.Conn, error) {
	conn, err := l.Dial(ctx, bridge, h)
	if err != nil {
		return nil, err
	}
	if err := l.numbering.verify(ctx, bridge, conn); err != nil {
		_ = conn.Close()
		return nil, err
	}
	return conn, nil
}
