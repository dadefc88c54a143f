package topology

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

// ofports holds the OpenFlow port numbers for which the wanted flows were planned. A switch that restarts may give
// them to other interfaces, and answers on its bridges before the database says so. Flows restored then would join
// one guest to another's network.
type ofports struct {
	// scanned belongs to the loop, and holds, by name, the ports that this pass has seen change.
	scanned map[string]location

	mu      sync.Mutex
	planned map[string]location
}

// location is where an interface is. It is zero for one that has no number.
type location struct {
	bridge, device string
	ofport         uint32
}

func newOFPorts() *ofports {
	return &ofports{scanned: map[string]location{}, planned: map[string]location{}}
}

func (o *ofports) scan(name string, row vswitch.Port) {
	o.scanned[name] = location{}
	if row.OFPort > 0 {
		o.scanned[name] = location{row.Bridge, row.Interface, uint32(row.OFPort)}
	}
}

// publish says that the wanted flows follow all that has been scanned.
func (o *ofports) publish() {
	o.mu.Lock()
	defer o.mu.Unlock()
	for name, at := range o.scanned {
		o.planned[name] = at
		if at == (location{}) {
			delete(o.planned, name)
		}
	}
	clear(o.scanned)
}

// verify fails while a bridge has another interface at a number than the wanted flows take to be there.
func (o *ofports) verify(ctx context.Context, bridge string, conn *openflow.Conn) error {
	planned := map[uint32]string{}
	o.mu.Lock()
	for _, at := range o.planned {
		if at.bridge == bridge {
			planned[at.ofport] = at.device
		}
	}
	o.mu.Unlock()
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
func (t *Topology) dial(ctx context.Context, bridge string, h openflow.Handlers) (*openflow.Conn, error) {
	conn, err := t.opts.Dial(ctx, bridge, h)
	if err != nil {
		return nil, err
	}
	if err := t.ofports.verify(ctx, bridge, conn); err != nil {
		_ = conn.Close()
		return nil, err
	}
	return conn, nil
}
