package ofdial

import (
	"context"
	"fmt"
	"path/filepath"

	"github.com/l2agent/l2agent/internal/ovs/openflow"
)

// DialReadOnly is Dial for a dry run. The controller's address is the running agent's, so only the sockets serve.
func (d *Dialer) DialReadOnly(ctx context.Context, bridge string, h openflow.Handlers) (*openflow.Conn, error) {
	if d.db.OnlyInCopy(bridge) {
		return openflow.EmptyBridge(ctx)
	}
	conn, err := openflow.Dial(ctx, filepath.Join(d.runDir, bridge+".mgmt"), h)
	if err == nil {
		conn.SetReadOnly()
	}
	return conn, err
}

// CheckSockets fails at once where DialReadOnly would go on failing.
func (d *Dialer) CheckSockets(ctx context.Context, bridge string) error {
	ctx, cancel := context.WithTimeout(ctx, handshakeTimeout)
	defer cancel()
	conn, err := d.DialReadOnly(ctx, bridge, openflow.Handlers{})
	if err != nil {
		return fmt.Errorf("%w; this needs a running ovs-vswitchd, and the right to open its sockets in %s (OVS_RUNDIR), which CAP_DAC_OVERRIDE gives", err, d.runDir)
	}
	return conn.Close()
}
