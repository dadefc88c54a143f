// Package dvr_test runs the agent with distributed routers, against an unmodified neutron-server and
// neutron-l3-agent and beside Neutron's own L2 agent, and judges by packets. It needs root.
//
// Each test is one scenario, as routers take long to come up. Each of its steps can also be run alone.
package dvr_test

import (
	"testing"

	"github.com/l2agent/l2agent/internal/testlab/agentlab"
)

func TestMain(m *testing.M) { agentlab.Main(m) }
