// Package nova_test takes Nova's steps for an instance, in Nova's order, and judges by packets and by the events
// that an unmodified neutron-server sends to Nova. The real os-vif plugs the ports. It needs root.
//
// The order is that of Nova 31: nova/compute/manager.py and nova/network/neutron.py.
package nova_test

import (
	"testing"

	"github.com/l2agent/l2agent/internal/testlab/agentlab"
)

func TestMain(m *testing.M) { agentlab.MainWith(m, serverSettings) }
